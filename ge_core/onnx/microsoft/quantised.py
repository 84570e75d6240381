"""The quantised operators of com.microsoft, each as a float operator between conversions.

qdq.py then finds the integer products among them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError, Unsupported
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, Array
from ge_core.onnx import recurrent
from ge_core.onnx.microsoft import norms
from ge_core.onnx.microsoft.attention import attention_of_projection
from ge_core.onnx.operands import unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.composite import Builder
from ge_core.ops.conv import spatial_axes
from ge_core.ops.quantised import scaled_product

Attrs = dict[str, Any]
_OPERAND, _RESULT = "X X_scale X_zero_point?", "Y_scale Y_zero_point?"


def _floats(scope: Scope, inputs: Sequence[Any]) -> list[Edge]:
    """Dequantises inputs that come in threes: a tensor, its scale and its zero point."""
    return [scope.DequantizeLinear(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]


def _like(scope: Scope, y: Edge, scale: Edge, zero: Edge | None, x: Edge) -> list[Edge]:
    return [scope.QuantizeLinear(y, scale, zero or scope.constant(0, x.dtype))]


def _taken(attrs: Attrs) -> Attrs:
    return {name: attrs.pop(name) for name in [*attrs]}


def _moved_axis(b: Builder, x: Edge, source: int, target: int) -> Any:
    order = [*range(spatial_axes(x).stop)]
    order.insert(target % len(order), order.pop(source))
    return b.Transpose(x, perm=order)


def _wrapped(
    kind: str, count: int, scope: Scope, name: str, inputs: list[Any], attrs: Attrs
) -> Any:
    """Expands a QLinear operator: dequantises its `count` operands, applies `kind`, and
    quantises."""
    *operands, scale, zero = unpacked(inputs, f"{_OPERAND} " * count + _RESULT)
    floats, is_last = _floats(scope, operands), attrs.pop("channels_last", 0)
    if is_last:
        floats = [scope.defer(_moved_axis, floats[0], source=-1, target=1)]
    y = getattr(scope, kind)(*floats, **_taken(attrs))
    y = scope.defer(_moved_axis, y, source=1, target=-1) if is_last else y
    return _like(scope, y, scale, zero, operands[0])


def _concat(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    scale, zero, *operands = inputs
    y = scope.Concat(*_floats(scope, operands), **_taken(attrs))
    return _like(scope, y, scale, zero, operands[0])


def _where(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    condition, *operands, scale, zero = unpacked(
        inputs, f"condition {_OPERAND} {_OPERAND} {_RESULT}"
    )
    return _like(scope, scope.Where(condition, *_floats(scope, operands)), scale, zero, operands[0])


def _softmax(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    *operand, scale, zero = unpacked(inputs, f"{_OPERAND} {_RESULT}")
    (x,), axis = _floats(scope, operand), attrs.pop("axis", -1)
    if attrs.pop("opset", 13) < 13:  # it was then over all the axes from that one on
        y = scope.Reshape(scope.Softmax(scope.Flatten(x, axis=axis)), scope.Shape(x))
    else:
        y = scope.Softmax(x, axis=axis)
    return _like(scope, y, scale, zero, operand[0])


def _gemm(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = unpacked(
        inputs, f"{_OPERAND} {_OPERAND} C? y_scale? y_zero_point?"
    )
    x = scope.DequantizeLinear(a, a_scale, a_zero)
    w = scope.DequantizeLinear(b, b_scale, b_zero, axis=int(not attrs.get("transB")))
    if bias is not None:
        known = a_scale.data is not None and b_scale.data is not None
        step = scope.constant(a_scale.data * b_scale.data) if known else scope.Mul(a_scale, b_scale)
        bias = scope.DequantizeLinear(bias, step, axis=-1)
    y = scope.Gemm(x, w, bias, beta=attrs.get("alpha", 1.0), **_taken(attrs))
    return [y] if scale is None else _like(scope, y, scale, zero, a)


def _to_float(scope: Scope, *inputs: Any) -> Any:
    ports = "A B a_scale b_scale a_zero_point? b_zero_point? bias?"
    x, w, x_scale, w_scale, x_zero, w_zero, bias = unpacked([*inputs], ports)
    y = scaled_product(scope, x, x_scale, x_zero, w, w_scale, w_zero)
    return y if bias is None else scope.Add(y, bias)


def _dynamic(scope: Scope, *inputs: Any) -> Any:
    x, w, w_scale, w_zero, bias = unpacked([*inputs], "A B b_scale b_zero_point? bias?")
    y = scaled_product(scope, *scope.DynamicQuantizeLinear(x), w, w_scale, w_zero)
    return y if bias is None else scope.Add(y, bias)


def _attention(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    ports = "input weight bias input_scale weight_scale mask_index? input_zero? weight_zero? past?"
    x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, past = unpacked(inputs, ports)
    qkv = scope.Add(scaled_product(scope, x, x_scale, x_zero, w, w_scale, w_zero), bias)
    return attention_of_projection(scope, qkv, mask, past, None, attrs)


def _embedding(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    """Expands QEmbedLayerNormalization. After its first two inputs come five tables, the mask, the
    tables' scales and their zero points."""
    if len(inputs) != 18:
        raise GraphError(f"it takes 18 inputs, and got {len(inputs)}")
    terms = zip(inputs[2:7], inputs[8:13], inputs[13:], strict=True)
    tables = [table and scope.DequantizeLinear(table, *rest) for table, *rest in terms]
    return norms.EXPANSIONS["EmbedLayerNormalization"](
        scope, name, [*inputs[:2], *tables, inputs[7]], attrs
    )


