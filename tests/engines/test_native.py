import ctypes
import functools
import gc
import subprocess
import weakref

import cffi
import numba
import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, compile_function, reported, sample

C_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
X = sample((2, 3), np.float64)


def like_first(inputs):
    return [inputs[0]]


def call_once(kernel, *arrays, **options):
    graph = ge.Graph()
    inputs = [graph.input(f"x{i}", x.dtype, [None] * x.ndim) for i, x in enumerate(arrays)]
    results = graph.call(kernel, *inputs, **options)
    for result in results if isinstance(results, tuple) else [results]:
        graph.output(result)
    return graph.compile()(*arrays)


@functools.cache  # which keeps the name alive
def capsule(address, name):
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p])
    return make(("PyCapsule_New", ctypes.pythonapi))(address, name, None)


FORMS = {
    "ctypes": C_KERNEL,
    "cffi": lambda address: cffi.FFI().cast("int (*)(void*)", address),
    "capsule": lambda address: capsule(address, b"ge_kernel"),
    "nameless capsule": lambda address: capsule(address, None),
    "Cython's capsule": lambda address: capsule(address, b"int (ge_context *)"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_pointer(probes, form):
    function = FORMS[form](ctypes.cast(probes.add, ctypes.c_void_p).value)
    assert_same(call_once(ge.NativeKernel(function, like_first), X, 2 * X), X + 2 * X)


def test_a_numba_cfunc_and_its_status():
    kernel = ge.NativeKernel(numba.cfunc("int32(voidptr)")(lambda context: 3))
    with pytest.raises(ge.KernelError, match=r"'third'.*status 3"):
        call_once(kernel, name="third")


@pytest.mark.parametrize(
    "function",
    [
        12345,
        print,
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(print),
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(print),
        cffi.FFI().cast("double (*)(void*)", 8),
        cffi.FFI().new("int*"),
        capsule(8, b"double (double)"),
    ],
)
def test_what_is_not_a_kernel_is_refused(function):
    with pytest.raises(TypeError, match="a native kernel is"):
        ge.NativeKernel(function)


def test_a_null_pointer_is_refused():
    with pytest.raises(ValueError, match="null"):
        ge.NativeKernel(C_KERNEL(0))


@pytest.mark.parametrize(
    "outputs", [(np.float32, (2,)), [("f4", [None])], [("U3", [1])], [("f4", [-1])], None]
)
def test_bad_outputs_are_refused_either_way(probes, outputs):
    with pytest.raises(ge.GraphError):
        ge.NativeKernel(probes.add, outputs)
    with pytest.raises(ge.GraphError, match="add#0"):
        call_once(ge.NativeKernel(probes.add, lambda inputs: outputs), X, X)


def test_views_and_constants_arrive_contiguous(probes):
    add = ge.NativeKernel(probes.add, like_first)
    exe = compile_function(lambda x: x.graph.call(add, x.T[::-1], X.T) + 1, X)
    assert_same(exe(X), X.T[::-1] + X.T + 1)


def test_outputs_follow_each_calls_shapes(probes):
    graph = ge.Graph()
    x = graph.input("x", np.float64)
    graph.output(graph.call(ge.NativeKernel(probes.add, like_first), x, x))
    exe = graph.compile()
    for shape in [(), (0,), (840,), (2, 5)]:
        assert_same(exe(np.ones(shape)), np.full(shape, 2.0))


def test_dtypes_cannot_follow_shapes(probes):
    kernel = ge.NativeKernel(probes.add, lambda d: [("f8" if d[0].shape[0] > 2 else "f4", [1])])
    with pytest.raises(ge.GraphError, match="can't depend on shapes"):
        call_once(kernel, X, X)


def test_a_workspace_sized_from_the_inputs(probes):
    function, x = probes.reverse_through_workspace, np.arange(100.0)
    kernel = ge.NativeKernel(function, like_first, workspace=lambda d: 8 * d[0].shape[0])
    assert_same(call_once(kernel, x), x[::-1])
    assert reported(lambda: call_once(ge.NativeKernel(function, like_first), x)) == "no room"


def test_what_the_header_shows(probes):
    def show(probe, **options):
        return reported(lambda: call_once(ge.NativeKernel(probes[probe]), X, **options))

    assert show("show_node", name="naïve") == "naïve|show_node|1|0|1"
    assert show("show_tensor") == "12|2|2|3|0|48|1"
    for index in (-1, 1):
        assert show("show_tensor", attrs={"index": index}) == "0|0|0|0|0|0|0"
    assert show("show_attributes") == "-1|-1|none|0|0|-1"
    assert show("show_attributes", attrs={"n": 4, "word": "é", "list": [5, 6]}) == "4|4|é|2|2|6"
    assert show("show_attributes", attrs={"n": 0.5, "list": [0.5]}) == "-1|0.5|none|0|1|-1"
    with pytest.raises(ge.GraphError, match="attribute 'n'"):
        show("show_attributes", attrs={"n": {}})


@pytest.mark.parametrize(
    "make",
    [
        bytes,
        bytearray,
        lambda text: np.frombuffer(text, np.uint8).copy(),
        ctypes.c_char_p,
        ctypes.create_string_buffer,
        lambda text: ctypes.byref(ctypes.create_string_buffer(text)),
        lambda text: cffi.FFI().new("char[]", text),
    ],
)
def test_each_form_of_user_data(probes, make):
    kernel = ge.NativeKernel(probes.show_user_data, user_data=make(b"hello\0"))
    gc.collect()
    assert reported(lambda: call_once(kernel)) == "hello"


def test_a_long_message_is_cut(probes):
    kernel = ge.NativeKernel(probes.show_user_data, user_data=b"x" * 900)
    assert reported(lambda: call_once(kernel)) == "x" * 511


def test_the_executor_keeps_the_function_and_data_alive():
    fired = []
    function, data = C_KERNEL(lambda context: fired.append(1) or 0), np.zeros(1)
    alive = [weakref.ref(function), weakref.ref(data)]
    graph = ge.Graph()
    graph.call(ge.NativeKernel(function, user_data=data))
    exe = graph.compile()
    del graph, function, data
    gc.collect()
    assert exe() is None and fired == [1] and all(ref() is not None for ref in alive)
    del exe
    gc.collect()
    assert [ref() for ref in alive] == [None, None]


def test_native_kernels_never_hold_the_gil(probes):
    graph, kernel = ge.Graph(), ge.NativeKernel(probes.holds_gil, [(np.int64, ())])
    graph.output(graph.call(kernel))
    graph.call(list)
    graph.output(graph.call(kernel))
    graph.call(lambda: 1.0, like=(float, ()))
    graph.output(graph.call(kernel))
    assert graph.compile()() == (0, 0, 0)


def test_an_object_is_refused_and_a_token_only_orders(probes):
    graph = ge.Graph()
    with pytest.raises(ge.GraphError, match="like="):
        graph.call(ge.NativeKernel(probes.add), graph.call(list))
    token = graph.call(ge.NativeKernel(C_KERNEL(lambda context: 0)))
    graph.call(ge.NativeKernel(probes.show_node), token, name="n")
    assert reported(graph.compile()) == "n|show_node|0|0|1"


@numba.njit
def sum_and_scale(x, total, scaled, workspace, factor=1, offsets=(0, 0)):
    if x.size and x.ravel()[0] < 0:
        raise ValueError("negative", x.ravel()[0])
    total[()] = x.sum() + len(workspace)
    scaled[...] = x * factor + offsets[1]


@pytest.mark.parametrize(("dtype", "shape"), [("f4", (5,)), ("i8", (2, 3, 4)), ("f8", (0, 2))])
def test_a_numba_function_over_arrays(dtype, shape):
    kernel = ge.NativeKernel(sum_and_scale, lambda d: [(float, ()), d[0]], workspace=3)
    x = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    results = call_once(kernel, x, attrs={"factor": 2, "offsets": [0, 1]})
    assert_same(results, [np.float64(x.sum() + 3), x * 2 + 1])


def test_a_numba_exception_keeps_its_type():
    kernel = ge.NativeKernel(sum_and_scale, lambda d: [(float, ()), d[0]])
    with pytest.raises(ValueError, match=r"(?s)'negative', -2\.0.*node 'k'"):
        call_once(kernel, np.array([-2.0]), name="k")
    assert call_once(kernel, np.array([2.0]))[0] == 2


def write_input(x, y):
    x[0] = 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (write_input, "readonly"),
        (lambda x, y: x + 1, "returns nothing"),
        (lambda x: None, "can't take 1 inputs, 1 outputs"),
    ],
)
def test_mistakes_in_a_numba_function(function, cause):
    with pytest.raises(ge.GraphError, match=cause):
        call_once(ge.NativeKernel(numba.njit(function), like_first), np.ones(2))


