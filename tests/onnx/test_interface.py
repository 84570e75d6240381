"""The interface of the onnxruntime module. Tests that take `ort` run on both runtimes."""

import gc
import json
import os
import pickle
import queue
import threading
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ge_core as ge
import ge_core.onnx as ours
from tests.onnx.models import parsed
from tests.support import PATIENCE, assert_same, sample

X, ROW = sample((3, 2)), np.array([1])
FEEDS = {"x": X, "i": ROW}


def model(text):
    return parsed(text).SerializeToString()


PICK = model("""
    g (float[n, 2] x, int64[k] i) => (float[k, 2] y, float[n, 2] z) { y = Gather(x, i) z = Neg(x) }
""")
SCALE = "g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
COUNT = """
    g (int64 trips, float start) => (float y) {{
        first = {}(start)
        y = Loop(trips, "", first) <body = b (int64 i, bool go, float v) => (bool on, float w) {{
            on = Identity(go)
            w = Cos(v)
        }}>
    }}
"""


@pytest.fixture(params=[ours, onnxruntime], ids=["ge_core", "onnxruntime"])
def ort(request):
    return request.param


def status(ort, name):
    return getattr(ort.capi.onnxruntime_pybind11_state, name)


def options_with(ort, **values):
    options = ort.SessionOptions()
    for name, value in values.items():
        setattr(options, name, value)
    return options


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(name):
    mine, theirs = getattr(ours, name)(), getattr(onnxruntime, name)()
    for key in (key for key in dir(theirs) if not key.startswith("_")):
        if not callable(value := getattr(theirs, key)):
            assert getattr(mine, key) == getattr(value, "value", value), key
    with pytest.raises(AttributeError):
        mine.misspelt = 1


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_the_same_members(name):
    mine, theirs = (getattr(x, name).__members__ for x in (ours, onnxruntime))
    assert mine == {key: int(value) for key, value in theirs.items()}


def test_every_exception_class_is_there():
    theirs = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    names = [k for k, x in theirs.items() if isinstance(x, type) and issubclass(x, Exception)]
    assert names and all(issubclass(status(ours, name), ge.Error) for name in names)


def test_providers_and_entries(ort):
    cpu, options, run_options = "CPUExecutionProvider", ort.SessionOptions(), ort.RunOptions()
    assert cpu in ort.get_available_providers() and ort.get_device() == "CPU"
    assert ort.__version__.startswith("1.32.")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("key", "value")
    assert run_options.get_run_config_entry("key") == "value"
    with pytest.raises(RuntimeError, match="absent"):
        options.get_session_config_entry("absent")
    session = ort.InferenceSession(PICK, options, [(cpu, {})])
    session.set_providers([cpu])
    assert session.get_provider_options() == {cpu: {}} and session.end_profiling() == ""
    kept = session.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert_same(session.run(["y"], FEEDS, run_options)[0], X[ROW])


def loading(source):
    return lambda ort: ort.InferenceSession(source)


def running(feeds, names=None, source=PICK):
    return lambda ort: ort.InferenceSession(source).run(names, feeds)


def one_output(inputs, body):
    return model(f"g ({inputs}) => (float[m] y) {{ y = {body} }}")


ADD = one_output("float[a] x, float[b] z", "Add(x, z)")
MISTAKES = {
    "no file": (loading("absent.onnx"), FileNotFoundError),
    "not a model": (loading(b"junkjunk"), ge.GraphError),
    "no graph": (loading(b""), ge.GraphError),
    "unknown operator": (loading(one_output("float[2] x", "Nope(x)")), ge.GraphError),
    "undefined name": (loading(one_output("float[2] x", "Neg(z)")), ge.GraphError),
    "fixed shapes": (loading(one_output("float[2] x, float[3] z", "Add(x, z)")), ge.GraphError),
    "missing input": (running({"x": X}), ge.InputError),
    "unknown input": (running(FEEDS | {"q": X}), ge.InputError),
    "dtype": (running(FEEDS | {"x": X.astype(float)}), ge.InputError),
    "rank": (running(FEEDS | {"x": X[0]}), ge.InputError),
    "unknown output": (running(FEEDS, ["q"]), ge.InputError),
    "index": (running(FEEDS | {"i": ROW + 9}), ge.KernelError),
    "open shapes": (running({"x": X[0], "z": X[:, 0]}, source=ADD), ge.GraphError),
}