def _lstm(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    ports = "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero R_scale R_zero"
    x, *given = unpacked(inputs, ports)
    weights = (scope.Transpose(w, perm=[0, 2, 1]) for w in given[:2])
    return recurrent.quantised_lstm(scope, name, [x, *weights, *given[2:7]], attrs, given[7:])


def _split_bytes(packed: Array, bits: int) -> Array:
    """Unpacks the numbers in each byte of the last axis, the first of which is in its lowest
    bits."""
    numbers = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return numbers.reshape(*packed.shape[:-1], -1)


def _few_bits(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    """MatMulNBits. Only its weights are quantised, so they are made floats once."""
    x, packed, scales, zeros, groups, bias = unpacked(
        inputs, "A B scales zero_points? g_idx? bias?"
    )
    depth, columns, block = (attrs.pop(key, 0) for key in ("K", "N", "block_size"))
    bits, _ = attrs.pop("bits", 4), attrs.pop("accuracy_level", 0)
    if groups or bits not in (2, 4, 8) or any(e and e.data is None for e in (packed, zeros)):
        raise Unsupported
    steps = _split_bytes(packed.data.reshape(columns, -1), bits).reshape(columns, -1, block)
    zero = np.full((1, 1), 1 << bits - 1) if zeros is None else zeros.data.reshape(columns, -1)
    zero = _split_bytes(zero, bits) if zero.dtype == np.uint8 else zero
    steps = steps - zero[:, : steps.shape[1], None].astype(FLOAT32)
    w = scope.Mul(scope.constant(steps, scales.dtype), scope.reshape(scales, columns, -1, 1))
    w = scope.Slice(scope.reshape(w, columns, -1), [0], [depth], [1])
    y = scope.MatMul(x, scope.Transpose(w))
    return [y if bias is None else scope.Add(y, bias)]


def _plain(define: Callable[..., Any]) -> Expansion:
    return lambda scope, name, inputs, attrs: [define(scope, *inputs, **_taken(attrs))]


EXPANSIONS: dict[str, Expansion] = {
    "QuantizeLinear": _plain(lambda scope, *x, **attrs: scope.QuantizeLinear(*x, **attrs)),
    "DequantizeLinear": _plain(lambda scope, *x, **attrs: scope.DequantizeLinear(*x, **attrs)),
    **{f"QLinear{kind}": partial(_wrapped, kind, 2) for kind in ("Add", "Mul")},
    **{
        f"QLinear{kind}": partial(_wrapped, kind, 1)
        for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
    "QLinearConcat": _concat,
    "QLinearSoftmax": _softmax,
    "QLinearWhere": _where,
    "QGemm": _gemm,
    "MatMulIntegerToFloat": _plain(_to_float),
    "DynamicQuantizeMatMul": _plain(_dynamic),
    "DynamicQuantizeLSTM": _lstm,
    "QAttention": _attention,
    "QEmbedLayerNormalization": _embedding,
    "MatMulNBits": _few_bits,
}
