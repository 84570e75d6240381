"""The floating-point operators of com.microsoft, against onnxruntime."""

import itertools
from functools import partial

import numpy as np
import pytest

from tests.onnx import nodes
from tests.onnx.nodes import Constant
from tests.support import sample

X, ROW = sample((2, 5, 8)), Constant(sample(8))
each = pytest.mark.parametrize


def agrees(op, *operands, **attrs):
    nodes.agrees(f"com.microsoft.{op}", *operands, **attrs)


def test_gelus():
    agrees("Gelu", X)
    agrees("BiasGelu", X, ROW)
    agrees("FastGelu", X)
    agrees("FastGelu", X, ROW)
    agrees("QuickGelu", X)
    agrees("QuickGelu", X, alpha=1.0)


@each("activation", ["Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"])
@each("addend", [None, sample((2, 6, 3, 3))])
def test_fused_conv(activation, addend):
    operands = sample((2, 4, 5, 5)), Constant(sample((6, 2, 3, 3))), Constant(sample(6)), addend
    values = {"LeakyRelu": [0.3], "Clip": [-0.5, 2.0], "HardSigmoid": [0.1, 0.4]}.get(activation)
    window = {"group": 2, "pads": [1] * 4, "strides": [2, 2]}
    agrees("FusedConv", *operands, activation=activation, activation_params=values, **window)


