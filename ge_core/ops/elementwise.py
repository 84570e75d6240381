"""Operators that work element by element, with broadcasting: ONNX's, and any NumPy ufunc."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.operator import REQUIRED, Attrs, DTypeRule, Inputs, Kind, Operation, Operator
from ge_core.graph.types import BOOL, DType, Shape, tensor_dtype
from ge_core.graph.view import View
from ge_core.kernels.ufuncs import _detection, _linalg, _numbers, _ufuncs
from ge_core.ops import rules
from ge_core.ops.batching import by_element
from ge_core.ops.composite import in_float32
from ge_core.ops.rules import ANY, FLOAT, REAL, all_alike

_ENGINES = ("vector", "numpy")


def _shapes(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    shape = inputs[0].dims
    for edge in inputs:
        if (other := edge.dims) and (len(other) != len(shape) or other != shape):
            return [rules.broadcast([edge.dims for edge in inputs])]
    return [shape]


def _has_bad_integers(node: Operation) -> bool:
    """Whether ONNX's Div might meet a zero, or its Pow a negative exponent."""
    last = node.operands[-1]
    if node.op.ufunc not in (np.divide, np.power) or last.dtype.kind not in "iu":
        return False
    return last.data is None or bool((last.data < (node.op.ufunc is np.divide)).any())


def _elementwise(
    name: str, inputs: tuple[str, ...], ufunc: np.ufunc | None, dtypes: DTypeRule
) -> Operator:
    # An operator with no ufunc has only the vector engine's kernels, and those lack float16.
    expand = in_float32 if ufunc is None else None
    options: dict[str, Any] = {"kind": Kind.ELEMENTWISE, "ufunc": ufunc, "expand": expand}
    options |= {"batch": by_element, "can_fail": _has_bad_integers}
    return Operator(name, inputs, dtypes, _shapes, _ENGINES, **options)


@lru_cache(maxsize=4096)
def loop_dtypes(
    ufunc: np.ufunc, operands: tuple[Any, ...], casting: Any = "same_kind", result: Any = None
) -> tuple[DType, ...]:
    """NumPy's loop's dtypes, inputs first. A type is a Python number's; `result` is `dtype=`."""
    options: dict[str, Any] = {"casting": casting}
    if result is not None:
        options["signature"] = (None,) * ufunc.nin + (result,) * ufunc.nout
    try:
        padded = (*operands, *[None] * (ufunc.nargs - len(operands)))
        resolved = ufunc.resolve_dtypes(padded, **options)
    except TypeError as error:
        raise GraphError(str(error)) from None
    return tuple(map(tensor_dtype, resolved))


_RAISING = {
    *_numbers.INTEGER.values(), *_numbers.MATH.values(), _numbers.divisor, _numbers.in_range,
    _numbers.float_power, _numbers.to_int, _ufuncs.checked_index, _linalg.inv, _linalg.solve,
    _linalg.cholesky, _ufuncs.mask_length, _ufuncs.written_size, _linalg.eig, _linalg.eigvals,
    _linalg.eigh, _linalg.eigvalsh, _linalg.eigh_upper, _linalg.eigvalsh_upper, _linalg.svdvals,
    _linalg.svd_reduced, _linalg.svd_full, _linalg.lstsq, _detection.roi_align, _detection.roi_pool,
    _detection.suppress_overlaps,
}  # fmt: skip


def raises(ufunc: np.ufunc, last_input: DType) -> bool:
    """Whether one of NumPy's loops or ours reports bad data by an exception."""
    return ufunc in _RAISING or (ufunc is np.power and last_input.kind == "i")


@cache
def ufunc_operator(ufunc: np.ufunc) -> Operator:
    def dtypes(inputs: Inputs, attrs: Attrs) -> tuple[DType, ...]:
        return loop_dtypes(ufunc, tuple([edge.dtype for edge in inputs]))[ufunc.nin :]

    return Operator(
        ufunc.__name__,
        tuple(f"x{i}" for i in range(ufunc.nin)),
        dtypes,
        _shapes if ufunc.nout == 1 else lambda inputs, attrs: _shapes(inputs, attrs) * ufunc.nout,
        _ENGINES,
        kind=Kind.ELEMENTWISE,
        ufunc=ufunc,
        batch=by_element,
        follows_numpy=True,
        can_raise=lambda inputs: raises(ufunc, inputs[-1].dtype),
        made_by=(ufunc_operator, (ufunc,)),
    )


def _power_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    rules.check_kind(inputs[1].dtype, REAL)
    return [rules.check_kind(inputs[0].dtype, REAL)]


def _where_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    rules.check_kind(inputs[0].dtype, "b")
    return [rules.common_dtype(inputs[1:], ANY)]


def _cast_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    rules.check_kind(inputs[0].dtype, ANY)
    return [attrs["to"]]


def _cast_views(node: Operation, source: View) -> list[View] | None:
    return [source] if source.dtype == node.attrs["to"] else None