def test_a_library_that_cffi_opened_stays_loaded(tmp_path):
    (tmp_path / "k.c").write_text("int seven(void* context) { return 7; }")
    subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "k.so"], cwd=tmp_path, check=True)
    ffi = cffi.FFI()
    ffi.cdef("int seven(void*);")
    kernel = ge.NativeKernel(ffi.dlopen(str(tmp_path / "k.so")).seven)
    del ffi
    gc.collect()
    assert reported(lambda: call_once(kernel)) == "its kernel returned status 7"


def test_an_address_may_be_a_numpy_integer(probes):
    text = np.frombuffer(b"hello\0", np.uint8)
    kernel = ge.NativeKernel(probes.show_user_data, user_data=np.intp(text.ctypes.data))
    assert reported(lambda: call_once(kernel)) == "hello"


def test_attributes_are_copied(probes):
    graph, items = ge.Graph(), [5, 6.0]
    graph.call(ge.NativeKernel(probes.show_attributes), attrs={"list": items, "n": 2**63})
    items[1] = 99
    assert reported(graph.compile()) == "-1|9.22337e+18|none|2|2|6"


@pytest.mark.parametrize("shape", [("batch", 3), None])
def test_a_rule_that_insists_on_a_size(probes, shape):
    def rule(inputs):
        assert inputs[0].shape[1] == inputs[1].shape[1]
        return [inputs[0]]

    graph, add = ge.Graph(), ge.NativeKernel(probes.add, rule)
    graph.output(graph.call(add, graph.call(add, graph.input("x", float, shape), X), X))
    assert_same(graph.compile()(X), X + X + X)


def test_a_rule_that_the_trials_misjudge_is_caught(probes):
    kernel = ge.NativeKernel(probes.add, lambda d: [(float, [1 + (d[0].shape[0] == 2)])])
    with pytest.raises(ge.GraphError, match="declare its inputs' sizes"):
        call_once(kernel, X, X)
