import os
import tempfile
import zipfile

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests.onnx.models import parsed
from tests.support import assert_same, onnx_graph, onnx_model

W = np.float32([1, 2, 3])


def external(location="m.data", **entries):
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[3], data_location="EXTERNAL")
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_model(path, *location, **entries):
    model = onnx_model([], {}, {"w": [3]})
    model.graph.initializer.append(external(*location, **entries))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def snapshot(tmp_path):
    """A folder of links to blobs, as in Hugging Face's cache."""
    write_model(tmp_path / "blobs/2")
    W.tofile(tmp_path / "blobs/1")
    (folder := tmp_path / "snapshots/x").mkdir(parents=True)
    (folder / "m.data").symlink_to("../../blobs/1")
    (folder / "m.onnx").symlink_to("../../blobs/2")
    return folder


def test_a_cache_of_links_loads(snapshot, tmp_path, monkeypatch):
    (tmp_path / "latest").symlink_to(snapshot)
    monkeypatch.chdir(snapshot)
    with open("m.onnx", "rb") as file:
        for source in (snapshot / "m.onnx", tmp_path / "latest/m.onnx", "m.onnx", file):
            assert_same(InferenceSession(source).run(None, {}), [W])


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_within_the_folder_loads(tmp_path, link):
    (tmp_path / "store").mkdir()
    W.tofile(tmp_path / "store/1")
    link(tmp_path / "store/1", tmp_path / "m.data")
    assert_same(ge.load_onnx(write_model(tmp_path / "m.onnx"))(), W)


def test_data_is_found_beside_the_real_model(tmp_path):
    (tmp_path / "current.onnx").symlink_to(write_model(tmp_path / "v2/m.onnx"))
    W.tofile(tmp_path / "v2/m.data")
    assert_same(ge.load_onnx(tmp_path / "current.onnx")(), W)


@pytest.mark.parametrize("location", ["file", "folder/w", "chain"])
def test_a_link_to_somewhere_unrelated_is_refused(snapshot, tmp_path, location):
    (other := tmp_path / "blobs-other").mkdir()
    W.tofile(other / "w")
    for name, target in {"file": other / "w", "folder": other, "chain": "file"}.items():
        (snapshot / name).symlink_to(target)
    write_model(tmp_path / "blobs/2", location)
    with pytest.raises(ge.GraphError, match="outside the model's folder"):
        ge.load_onnx(snapshot / "m.onnx")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../../blobs/1"}, "not a path within"),
        ({"location": "absent"}, "there is no 'absent'"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "circle"}, "broken link"),
        ({"location": ""}, "not a regular file"),
        ({"location": "a\0b"}, "there is no"),
        ({"offset": 13}, "which has 12"),
        ({"offset": -4}, "which has 12"),
        ({"length": 1 << 60}, "which has 12"),
        ({"length": "many"}, "'many'"),
    ],
)
def test_a_bad_reference_says_why(snapshot, tmp_path, entries, cause):
    os.mkfifo(snapshot / "pipe")
    (snapshot / "circle").symlink_to("circle")
    write_model(tmp_path / "blobs/2", **entries)
    with pytest.raises(ge.GraphError, match=f"external data of tensor 'w'.*{cause}"):
        ge.load_onnx(snapshot / "m.onnx")


def test_tensors_anywhere_in_the_model_are_read(tmp_path):
    (tmp_path / "m.data").write_bytes(b"head" + W.tobytes() + b"tail")
    tensor = external(offset=4, length=12)
    model = parsed("""g (bool c) => (a, b, w) { a = my.F() }
        <domain: "my", opset_import: ["" : 21]> F () => (k) {}""")
    model.functions[0].node.append(make_node("Constant", [], ["k"], value=tensor))
    branch = onnx_graph([], "", "w")
    branch.initializer.append(tensor)
    model.graph.node.append(make_node("If", ["c"], ["b"], then_branch=branch, else_branch=branch))
    indices = onnx.numpy_helper.from_array(np.arange(3))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(tensor, indices, [3]))
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        file.write(model.SerializeToString())
        file.seek(0)
        assert_same(ge.load_onnx(file)(True), [W] * 3)


def test_the_name_of_an_archives_member_is_no_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    W.tofile("m.data")
    with zipfile.ZipFile("models.zip", "w") as archive:
        archive.write(write_model(tmp_path / "m.onnx"), "m.onnx")
        with archive.open("m.onnx") as file, pytest.raises(ge.GraphError, match="by its path"):
            ge.load_onnx(file)