# A cast accepts these, but they change nothing for our dtypes.
FLOAT8_ATTRIBUTES = {
    "saturate": (rules.flag, True),
    "round_mode": (rules.one_of("up", "down", "nearest"), "up"),
}
CAST = Operator(
    "Cast",
    ("input",),
    _cast_dtypes,
    rules.same_shape,
    ("vector",),
    attributes={"to": (rules.element_type, REQUIRED), **FLOAT8_ATTRIBUTES},
    views=_cast_views,
    batch=by_element,
)

_UNARY: dict[str, tuple[np.ufunc | None, str]] = {
    "Abs": (np.absolute, REAL),
    "Acos": (np.arccos, FLOAT),
    "Acosh": (np.arccosh, FLOAT),
    "Asin": (np.arcsin, FLOAT),
    "Asinh": (np.arcsinh, FLOAT),
    "Atan": (np.arctan, FLOAT),
    "Atanh": (np.arctanh, FLOAT),
    "BitwiseNot": (np.invert, "iu"),
    "Ceil": (np.ceil, FLOAT),
    "Cos": (np.cos, FLOAT),
    "Cosh": (np.cosh, FLOAT),
    "Erf": (None, FLOAT),
    "Exp": (np.exp, FLOAT),
    "Expm1": (np.expm1, FLOAT),
    "Floor": (np.floor, FLOAT),
    "Log": (np.log, FLOAT),
    "Log1p": (np.log1p, FLOAT),
    "Neg": (np.negative, "if"),
    "Not": (np.logical_not, "b"),
    "Reciprocal": (np.reciprocal, FLOAT),
    "Round": (np.rint, FLOAT),
    "Sigmoid": (None, FLOAT),
    "Sign": (np.sign, REAL),
    "Sin": (np.sin, FLOAT),
    "Sinh": (np.sinh, FLOAT),
    "Sqrt": (np.sqrt, FLOAT),
    "Tan": (np.tan, FLOAT),
    "Tanh": (np.tanh, FLOAT),
}
_BINARY: dict[str, tuple[np.ufunc, DTypeRule]] = {
    "Add": (np.add, all_alike(REAL)),
    "Sub": (np.subtract, all_alike(REAL)),
    "Mul": (np.multiply, all_alike(REAL)),
    "Div": (np.divide, all_alike(REAL)),
    "Pow": (np.power, _power_dtypes),
    "And": (np.logical_and, all_alike("b")),
    "Or": (np.logical_or, all_alike("b")),
    "Xor": (np.logical_xor, all_alike("b")),
    "BitwiseAnd": (np.bitwise_and, all_alike("iu")),
    "BitwiseOr": (np.bitwise_or, all_alike("iu")),
    "BitwiseXor": (np.bitwise_xor, all_alike("iu")),
    "Equal": (np.equal, all_alike("biuf", BOOL)),
    "Less": (np.less, all_alike(REAL, BOOL)),
    "LessOrEqual": (np.less_equal, all_alike(REAL, BOOL)),
    "Greater": (np.greater, all_alike(REAL, BOOL)),
    "GreaterOrEqual": (np.greater_equal, all_alike(REAL, BOOL)),
}
_VARIADIC: dict[str, np.ufunc] = {"Max": np.maximum, "Min": np.minimum, "Sum": np.add}

GELU, GELU_TANH, HARD_SWISH, SILU = (
    _elementwise(name, ("X",), None, all_alike(FLOAT))
    for name in ("gelu", "gelu_tanh", "HardSwish", "silu")
)
LEAKY_RELU = _elementwise("leaky_relu", ("X", "slope"), None, all_alike(FLOAT))

RELU = replace(_elementwise("Relu", ("X",), None, all_alike("if")), expand=None)

OPERATORS = [
    CAST,
    RELU,
    HARD_SWISH,
    _elementwise("Where", ("condition", "X", "Y"), _ufuncs.where, _where_dtypes),
    _elementwise("IsNaN", ("X",), np.isnan, all_alike(FLOAT, BOOL)),
    *(_elementwise(name, ("X",), f, all_alike(kinds)) for name, (f, kinds) in _UNARY.items()),
    *(_elementwise(name, ("A", "B"), f, dtypes) for name, (f, dtypes) in _BINARY.items()),
    *(_elementwise(name, ("data+",), f, all_alike(REAL)) for name, f in _VARIADIC.items()),
]

# The operators that passes and engines know individually.
_named = {op.name: op for op in OPERATORS}.__getitem__
ADD, SUB, MUL, DIV, POW = map(_named, ["Add", "Sub", "Mul", "Div", "Pow"])
MIN, MAX, EQUAL = map(_named, ["Min", "Max", "Equal"])
SQRT, ERF, TANH, SIGMOID = map(_named, ["Sqrt", "Erf", "Tanh", "Sigmoid"])
