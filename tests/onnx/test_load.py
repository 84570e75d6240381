import gzip
import io
import random
import tempfile
import types
import zipfile

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import ge_core as ge
from ge_core import tuning
from ge_core.onnx import InferenceSession
from tests import assets
from tests.support import assert_same, onnx_model, sample

X, W = sample((2, 3)), sample((3, 300))


def two_outputs():
    nodes = [make_node("MatMul", ["x", "w"], ["y"]), make_node("Neg", ["x"], ["minus"])]
    return onnx_model(nodes, {"x": ["n", 3]}, {"y": ["n", 300], "minus": ["n", 3]}, {"w": W})


def test_path_bytes_and_proto_load_alike(tmp_path):
    model, path = two_outputs(), tmp_path / "modèle 1.json"
    content = model.SerializeToString()
    path.write_bytes(content)
    for source in (model, content, bytearray(content), memoryview(content), path, str(path)):
        assert_same(ge.load_onnx(source)(X), (X @ W, -X), 1e-6)


@pytest.mark.parametrize(
    "opener",
    [
        tempfile.NamedTemporaryFile,
        tempfile.TemporaryFile,
        tempfile.SpooledTemporaryFile,
        io.BytesIO,
    ],
)
@pytest.mark.parametrize("load", [ge.load_onnx, InferenceSession])
def test_any_binary_file_loads(opener, load):
    with opener() as file:
        file.write(two_outputs().SerializeToString())
        with pytest.raises(ge.GraphError, match=r"seek\(0\)"):
            load(file)
        file.seek(0)
        load(file)


def test_compressed_files_and_plain_readers_load(tmp_path):
    content = two_outputs().SerializeToString()
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("m.onnx", content)
    with zipfile.ZipFile(tmp_path / "models.zip") as archive, archive.open("m.onnx") as member:
        unzipped = gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(content)))
        for file in (member, unzipped, types.SimpleNamespace(read=lambda: content)):
            assert_same(ge.load_onnx(file)(X)[1], -X)


def test_a_text_file_is_refused():
    undecodable = io.TextIOWrapper(io.BytesIO(two_outputs().SerializeToString()), "utf-8")
    for file in (io.StringIO("text"), undecodable):
        with pytest.raises(TypeError, match="binary file"):
            ge.load_onnx(file)


def sparse(name, values, indices, size):
    tensors = onnx.numpy_helper.from_array(values, name), onnx.numpy_helper.from_array(indices)
    return onnx.helper.make_sparse_tensor(*tensors, [size])


def test_a_sparse_initializer_is_the_default_of_its_input():
    model = onnx_model([make_node("Add", ["x", "w"], ["y"])], {"x": [3], "w": [3]}, {"y": [3]})
    model.graph.sparse_initializer.append(sparse("w", np.float32([5]), np.int64([1]), 3))
    assert ge.load_onnx(model)([1, 1, 1]).tolist() == [1, 6, 1]
    ours, peer = InferenceSession(model), assets.onnxruntime_session(model.SerializeToString())
    assert [arg.name for arg in ours.get_inputs()] == ["x"]
    for feeds in ({"x": X[0]}, {"x": X[0], "w": X[1]}):
        assert_same(ours.run(None, feeds), peer.run(None, feeds))


def test_sparse_strings_are_empty_elsewhere():
    model = onnx_model([], {}, {"w": None})
    model.graph.sparse_initializer.append(sparse("w", np.array(["a"], object), np.int64([1]), 3))
    assert ge.load_onnx(model)().tolist() == ["", "a", ""]


def test_inputs_and_outputs_are_described():
    exe = ge.load_onnx(two_outputs())
    assert exe.inputs == (("x", np.float32, ("n", 3)),)
    assert [(info.name, info.shape) for info in exe.outputs] == [
        ("y", ("n", 300)),
        ("minus", ("n", 3)),
    ]


def test_external_data_is_found_beside_the_model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(two_outputs(), path, save_as_external_data=True, location="weights.bin")
    assert_same(ge.load_onnx(path)(X)[0], X @ W, 1e-6)
    with pytest.raises(ge.GraphError, match="load the model by its path"):
        ge.load_onnx(path.read_bytes())
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ge.GraphError, match="external data"):
        ge.load_onnx(path)


