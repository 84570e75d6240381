"""Models load without the `onnx` package's import, and our own readers agree with that package."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ge_core as ge
from ge_core.onnx import protos
from tests import assets
from tests.onnx.models import parsed
from tests.support import DTYPES, assert_same, run_script, sample

NEGATE = parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()


def test_ordinary_models_need_neither_onnx_nor_ml_dtypes(tmp_path):
    (tmp_path / "trees.onnx").write_bytes(assets.digits_classifier("logistic")[1])
    paths = [*map(str, [assets.silero(), assets.text_direction(), tmp_path / "trees.onnx"])]
    run_script(f"""
        import sys
        from ge_core.cli import run
        from ge_core.onnx import InferenceSession, IOBinding, OrtValue
        *_, classifier = map(InferenceSession, {paths})
        assert len(classifier.run(None, {{"X": np.zeros((1, 64), "f")}})) == 2
        loaded = [name for name in sys.modules if name.split(".")[0] in ("onnx", "ml_dtypes")]
        assert not loaded, "take names from ge_core.onnx.messages, not from onnx"
    """)


@pytest.mark.parametrize("implementation", ["upb", "python"])
def test_onnx_may_be_imported_afterwards(implementation):
    run_script(f"""
        os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = {implementation!r}
        import gc, pickle, sys
        assert ge.load_onnx({NEGATE!r})([1, 2]).tolist() == [-1, -2] and "onnx" not in sys.modules
        gc.collect()
        import onnx
        from ge_core.onnx import messages
        assert onnx.ModelProto is onnx.onnx_ml_pb2.ModelProto is messages.ModelProto
        model = pickle.loads(pickle.dumps(messages.ModelProto.FromString({NEGATE!r})))
        onnx.checker.check_model(model)
        model.graph.node[0].CopyFrom(onnx.helper.make_node("Mish", ["x"], ["y"]))
        assert np.allclose(ge.load_onnx(model)([0, 20]), [0, 20])
    """)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_are_read_as_onnx_reads_them(dtype, shape, raw):
    data, code = sample(shape, dtype), helper.np_dtype_to_tensor_dtype(dtype)
    tensor = helper.make_tensor("t", code, shape, data.tobytes() if raw else data.ravel(), raw)
    found = protos.read_array(tensor)
    assert_same(found, numpy_helper.to_array(tensor))
    assert found.flags.aligned and not found.flags.writeable
    for dims in (None, shape, ("n", None, 2)):
        assert protos.tensor_type(dtype, dims) == helper.make_tensor_type_proto(code, dims)


@pytest.mark.parametrize(
    "fields",
    [
        {"data_type": TensorProto.FLOAT, "raw_data": b"12345"},
        {"data_type": TensorProto.FLOAT, "float_data": [1]},
        {"data_type": TensorProto.COMPLEX64, "float_data": [1, 2, 3]},
        {"data_type": TensorProto.STRING, "string_data": [b"\xff", b""]},
        {"data_type": 0},
        {"data_type": 999},
    ],
)
def test_a_malformed_tensor_is_refused(fields):
    with pytest.raises(ge.GraphError, match="tensor 't' can't be read"):
        protos.read_array(TensorProto(name="t", dims=[2], **fields))


def test_attributes_are_read_as_onnx_reads_them():
    values = {"f": 0.5, "i": 3, "s": "a", "fs": [0.5], "is": [1, 2], "ss": ["a", "b"]}
    node = helper.make_node("Op", [], [], t=protos.tensor_type(np.dtype("f"), ()), **values)
    expected = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    assert protos.read_attributes(node) == expected
