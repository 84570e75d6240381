"""Models that onnxruntime's tools have quantised are native, and give its answers."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests import assets
from tests.onnx import narrowed
from tests.onnx.models import one_node, onnxruntimes

NETWORKS = {
    "mlp": lambda: narrowed.mlp(3, 40),
    "cnn": lambda: narrowed.cnn(16, "LeakyRelu"),
    "mobile": lambda: narrowed.mobile_blocks(16),
    "gated": lambda: narrowed.gated_convolutions(12),
}
SETTINGS = [
    {},
    {"per_channel": True},
    {"weight_type": QuantType.QUInt8},
]


def assert_agrees(model, feeds, tolerance=1e-5):
    ours, peer = InferenceSession(model, fallback=False), assets.onnxruntime_session(model)
    for feed in feeds:
        for got, expected in zip(ours.run(None, feed), peer.run(None, feed), strict=True):
            np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)


def kernels_of(model, feed):
    return str(ge.load_onnx(model).explain(**feed))


@pytest.mark.parametrize("settings", SETTINGS, ids=["plain", "by channel", "unsigned"])
@pytest.mark.parametrize("form", ["dynamic", "QOperator"])
@pytest.mark.parametrize("name", NETWORKS)
def test_integer_operators(name, form, settings, verified):
    model, feeds = NETWORKS[name]()
    settings = {} if form == "dynamic" and "per_channel" in settings and name != "mlp" else settings
    assert_agrees(narrowed.quantised(model, feeds, form, **settings), feeds[:1])


@pytest.mark.parametrize("signedness", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("name", NETWORKS)
def test_conversions_around_float_operators_become_integer_products(name, signedness, verified):
    """The two forms of one quantisation stand for the same arithmetic."""
    model, feeds = NETWORKS[name]()
    options = {"per_channel": True, "activation_type": signedness}
    spelled_out = narrowed.quantised(model, feeds, "QDQ", **options)
    plain = assets.onnxruntime.SessionOptions()
    plain.graph_optimization_level = assets.onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = assets.onnxruntime.InferenceSession(spelled_out, plain).run(None, feeds[0])
    (got,) = InferenceSession(spelled_out, fallback=False).run(None, feeds[0])
    np.testing.assert_allclose(got, expected, 1e-6)
    assert " gemm" not in (text := kernels_of(spelled_out, feeds[0])) and "_gemm" in text


def test_the_published_minilm_and_what_the_optimiser_makes_of_it():
    feeds = assets.EXPORTED["MiniLM, 16 tokens"]()[1]
    assert_agrees(assets.minilm_int8(), feeds)
    assert_agrees(narrowed.optimised(assets.minilm_int8()), feeds)


@pytest.mark.parametrize("per_channel", [False, True])
def test_an_lstm(per_channel):
    model, feeds = narrowed.lstm(5, 12)
    model = narrowed.quantised(model, feeds, "dynamic", per_channel=per_channel)
    assert_agrees(model, feeds)
    assert " gemm" not in kernels_of(model, feeds[0])


def test_fused_embeddings_and_attention():
    net, ids = narrowed.Network(), np.int32([[3, 1, 4, 1, 5]])
    tables = [net.weights(size, 16) for size in (9, 8, 2)]
    terms = *tables, net.weights(16) + 1, net.weights(16)
    x = net.EmbedLayerNormalization("x", ids // 4, *terms, domain="com.microsoft")
    net.nodes[-1].output.append("count")
    net.Attention(
        x, net.weights(16, 48), net.weights(48), np.int32([4]), num_heads=2, domain="com.microsoft"
    )
    model, _ = net.finished([1, 5], [1, 5, 16])
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT32
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    kinds, floats = ["Attention", "EmbedLayerNormalization"], {"DefaultTensorType": 1}
    model = narrowed.quantised(
        model, [], "dynamic", op_types_to_quantize=kinds, extra_options=floats
    )
    assert b"QAttention" in model and b"QEmbedLayerNormalization" in model
    assert_agrees(model, [{"x": ids}])


@pytest.mark.parametrize("zeros", [None, np.uint8([[0x37, 0x0A]] * 5)])
def test_weights_of_four_bits(zeros):
    rng = np.random.default_rng(0)
    packed, scales = rng.integers(0, 256, (5, 3, 8), np.uint8), rng.random(15, np.float32)
    sizes = {"K": 40, "N": 5, "bits": 4, "block_size": 16}
    model, feeds = one_node("MatMulNBits", rng.random((2, 40), "f"), packed, scales, zeros, **sizes)
    model.graph.node[0].domain = "com.microsoft"
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    got = InferenceSession(model, fallback=False).run(None, feeds)
    np.testing.assert_allclose(got, onnxruntimes(model, feeds), 1e-5, 1e-5)


@pytest.mark.parametrize("shape", [(2, 5, 6), (2, 3, 5, 6)])
def test_pooling_with_channels_last_and_no_declared_rank(shape):
    x, terms = (
        np.random.default_rng(0).integers(0, 256, shape, np.uint8),
        (np.float32(1), np.uint8(3)),
    )
    model, feeds = one_node("QLinearGlobalAveragePool", x, *terms, *terms, channels_last=1)
    model.graph.node[0].domain = "com.microsoft"
    model.graph.input[0].type.tensor_type.ClearField("shape")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    assert_agrees(model.SerializeToString(), [feeds])


@pytest.mark.parametrize("opset", [10, 13, 18, 21])
def test_dequantising_at_each_opset(opset):
    model, feeds = one_node(
        "DequantizeLinear", np.uint8([0, 3, 255]), np.float32(2), np.uint8(3), opset=opset
    )
    assert InferenceSession(model, fallback=False).run(None, feeds)[0].tolist() == [-6, 0, 504]