def test_nodes_out_of_order_are_sorted():
    nodes = [make_node("Abs", ["h"], ["y"]), make_node("Neg", ["x"], ["h"])]
    assert_same(ge.load_onnx(onnx_model(nodes, {"x": None}, {"y": None}))(X), np.abs(X))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([make_node("Neg", ["ghost"], ["y"], "n")], "'n' reads 'ghost'"),
        ([make_node("Neg", ["x"], ["z"])], "output reads 'y'"),
        ([make_node("Neg", ["x"], ["y"])] * 2, "defines 'y' twice"),
        ([make_node("Neg", ["z"], ["y"], "a"), make_node("Neg", ["y"], ["z"], "b")], "cycle: 'a'"),
        ([make_node("Foo", ["x"], ["y"]), make_node("Neg", [], [], domain="my")], "Foo, my.Neg"),
        ([make_node("Neg", ["x"], ["y"], "n", alpha=2)], "'n'.*no attribute 'alpha'"),
        ([make_node("Neg", ["x"], ["y", "z"])], "lists 2 outputs"),
    ],
)
def test_a_malformed_graph_says_why(nodes, message):
    with pytest.raises(ge.GraphError, match=message):
        ge.load_onnx(onnx_model(nodes, {"x": [2]}, {"y": [2]}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no graph"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (two_outputs().SerializeToString()[:500], "cut short"),
    ],
    ids=["empty", "html", "lfs", "truncated"],
)
def test_a_file_that_is_no_model_says_so(content, message):
    with pytest.raises(ge.GraphError, match=message):
        ge.load_onnx(content)


def test_a_damaged_model_runs_or_gives_one_of_our_errors():
    nodes = [
        make_node("Pad", ["x", "pads"], ["a"], mode="reflect"),
        make_node("Conv", ["a", "w"], ["b"], pads=[1, 1], strides=[2]),
        make_node("Split", ["b"], ["c", "d"], axis=1, num_outputs=2),
        make_node("Gather", ["c", "i"], ["e"], axis=2),
        make_node("Softmax", ["e"], ["y"], axis=1),
    ]
    constants = {"pads": np.array([0, 0, 1, 0, 0, 2]), "w": sample((4, 1, 2)), "i": np.arange(2)}
    content = onnx_model(nodes, {"x": [1, 1, 6]}, {"y": None}, constants).SerializeToString()
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 2, 3, 7, 127, 255])
        try:
            exe = ge.load_onnx(damaged)
            if exe.explain(sample((1, 1, 6))).arena_bytes < 1 << 20:
                exe(sample((1, 1, 6)))
        except ge.Error:
            refused += 1
    assert 500 < refused < 1500


def test_session_returns_the_outputs_that_are_named():
    session = InferenceSession(two_outputs().SerializeToString())
    assert_same(session.run(None, {"x": X}), [X @ W, -X], 1e-6)
    assert_same(session.run(["minus", "y"], types.MappingProxyType({"x": X})), [-X, X @ W], 1e-6)
    first, second = session.run(["y", "y"], {"x": X})
    assert not np.shares_memory(first, second)
    with pytest.raises(ge.InputError, match="unknown output 'z'"):
        session.run(["z"], {"x": X})
    with pytest.raises(ge.InputError, match="missing input 'x'"):
        session.run(None, {})


def test_session_feeds_an_input_named_out():
    model = onnx_model([make_node("Neg", ["out"], ["y"])], {"out": None}, {"y": None})
    assert_same(InferenceSession(model.SerializeToString()).run(None, {"out": X}), [-X])


def test_session_takes_onnxruntimes_other_arguments():
    session = InferenceSession(two_outputs(), None, ["CPUExecutionProvider"], [{}])
    with pytest.raises(ge.InputError, match="feeds map names"):
        session.run(None, [1.0], None)


def test_an_open_file_finds_its_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(two_outputs(), path, save_as_external_data=True, location="weights.bin")
    with path.open("rb") as file:
        assert_same(InferenceSession(file).run(["y"], {"x": X}), [X @ W], 1e-6)


@pytest.mark.parametrize("form", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, form):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "weights.bin").write_bytes(W.tobytes())
    (folder / "link").symlink_to(outside)
    model = two_outputs()
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link"}[form]
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ge.GraphError, match="external data"):
        ge.load_onnx(folder / "model.onnx")


def test_session_describes_the_model_as_onnxruntime_does():
    model = two_outputs()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, W.shape))
    onnx.helper.set_model_props(model, {"clé": "värde"})
    model.model_version = 3
    content = model.SerializeToString()
    ours, peer = assets.our_session(content, 3), assets.onnxruntime_session(content)
    for side in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert getattr(ours, side)() == [(x.name, x.type, x.shape) for x in getattr(peer, side)()]
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(peer.get_modelmeta(), field)
    assert ours.get_providers() == peer.get_providers() and ours._executor._context.threads == 3
    for feeds in ({"x": X, "w": 2 * W}, {"x": X}):
        assert_same(ours.run(None, feeds), peer.run(None, feeds), 1e-6)


def test_folding_stops_at_its_budgets(monkeypatch):
    def folded_products(**limits):
        for name, value in limits.items():
            monkeypatch.setattr(tuning, name, value)
        nodes = [make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(20)]
        exe = ge.load_onnx(onnx_model(nodes, {}, {"v20": None}, {"v0": np.eye(128, dtype="f")}))
        assert_same(exe(), np.eye(128, dtype="f"))
        return 20 - [task.op for task in exe.explain().tasks].count("MatMul")

    # A model with fixed shapes is specialised twice.
    assert folded_products() == 20
    assert folded_products(FOLD_TOTAL_BYTES=3 * 128 * 128 * 4) == 6
    assert folded_products(FOLD_TOTAL_NS=1) == 0