@each(
    ("activation", "keys"),
    [
        *((name, "") for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *((name, "alpha") for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(activation, keys):
    values = {f"activation_{key}": 0.3 + i for i, key in enumerate(keys.split())}
    operands = X[0], Constant(sample((8, 8))), ROW
    agrees("FusedGemm", *operands, activation=activation, transB=1, alpha=0.5, **values)


def test_fused_matmul():
    a, b = sample((3, 3, 3, 3)), sample((3, 3, 3, 3), seed=1)
    keys = "transA", "transB", "transBatchA", "transBatchB"
    for flags in itertools.product((0, 1), repeat=4):
        agrees("FusedMatMul", a, b, alpha=0.25, **dict(zip(keys, flags, strict=True)))
    agrees("FusedMatMul", X, ROW, transB=1)
    agrees("TransposeMatMul", X, X[0], transB=1)


@each("skip", [X[::-1], X[:1], X[0]])
def test_skip_norms(skip):
    agrees("SkipLayerNormalization", X, skip, ROW)
    agrees("SkipLayerNormalization", X, skip, ROW, ROW, ROW, epsilon=0.1, outputs=[0, 3])
    agrees("SkipSimplifiedLayerNormalization", X, skip, ROW)
    agrees("SkipSimplifiedLayerNormalization", X, skip, ROW, ROW, epsilon=0.1, outputs=[0, 3])


def test_norms_that_onnxruntime_puts_in_the_standard_domain():
    nodes.agrees("LayerNormalization", X, ROW, ROW, opset=11, outputs=3)
    nodes.agrees("SimplifiedLayerNormalization", X, ROW, opset=14, epsilon=0.1, outputs=2)
    nodes.agrees("SimplifiedLayerNormalization", X, X[0], opset=14, axis=1)


def test_embed_layer_norm():
    ids = sample((2, 5), np.uint8).astype(np.int32)
    words, positions, segments = (Constant(sample((n, 8))) for n in (10, 7, 2))
    mask, embed = np.int32([[1] * 5, [1, 1, 0, 0, 0]]), partial(agrees, "EmbedLayerNormalization")
    embed(ids, ids % 2, words, positions, segments, ROW, ROW, mask, outputs=3)
    embed(ids, None, words, positions, None, ROW, ROW, outputs=2)
    embed(ids, None, words, positions, None, ROW, ROW, None, ids[:1] % 7, outputs=2)


def masks(total):
    raw = sample((2, 5, total), np.uint8).astype(np.int32) % 3 % 2
    raw[..., 0] = 1
    return [None, np.int32([total, 2]), raw[:, 0], raw]


@each("unidirectional", [0, 1])
@each("past", [0, 3])
def test_attention(unidirectional, past):
    projection = X, Constant(sample((8, 36)) / 3), Constant(sample(36))
    state, total = sample((2, 2, 3, past, 4)) if past else None, 5 + past
    attend = partial(agrees, "Attention", *projection, num_heads=3, unidirectional=unidirectional)
    for mask in [*masks(total), np.int32([total, 4, 0, 0]), np.int32([[1], [1]])]:
        attend(mask, state, outputs=2)
    attend(masks(total)[1], state, scale=0.1, mask_filter_value=-2.0, outputs=2)


def test_attention_with_a_bias_and_unequal_widths():
    projection = X, Constant(sample((8, 14))), Constant(sample(14))
    options = {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 6]}
    agrees("Attention", *projection, None, None, sample((1, 2, 5, 5)), **options)
    agrees("Attention", *projection, np.int32([5, 4, 1, 2]), **options)


@each("unidirectional", [0, 1])
@each("past", [0, 3])
def test_multi_head_attention(unidirectional, past):
    state = [sample((2, 2, past, 4), seed=i) for i in range(2 * bool(past))]
    operands = X, X[::-1], X[:, ::-1], Constant(sample(24))
    options = {"num_heads": 2, "unidirectional": unidirectional, "outputs": 3}
    for mask in masks(5 + past):
        agrees("MultiHeadAttention", *operands, mask, None, *state, **options)
    agrees("MultiHeadAttention", *operands, None, sample((2, 1, 5, 5 + past)), *state, **options)


def test_multi_head_attention_across_sequences():
    attend = partial(agrees, "MultiHeadAttention", X, num_heads=2)
    attend(sample((2, 7, 8)), sample((2, 7, 6)), sample(22))
    attend(sample((2, 7, 8)), sample((2, 7, 6)), unidirectional=1)
    attend(sample((2, 2, 7, 4)), sample((2, 2, 7, 4), seed=1), sample(24))


def test_packed_projections_equal_separate_ones():
    """onnxruntime has no CPU kernel for these."""
    attend = partial(nodes.result_of, "com.microsoft.MultiHeadAttention", num_heads=2)
    packed, bias = sample((2, 5, 2, 3, 4)), sample(24)
    query, key, value = (packed[:, :, :, i].reshape(2, 5, 8) for i in range(3))
    expected = attend(query, key, value, bias)
    np.testing.assert_allclose(attend(packed, None, None, bias), expected, atol=1e-6)
    np.testing.assert_allclose(attend(query, packed[:, :, :, 1:], None, bias), expected, atol=1e-6)


@each("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    turn = partial(agrees, "RotaryEmbedding", interleaved=interleaved)
    tables, ids = [Constant(sample((12, 2), seed=i)) for i in (0, 1)], sample((2, 5), np.uint8)
    turn(X, ids.astype(np.int64), *tables)
    turn(X, [3], *tables)
    turn(sample((2, 3, 5, 4)), [3], *tables)
    turn(X, [0], *tables, num_heads=1, rotary_embedding_dim=4)


@each("options", [{}, {"local_window_size": 3}, {"softcap": 2.0, "scale": 0.3}, {"do_rotary": 1}])
@each(
    ("length", "cached", "lasts"),
    [(5, 0, [4, 4]), (1, 6, [6, 6]), (3, 4, [6]), (1, 12, [6, 3]), (5, 12, [4])],
    ids=["prompt", "token", "chunk", "token in a buffer", "prompt in a buffer"],
)
def test_group_query_attention(options, length, cached, lasts):
    batch, lasts = len(lasts), np.int32(lasts)
    parts = [sample((batch, length, 16 * n), seed=i) for i, n in enumerate([4, 2, 2])]
    is_filled = (np.arange(cached) <= lasts[:, None] - length)[:, None, :, None]
    pasts = [sample((batch, 2, cached, 16), seed=i) * is_filled for i in (0, 1)]
    tables = [Constant(sample((12, 8), seed=i) / 2) for i in (0, 1) if "do_rotary" in options]
    for given in parts, [np.concatenate(parts, -1), None, None]:
        operands = *given, *pasts, lasts, lasts.max() + 1, *tables
        agrees("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=3, **options)


@each(
    ("message", "node", "attrs"),
    [
        ("'B' is missing", ("BiasGelu", X), {}),
        ("1 inputs at most", ("Gelu", X, X), {}),
        ("alpha must be a number", ("QuickGelu", X), {"alpha": "x"}),
        ("'Exp' is none of", ("FusedGemm", X[0], X[0].T), {"activation": "Exp"}),
        ("needs 2 activation_params", ("FusedConv", X, X), {"activation": "Clip"}),
        ("num_heads must be", ("Attention", X, sample((8, 24))), {}),
        ("don't divide into 3 heads", ("Attention", X, sample((8, 24))), {"num_heads": 3}),
        ("do_rotary", ("Attention", X, sample((8, 24))), {"num_heads": 2, "do_rotary": 1}),
        ("needs 2 or 4 items", ("MultiHeadAttention", X, X, X, None, [1]), {"num_heads": 2}),
        ("fit 5 keys", ("MultiHeadAttention", X, X, X, None, [[1, 1]]), {"num_heads": 2}),
        ("must have rank 5", ("MultiHeadAttention", X), {"num_heads": 2}),
        ("out of", ("RotaryEmbedding", X, [9], X[0, :, :2], X[0, :, :2]), {}),
    ],
)
def test_bad_nodes_are_refused(message, node, attrs):
    nodes.refuses(message, f"com.microsoft.{node[0]}", *node[1:], **attrs)