@pytest.mark.parametrize(("mistake", "kind"), MISTAKES.values(), ids=MISTAKES)
def test_an_error_is_of_our_type_and_of_onnxruntimes(mistake, kind):
    with pytest.raises(Exception) as theirs:
        mistake(onnxruntime)
    with pytest.raises(kind) as mine:
        mistake(ours)
    expected = theirs.type if theirs.type is ValueError else status(ours, theirs.type.__name__)
    assert isinstance(mine.value, expected) and mine.value.__suppress_context__
    copy = pickle.loads(pickle.dumps(mine.value))
    assert (type(copy), str(copy)) == (mine.type, str(mine.value))


def test_a_kernels_own_error_is_unchanged_and_no_error_keeps_the_inputs_alive():
    class Mine(ge.InputError):
        pass

    def fail(x):
        raise Mine

    session = ours.InferenceSession(one_output("float[2] x", "my.F(x)"), kernels={"my.F": fail})
    gc.disable()
    try:
        for size, bases in [(2, 1), (3, 3)]:
            alive = weakref.ref(x := np.ones(size, np.float32))
            try:
                session.run(None, {"x": x})
            except ge.InputError as error:
                assert len(type(error).__bases__) == bases
            del x
            assert alive() is None
    finally:
        gc.enable()


def test_terminate_refuses_runs_until_it_is_cleared(ort):
    session, options = ort.InferenceSession(PICK), ort.RunOptions()
    options.terminate = True
    for runtime, refusing in ((ort, session), (ours, ours.InferenceSession(PICK))):
        with pytest.raises(status(runtime, "Fail")):
            refusing.run(None, FEEDS, options)
    options.terminate = False
    assert_same(session.run(None, FEEDS, options)[1], -X)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("way", ["run", "run_async", "run_with_iobinding"])
def test_terminate_stops_endless_loops_in_several_threads(way, threads):
    started, ended, options = threading.Semaphore(0), queue.Queue(), ours.RunOptions()

    def announce(x):
        started.release()
        return x

    def run(session, feeds):
        binding = session.io_binding()
        binding.bind_output("y")
        for name, value in feeds.items():
            binding.bind_cpu_input(name, value)
        arguments = {
            "run": (None, feeds),
            "run_async": (None, feeds, lambda outputs, _, message: ended.put(message), None),
            "run_with_iobinding": (binding,),
        }
        try:
            getattr(session, way)(*arguments[way], options)
        except ge.Cancelled as error:
            ended.put(str(error))

    settings, text = options_with(ours, intra_op_num_threads=threads), COUNT.format("my.Start")
    for _ in range(2):
        session = ours.InferenceSession(model(text), settings, kernels={"my.Start": announce})
        feeds = {"trips": 2**62, "start": 0.0}
        threading.Thread(target=run, args=(session, feeds), daemon=True).start()
        assert started.acquire(timeout=PATIENCE)
    options.terminate = True
    assert all(ended.get(timeout=PATIENCE).endswith("was cancelled") for _ in range(2))
    assert session.run(None, {"trips": 1, "start": 0.0}) == [1]


DATA_DEPENDENT = """
    one = Constant<value_ints = [1]>() row = Reshape(v, one) found = NonZero(row)
    floats = Cast<to = 1>(found) w = ReduceSum<keepdims = 0>(floats)
"""


@pytest.mark.parametrize("body", ["w = Cos(v)", DATA_DEPENDENT], ids=["plain", "data-dependent"])
def test_terminate_stops_a_loop_that_has_run_for_a_while(body):
    source = model(COUNT.format("Neg").replace("w = Cos(v)", body))
    session, options = ours.InferenceSession(source), ours.RunOptions()
    (y,) = session.run_with_ort_values(None, {"trips": 10**5, "start": 0.0})
    assert y.is_tensor() and y.shape() == []
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(ge.Cancelled):
        session.run(None, {"trips": 2**62, "start": 0.0}, options)


