"""float16 and bfloat16 models work in float32, and round only where they say so."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests import assets
from tests.onnx import narrowed
from tests.onnx.models import onnxruntimes, ours, parsed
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


@pytest.mark.parametrize(
    "nodes",
    [
        *(
            f"t = Div(x, three) r = Cast<to=10>(t) y = {kind}(t, r)"
            for kind in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
        ),
        "t = Mul(x, huge) y = IsInf(t)",
        "t = Neg(x) y = BitCast<to=5>(t)",
        "t = Neg(x) y = BitCast<to=10>(t)",
        "t = Mul(x, huge) y = Clip(t, three)",
        't = Mul(x, huge) y = Clip(t, "", three)',
        "t, y = SimplifiedLayerNormalization(x, narrow)",
        "t, y, v = BatchNormalization<training_mode=1>(x, wide, wide, wide, wide)",
        "t, y, v = BatchNormalization<training_mode=1>(x, narrow, narrow, mean, narrow)",
    ],
)
def test_where_the_declared_type_shows(nodes):
    model = parsed(f"g (float16[3, 20] x) => (y) {{ {nodes} }}", 26)
    constants = {"three": np.float16(3), "huge": np.float16(6e4)}
    constants |= {"wide": np.ones(20, np.float32), "narrow": np.ones(20, np.float16)}
    constants["mean"] = np.zeros(20, np.float16)
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in constants.items())
    feeds = {"x": np.float16(X)}
    (got,), (expected,) = ours(model, feeds), onnxruntimes(model, feeds)
    assert_same(got, expected, 1e-6 if expected.dtype == np.float32 else 0)


def test_a_shape_filled_with_bfloat16():
    model = parsed("g (int64[1] x) => (y) { y = ConstantOfShape(x) }")
    value = np.full(1, 1.5, TYPES["bfloat16"])
    model.graph.node[0].attribute.append(
        helper.make_attribute("value", numpy_helper.from_array(value))
    )
    y = ge.load_onnx(model, fallback=False)(np.int64([3]))
    assert (y.dtype, y.tolist()) == (value.dtype, [1.5] * 3)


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
