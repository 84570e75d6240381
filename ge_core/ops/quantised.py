"""Tensors of small integers that stand for floats: converting them, and their exact products.

The optimiser may move a scale and an addend into an integer product, as further inputs, and give it
the attributes "rounding", "activation" and "dtype".
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import Attrs, DTypeRule, Inputs, Kind, Operator
from ge_core.graph.types import FLOAT32, FLOAT64, UINT8, DType, Shape, format_shape
from ge_core.ops import rules
from ge_core.ops.batching import by_element, on_fold, on_stack
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.conv import CONV
from ge_core.ops.elementwise import ufunc_operator
from ge_core.ops.product import MATMUL

INT32 = np.dtype(np.int32)
BYTES = UINT8, np.dtype(np.int8)
# So many products of bytes less their zero points add up to less than 2^24.
_EXACT_IN_FLOAT32 = 256
# A group with fewer filters would leave most lanes of the integer kernel empty.
_FEWEST_FILTERS = 4


class Rounding(NamedTuple):
    """To bytes around this zero point. With a scale, those are made floats again."""

    zero: Any  # a NumPy scalar
    scale: float | None = None


def _conversion(name: str, dtypes: DTypeRule) -> Operator:
    def shapes(inputs: Inputs, attrs: Attrs) -> list[Shape]:
        return [rules.broadcast([edge.dims for edge in inputs])]

    return Operator(
        name,
        ("x", "scale", "zero"),
        dtypes,
        shapes,
        ("vector",),
        kind=Kind.ELEMENTWISE,
        batch=by_element,
    )


def _integer_product(name: str, plain: Operator) -> Operator:
    """The weights, their zero points and the bias are constants. The last two go by column."""
    return Operator(
        name,
        ("x", "w", "x_zero", "w_zero", "bias", "scale?", "addend?"),
        lambda inputs, attrs: [attrs.get("dtype", INT32)],
        lambda inputs, attrs: plain.shapes([*inputs[:2], None], attrs),
        ("vector",),
        batch=on_fold if plain is CONV else on_stack,
    )


# Between float32 and bytes. The first divides by the scale, and the others multiply.
QUANTISE = _conversion("quantise", lambda inputs, attrs: [inputs[2].dtype])
REQUANTISE = _conversion("requantise", QUANTISE.dtypes)
DEQUANTISE = _conversion("dequantise", lambda inputs, attrs: [FLOAT32])
INTEGER_MATMUL = _integer_product("integer_matmul", MATMUL)
INTEGER_CONV = _integer_product("integer_conv", CONV)


def is_single(edge: Edge) -> bool:
    return math.prod(sizes(edge)) == 1


def _zero_of(b: Builder, zero: Edge | None, dtype: DType) -> Edge:
    if zero is not None and zero.dtype != dtype:
        raise GraphError(f"a zero point of {zero.dtype} doesn't fit a tensor of {dtype}")
    return zero or b.constant(0, dtype)


def _spread(b: Builder, term: Edge, x: Edge, axis: int, block_size: int = 0) -> Any:
    """A scale or zero point, in a shape that broadcasts to the tensor's."""
    if is_single(term):
        return b.reshape(term)
    axis = rules.normalise_axis(axis, len(x.dims))
    if block_size > 0:
        blocks = [*sizes(x)]
        blocks[axis] = -(-blocks[axis] // block_size)
        if [*term.sizes] != blocks:
            raise GraphError(
                f"its blocks need scales and zero points of {format_shape((*blocks,))}"
            )
    elif len(term.sizes) != 1:
        raise GraphError("without a block_size, a scale or zero point has one axis at most")
    else:
        rules.equal_dims(term.sizes[0], x.dims[axis], "the scales and the size of their axis")
    # Zero points are mostly all alike, and the kernels are far quicker with just one.
    if term.data is not None and term.data.size and (term.data == term.data.flat[0]).all():
        return b.constant(term.data.flat[0])
    if block_size > 0:
        return b.Gather(term, b.Div(b.count(x.sizes[axis]), block_size), axis=axis)
    return b.along(term, axis, len(x.dims))


def _quantised(b: Builder, op: Operator, x: Edge, scale: Edge, zero: Edge) -> Any:
    x, scale = b.cast(x, FLOAT32), b.cast(scale, FLOAT32)
    if zero.dtype in BYTES:
        return b.emit(op, x, scale, zero)
    limits, steps = np.iinfo(zero.dtype), b.Div(x, scale) if op is QUANTISE else b.Mul(x, scale)
    exact = np.promote_types(zero.dtype, FLOAT32)  # holds each integer of that type
    shifted = b.Add(b.cast(b.Round(steps), exact), b.cast(zero, exact))
    shifted = b.emit(ufunc_operator(np.fmax), shifted, b.constant(limits.min, exact))  # also of NaN
    return b.cast(b.Min(shifted, limits.max), zero.dtype)


def _quantised_dtype(inputs: Inputs, attrs: Attrs) -> list[DType]:
    dtype = inputs[2].dtype if inputs[2] is not None else attrs["output_dtype"] or UINT8
    return [rules.check_kind(dtype, "iu")]


def _quantize_linear(b: Builder, x: Edge, scale: Edge, zero: Edge | None, **attrs: Any) -> Any:
    zero = zero or b.constant(0, attrs["output_dtype"] or UINT8)
    terms = (_spread(b, term, x, attrs["axis"], attrs["block_size"]) for term in (scale, zero))
    return _quantised(b, QUANTISE, x, *terms)


def _dequantised_dtype(inputs: Inputs, attrs: Attrs) -> list[DType]:
    rules.check_kind(inputs[0].dtype, "iu")
    return [rules.check_kind(attrs["output_dtype"] or inputs[1].dtype, rules.FLOAT)]


def _dequantize_linear(b: Builder, x: Edge, scale: Edge, zero: Edge | None, **attrs: Any) -> Any:
    dtype, terms = attrs["output_dtype"] or scale.dtype, (scale, _zero_of(b, zero, x.dtype))
    scale, zero = (_spread(b, term, x, attrs["axis"], attrs["block_size"]) for term in terms)
    if x.dtype in BYTES:
        return b.cast(b.emit(DEQUANTISE, x, b.cast(scale, FLOAT32), zero), dtype)
    steps = b.cast(b.Sub(b.cast(x, INT32), b.cast(zero, INT32)), FLOAT32)
    return b.cast(b.Mul(steps, b.cast(scale, FLOAT32)), dtype)


def _dynamic_quantize_linear(b: Builder, x: Edge) -> Any:
    low, high = b.Min(b.ReduceMin(x, keepdims=0), 0), b.Max(b.ReduceMax(x, keepdims=0), 0)
    scale = b.Where(b.Equal(low, high), 1, b.Div(b.Sub(high, low), 255))
    zero = b.emit(QUANTISE, b.Neg(low), scale, b.constant(0, UINT8))
    return b.emit(QUANTISE, x, scale, zero), scale, zero


def _centred(b: Builder, x: Edge, zero: Edge, dtype: DType) -> Any:
    return b.cast(b.emit(DEQUANTISE, x, b.constant(1, FLOAT32), zero), dtype)


def _by_row(b: Builder, term: Edge) -> Any:
    """A term of a left factor. A vector has one for each row."""
    return (
        b.reshape(term)
        if is_single(term)
        else b.along(term, 0, 2)
        if len(term.sizes) == 1
        else term
    )


def _by_column(b: Builder, term: Edge) -> Any:
    return b.reshape(term) if is_single(term) else term


def _sums(b: Builder, plain: Operator, operands: Inputs, attrs: Attrs) -> Any:
    """Exact, as int32 or as floats. Floats serve where the integer kernel can't."""
    x, w, x_zero, w_zero, bias = operands
    if x.dtype not in BYTES or w.dtype not in BYTES or (bias and bias.dtype != INT32):
        raise GraphError("its factors must be int8 or uint8, and any bias int32")
    x_zero, w_zero = _by_row(b, _zero_of(b, x_zero, x.dtype)), _zero_of(b, w_zero, w.dtype)
    shape, is_conv = sizes(w), plain is CONV
    plain.shapes([x, w, bias if is_conv else None], attrs)
    columns = shape[0 if is_conv else -1]
    depth = math.prod(shape[1:]) if is_conv else shape[-2:][0]
    if is_conv and (x_zero.shape or math.prod(sizes(w_zero)) not in (1, columns)):
        raise GraphError("X has one zero point, and W one or else one for each filter")
    terms = w_zero, bias or b.constant(0, INT32)
    fits = all(e.data is not None and e.shape in ((), (1,), (columns,)) for e in terms)
    is_wide = columns >= _FEWEST_FILTERS * attrs["group"] if is_conv else len(shape) == 2
    if fits and is_wide and w.data is not None and w.data.size and not x_zero.shape:
        op = INTEGER_CONV if is_conv else INTEGER_MATMUL
        return b.emit(op, x, w, x_zero, *terms, None, None, **attrs)
    dtype = FLOAT32 if type(depth) is int and depth <= _EXACT_IN_FLOAT32 else FLOAT64
    w_zero = _spread(b, w_zero, w, 0) if is_conv else _by_column(b, w_zero)
    factors = _centred(b, x, x_zero, dtype), _centred(b, w, w_zero, dtype)
    if is_conv:
        return b.emit(CONV, *factors, bias and b.cast(bias, dtype), **attrs)
    return b.MatMul(*factors) if bias is None else b.Add(b.MatMul(*factors), b.cast(bias, dtype))


def _integers(plain: Operator, b: Builder, *operands: Any, **attrs: Any) -> Any:
    return b.cast(_sums(b, plain, (*operands, None), attrs), INT32)


def _linear(plain: Operator, b: Builder, *operands: Any, **attrs: Any) -> Any:
    """With no scale for the result, that is left as floats."""
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = operands[:8]
    bias = operands[8] if len(operands) > 8 else None
    sums = b.cast(_sums(b, plain, (x, w, x_zero, w_zero, bias), attrs), FLOAT32)
    w_scale = _spread(b, w_scale, sums, 1) if plain is CONV else _by_column(b, w_scale)
    scale = b.Mul(b.cast(_by_row(b, x_scale), FLOAT32), b.cast(w_scale, FLOAT32))
    if y_scale is None:
        return b.Mul(sums, scale)
    scale = b.Div(scale, b.cast(b.reshape(y_scale), FLOAT32))
    return _quantised(b, REQUANTISE, sums, scale, b.reshape(y_zero))


def scaled_product(b: Builder, *operands: Any) -> Any:
    """In floats. The operands are each factor, followed by its scale and its zero point."""
    return b.emit(SCALED_MATMUL, *operands, None, None, None)


def _product(name: str, inputs: str, plain: Operator, define: Any, second: int) -> Operator:
    """`second` is the position of the second factor."""

    def dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
        if define is _integers:
            return [INT32]
        return [FLOAT32 if inputs[6] is None else rules.check_kind(inputs[7].dtype, "iu")]

    def shapes(inputs: Inputs, attrs: Attrs) -> Any:
        return plain.shapes([inputs[0], inputs[second], None], attrs)

    return composite(
        name, inputs, partial(define, plain), dtypes, plain.attributes, shapes, since=10
    )


def _optional_type(value: Any) -> DType | None:
    return None if type(value) is int and not value else rules.element_type(value)


_LAYOUT = {
    "axis": (rules.integer, 1),
    "block_size": (rules.integer, 0),
    "output_dtype": (_optional_type, None),
}
QUANTIZE_LINEAR = composite(
    "QuantizeLinear",
    "x y_scale y_zero_point?",
    _quantize_linear,
    _quantised_dtype,
    {**_LAYOUT, "saturate": (rules.flag, True), "precision": (_optional_type, None)},
    rules.same_shape,
    since=10,
)
DEQUANTIZE_LINEAR = composite(
    "DequantizeLinear",
    "x x_scale x_zero_point?",
    _dequantize_linear,
    _dequantised_dtype,
    _LAYOUT,
    rules.same_shape,
    since=10,
)
_SCALED = "x x_scale x_zero_point? w w_scale w_zero_point? y_scale? y_zero_point? bias?"
SCALED_MATMUL = _product("scaled_matmul", _SCALED, MATMUL, _linear, 3)
SCALED_CONV = _product("scaled_conv", _SCALED, CONV, _linear, 3)
_LINEAR = "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point"

OPERATORS = [
    QUANTIZE_LINEAR,
    DEQUANTIZE_LINEAR,
    composite(
        "DynamicQuantizeLinear",
        "x",
        _dynamic_quantize_linear,
        lambda inputs, attrs: [UINT8, rules.check_kind(inputs[0].dtype, rules.FLOAT), UINT8],
        shapes=lambda inputs, attrs: [inputs[0].shape, (), ()],
        since=11,
    ),
    _product("MatMulInteger", "A B a_zero_point? b_zero_point?", MATMUL, _integers, 1),
    _product("ConvInteger", "x w x_zero_point? w_zero_point?", CONV, _integers, 1),
    _product("QLinearMatMul", _LINEAR, MATMUL, _linear, 3),
    _product("QLinearConv", f"{_LINEAR} B?", CONV, _linear, 3),
]