def test_run_async(ort):
    session = ort.InferenceSession(PICK, options_with(ort, intra_op_num_threads=2))
    calls = queue.Queue()

    def callback(*arguments):
        calls.put((*arguments, threading.get_ident()))

    session.run_async(["z"], FEEDS, callback, "mine")
    (z,), data, message, thread = calls.get(timeout=PATIENCE)
    assert_same(z, -X)
    assert (data, message) == ("mine", "") and thread != threading.get_ident()
    session.run_async(None, failing := FEEDS | {"i": ROW + 9}, callback, failing)
    outputs, _, message, _ = calls.get(timeout=PATIENCE)
    assert outputs == [] and "Gather" in message
    with pytest.raises(ValueError, match="'i'"):
        session.run_async(None, {"x": X}, callback, None)


def test_an_error_in_a_callback_is_reported(monkeypatch):
    reports = queue.Queue()
    monkeypatch.setattr(threading, "excepthook", reports.put)
    ours.InferenceSession(model(SCALE)).run_async(None, {"x": X}, lambda *_: 1 / 0, None)
    assert reports.get(timeout=PATIENCE).exc_type is ZeroDivisionError


@pytest.mark.parametrize(
    "body", ["Neg(x)", "Shape(x)", "Cast<to = 8>(x)", "IsNaN(x)", "SequenceConstruct(x)"]
)
@pytest.mark.filterwarnings("ignore:these operators run slowly")
def test_an_undeclared_output_has_the_inferred_type(body):
    untyped = parsed(f"g (float[n, 2] x) => (float y) {{ y = {body} }}")
    untyped.graph.output[0].ClearField("type")
    mine, theirs = (
        x.InferenceSession(untyped.SerializeToString()).get_outputs()[0]
        for x in (ours, onnxruntime)
    )
    assert (mine.type, mine.shape) == (theirs.type, theirs.shape)


@pytest.mark.parametrize(("by", "key"), [("name", "n"), ("denotation", "DATA_BATCH")])
def test_a_free_dimension_can_be_fixed(ort, by, key):
    source, options = parsed(SCALE), ort.SessionOptions()
    source.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    getattr(options, f"add_free_dimension_override_by_{by}")(key, 3)
    session = ort.InferenceSession(source if ort is ours else source.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [3, 2]
    assert source.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    with pytest.raises(status(ort, "InvalidArgument")):
        session.run(None, {"x": X[:1]})


@pytest.mark.parametrize("way", ["initializer", "external", "file"])
def test_options_may_supply_weights(ort, way):
    source, options, weights = parsed(SCALE), ort.SessionOptions(), np.float32([5, 7])
    value, (tensor,) = ort.OrtValue.ortvalue_from_numpy(weights), source.graph.initializer
    if way == "initializer":
        options.add_initializer("w", value)
    else:
        tensor.ClearField("float_data")
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value="w.bin")
    if way == "external":
        options.add_external_initializers(["w"], [value])
    elif way == "file":
        options.add_external_initializers_from_files_in_memory(["w.bin"], [weights], [8])
    session = ort.InferenceSession(source.SerializeToString(), options)
    assert_same(session.run(None, {"x": X})[0], X * weights)


def test_supplied_weights_must_fit():
    options = ours.SessionOptions()
    options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(ge.GraphError, match="'w' differs in type or shape"):
        ours.InferenceSession(model(SCALE), options)


def test_the_saved_model_and_the_profile_are_written(ort, tmp_path):
    saved, prefix = str(tmp_path / "saved.onnx"), str(tmp_path / "times")
    options = options_with(
        ort, optimized_model_filepath=saved, enable_profiling=True, profile_file_prefix=prefix
    )
    session = ort.InferenceSession(PICK, options)
    session.run(None, FEEDS)
    path = session.end_profiling()
    assert path.startswith(prefix) and "Gather" in str(json.loads(Path(path).read_text()))
    assert_same(ours.InferenceSession(onnx.load(saved)).run(["y"], FEEDS)[0], X[ROW])


def test_a_session_pickles_with_either_runtimes_options(ort):
    session = ours.InferenceSession(PICK, options_with(ort, intra_op_num_threads=2))
    assert_same(pickle.loads(pickle.dumps(session)).run(["z"], FEEDS)[0], -X)


