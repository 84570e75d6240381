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
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.composite import Builder

Attrs = dict[str, Any]


def padded(inputs: list[Any], count: int) -> list[Any]:
    if len(inputs) > count:
        raise GraphError(f"it takes {count} inputs at most, and got {len(inputs)}")
    return inputs + [None] * (count - len(inputs))


def _floats(scope: Scope, inputs: Sequence[Any]) -> list[Edge]:
    """Of inputs that come in threes: a tensor, its scale and its zero point."""
    return [scope.DequantizeLinear(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]


def _like(scope: Scope, y: Edge, scale: Edge, zero: Edge | None, x: Edge) -> list[Edge]:
    return [scope.QuantizeLinear(y, scale, zero or scope.constant(0, x.dtype))]


def _taken(attrs: Attrs) -> Attrs:
    return {name: attrs.pop(name) for name in [*attrs]}


def _wrapped(
    kind: str, count: int, scope: Scope, name: str, inputs: list[Any], attrs: Attrs
) -> Any:
    """An operator of `count` operands."""
    *operands, scale, zero = padded(inputs, 3 * count + 2)
    floats, is_last = _floats(scope, operands), attrs.pop("channels_last", 0)
    if is_last:
        rank = len(operands[0].shape or ()) or len(attrs.get("kernel_shape", (1, 1))) + 2
        floats = [scope.Transpose(floats[0], perm=[0, rank - 1, *range(1, rank - 1)])]
    y = getattr(scope, kind)(*floats, **_taken(attrs))
    y = scope.Transpose(y, perm=[0, *range(2, rank), 1]) if is_last else y
    return _like(scope, y, scale, zero, operands[0])


def _concat(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    scale, zero, *operands = inputs
    y = scope.Concat(*_floats(scope, operands), **_taken(attrs))
    return _like(scope, y, scale, zero, operands[0])


def _where(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    condition, *operands, scale, zero = padded(inputs, 9)
    return _like(scope, scope.Where(condition, *_floats(scope, operands)), scale, zero, operands[0])


def _softmax(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    *operand, scale, zero = padded(inputs, 5)
    (x,), axis = _floats(scope, operand), attrs.pop("axis", -1)
    if attrs.pop("opset", 13) < 13:  # it was then over all the axes from that one on
        y = scope.Reshape(scope.Softmax(scope.Flatten(x, axis=axis)), scope.Shape(x))
    else:
        y = scope.Softmax(x, axis=axis)
    return _like(scope, y, scale, zero, operand[0])


def _gemm(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = padded(inputs, 9)
    x = scope.DequantizeLinear(a, a_scale, a_zero)
    w = scope.DequantizeLinear(b, b_scale, b_zero, axis=int(not attrs.get("transB")))
    if bias is not None:
        known = a_scale.data is not None and b_scale.data is not None
        step = scope.constant(a_scale.data * b_scale.data) if known else scope.Mul(a_scale, b_scale)
        bias = scope.DequantizeLinear(bias, step, axis=-1)
    y = scope.Gemm(x, w, bias, beta=attrs.get("alpha", 1.0), **_taken(attrs))
    return [y] if scale is None else _like(scope, y, scale, zero, a)


def scaled_product(b: Builder, *inputs: Any) -> Any:
    """MatMulIntegerToFloat"""
    x, w, x_scale, w_scale, x_zero, w_zero, bias = padded([*inputs], 7)
    sums = b.cast(b.MatMulInteger(x, w, x_zero, w_zero), FLOAT32)
    y = b.Mul(sums, b.Mul(x_scale, w_scale))
    return y if bias is None else b.Add(y, bias)


def dynamic_product(b: Builder, *inputs: Any) -> Any:
    """DynamicQuantizeMatMul"""
    x, w, w_scale, w_zero, bias = padded([*inputs], 5)
    x, x_scale, x_zero = b.DynamicQuantizeLinear(x)
    return scaled_product(b, x, w, x_scale, w_scale, x_zero, w_zero, bias)


def _unpacked(packed: Array, bits: int) -> Array:
    """Each byte of the last axis holds several numbers, the first in its lowest bits."""
    numbers = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return numbers.reshape(*packed.shape[:-1], -1)


def _few_bits(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    """MatMulNBits. Only its weights are quantised, so they are made floats once."""
    x, packed, scales, zeros, groups, bias = padded(inputs, 6)
    depth, columns, block = (attrs.pop(key, 0) for key in ("K", "N", "block_size"))
    bits, _ = attrs.pop("bits", 4), attrs.pop("accuracy_level", 0)
    if groups or bits not in (2, 4, 8) or any(e and e.data is None for e in (packed, zeros)):
        raise Unsupported
    steps = _unpacked(packed.data.reshape(columns, -1), bits).reshape(columns, -1, block)
    zero = np.full((1, 1), 1 << bits - 1) if zeros is None else zeros.data.reshape(columns, -1)
    zero = _unpacked(zero, bits) if zero.dtype == np.uint8 else zero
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
    "MatMulIntegerToFloat": _plain(scaled_product),
    "DynamicQuantizeMatMul": _plain(dynamic_product),
    "MatMulNBits": _few_bits,
}
