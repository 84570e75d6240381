"""float16 and bfloat16 models work in float32, and round only where they say so."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests import assets
from tests.onnx import narrowed
from tests.onnx.models import parsed
from tests.support import assert_same

TYPES = {"float16": np.dtype(np.float16), "bfloat16": np.dtype(ml_dtypes.bfloat16)}
X = np.random.default_rng(0).normal(size=(3, 20)).astype(np.float32)


def loaded(text, name, **constants):
    code = TensorProto.DataType.Value(name.upper())
    model = parsed(text.replace("NARROW", name).replace("CODE", str(code)), 22)
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in constants.items())
    return ge.load_onnx(model, fallback=False)


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
def test_only_outputs_are_rounded(name, dtype, verified):
    text = "g (NARROW[n, 20] x) => (y, t) { s = Add(x, big) t = Transpose(s) y = Sub(s, big) }"
    x, big = X.astype(dtype), np.array(2048, dtype)
    y, t = loaded(text, name, big=big)(x)
    total = x.astype(np.float32) + 2048
    assert_same(y.view(np.uint16), (total - 2048).astype(dtype).view(np.uint16))
    assert_same(t.view(np.uint16), total.T.astype(dtype).view(np.uint16))
    assert y.dtype == t.dtype == dtype


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
@pytest.mark.parametrize("cast", ["Cast<to=CODE>(x)", "CastLike(x, like)"])
def test_a_cast_rounds(name, dtype, cast, isa):
    text = f"g (float[n] x) => (float[n] y) {{ h = {cast} r = Neg(h) y = Cast<to=1>(r) }}"
    x = np.float32(
        [*X.ravel(), 1 + 2**-8, 1 + 2**-11, 1 + 3 * 2**-8, 3.4e38, np.nan, -np.inf, 1e-7]
    )
    with np.errstate(over="ignore"):
        expected = -x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(loaded(text, name, like=np.zeros(1, dtype))(x), expected)


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
def test_bodies_and_outputs_of_other_types(name, dtype, verified):
    text = """g (NARROW[3, 20] x, bool c) => (y, mean, best) {
        n, mean = LayerNormalization(x, scale)
        best = ArgMax(n)
        y = If(c) <
            then_branch = a () => (p) { p = Mul(n, scale) },
            else_branch = b () => (q) { q = Identity(x) }
        >
    }"""
    exe, x = loaded(text, name, scale=np.full(20, 2, dtype)), X.astype(dtype)
    y, mean, best = exe(x, True)
    assert (y.dtype, mean.dtype, best.dtype) == (dtype, np.float32, np.int64)
    wide = x.astype(np.float32)
    expected = 4 * (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    np.testing.assert_allclose(y.astype(np.float32), expected, 2**-7)
    assert exe(x, False)[0].tobytes() == x.tobytes()


@pytest.mark.parametrize("make", [narrowed.mlp, narrowed.gated_convolutions, narrowed.lstm])
def test_converted_networks(make):
    model, feeds = make()
    sessions = (
        InferenceSession(model := narrowed.in_float16(model)),
        assets.onnxruntime_session(model),
    )
    feed = {"x": np.float32(np.float16(feeds[0]["x"]))}  # onnxruntime may leave that Cast out
    got, expected = (session.run(None, feed)[0] for session in sessions)
    np.testing.assert_allclose(got, expected, 2**-10, 2**-14)  # one rounding of the output