def test_ort_values(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, 24)
    assert value.is_tensor() and value.has_value() and value.device_name() == "cpu"
    assert not value.is_tensor_sequence() and not value.is_sparse_tensor()
    value.update_inplace(2 * X)
    assert_same(x, 2 * X)
    assert_same(ort.OrtValue.from_dlpack(x).numpy(), x)
    assert_same(ort.OrtValue.from_dlpack(x.__dlpack__()).numpy(), x)
    assert_same(ort.OrtValue.ortvalue_from_numpy(x.T).numpy(), x.T)
    session, rows = ort.InferenceSession(PICK), ort.OrtValue.ortvalue_from_numpy(ROW)
    assert_same(session.run(None, {"x": value, "i": ROW})[1], -x)
    assert_same(session.run_with_ort_values(["y"], {"x": value, "i": rows})[0].numpy(), x[ROW])
    assert ort.OrtValue.ortvalue_from_shape_and_type([2], 7).data_type() == "tensor(int64)"
    narrow = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(2, np.uint16), 16)
    assert narrow.data_type() == "tensor(bfloat16)"
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(x, "cuda")


@pytest.mark.filterwarnings("ignore:these operators run slowly")
def test_an_ort_value_may_hold_a_sequence(ort):
    source = model("g (float[3, 2] x) => (seq(float[3, 2]) y) { y = SequenceConstruct(x, x) }")
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    (y,) = ort.InferenceSession(source).run_with_ort_values(None, feeds)
    assert y.is_tensor_sequence() and not y.is_tensor() and y.data_type() == "seq(tensor(float))"


def test_bound_memory_is_read_and_written_at_each_run(ort):
    session, x, z = ort.InferenceSession(PICK), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("i", ROW)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same(z, -x)
        assert_same(binding.get_outputs()[1].numpy(), x[ROW])
        assert_same(binding.copy_outputs_to_cpu()[0], z)
    assert binding.get_outputs()[0].data_ptr() == z.ctypes.data


def test_a_misused_binding_is_a_runtime_error(ort):
    session = ort.InferenceSession(PICK)
    binding = session.io_binding()
    small = ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    with pytest.raises(RuntimeError, match="absent"):
        binding.bind_cpu_input("absent", X)
    for name, value in FEEDS.items():
        binding.bind_cpu_input(name, value)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("z", small)
    with pytest.raises(RuntimeError, match="z"):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("y", small)
    session.run_with_iobinding(binding)
    assert_same(small.numpy(), X[ROW])
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_an_output_may_be_bound_over_an_input():
    session, state = ours.InferenceSession(model(SCALE)), X.copy()
    binding, value = session.io_binding(), ours.OrtValue.ortvalue_from_numpy(state)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_same(state, X * np.float32([1, 8]))
    with pytest.raises(ge.InputError, match="not the address"):
        binding.bind_input("x", "cpu", 0, np.float32, [3, 2], 0)


SHIFT = model("g (float[n, 2] x, float by) => (float[n, 2] y) { y = Add(x, by) }")


def test_a_scalar_may_come_as_an_array_of_one_element(ort):
    session, by = ort.InferenceSession(SHIFT), np.float32([2])
    for given in (by, by[None], [2.0], ort.OrtValue.ortvalue_from_numpy(by)):
        assert_same(session.run(None, {"x": X, "by": given})[0], X + 2)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("by", by)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu()[0], X + 2)
    with pytest.raises(status(ort, "InvalidArgument")):
        session.run(None, {"x": X[0], "by": by})


def test_an_asynchronous_run_takes_such_a_scalar_too():
    results, feeds = queue.SimpleQueue(), {"x": X, "by": np.float32([2])}
    ours.InferenceSession(SHIFT).run_async(None, feeds, lambda y, *_: results.put(y), None)
    assert_same(results.get(timeout=PATIENCE)[0], X + 2)


def test_a_session_knows_its_path(ort, tmp_path):
    (path := tmp_path / "pick.onnx").write_bytes(PICK)
    assert ort.InferenceSession(path)._model_path == str(path)
    assert ort.InferenceSession(PICK)._model_path is None


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a PermissionError")
def test_a_folder_is_not_a_model(tmp_path):
    with pytest.raises(status(ours, "InvalidProtobuf")) as caught:
        ours.InferenceSession(tmp_path)
    assert isinstance(caught.value, IsADirectoryError)
