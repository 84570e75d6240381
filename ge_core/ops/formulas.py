"""Operators, nearly all elementwise, that are short formulas of others."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import REQUIRED, Attrs, Inputs, Operation, Operator
from ge_core.graph.types import BOOL, FLOAT64, DType
from ge_core.graph.view import View
from ge_core.kernels.ufuncs import _linalg
from ge_core.ops import rules
from ge_core.ops.batching import on_stack
from ge_core.ops.composite import Builder, composite
from ge_core.ops.elementwise import FLOAT8_ATTRIBUTES, GELU, GELU_TANH, LEAKY_RELU, ufunc_operator
from ge_core.ops.gufunc import gufunc_operator
from ge_core.ops.layout import view_operator
from ge_core.ops.rules import FLOAT, REAL, all_alike


def _activation(
    name: str, define: Callable[..., Any], since: int = 1, **defaults: float
) -> Operator:
    attributes = {key: (rules.real, value) for key, value in defaults.items()}
    return composite(name, "X", define, None, attributes, rules.same_shape, since=since)


def _clip(b: Builder, x: Edge, low: Edge | None, high: Edge | None) -> Any:
    if x.dtype.kind == "f":  # a missing bound is the last finite number, so infinities are clipped
        limits = np.finfo(x.dtype)
        low, high = low or b.constant(limits.min), high or b.constant(limits.max)
    for bound, apply in ((low, b.Max), (high, b.Min)):
        if bound is not None:
            if not rules.may_be_single(bound.shape):
                raise GraphError("a bound must have one element")
            # Before opset 11 the bounds were attributes, with no dtype of their own.
            x = apply(x, b.cast(b.reshape(bound), x.dtype))
    return x


def _elu(b: Builder, x: Edge, alpha: float) -> Any:
    return b.Where(b.Less(x, 0), b.Mul(b.Expm1(x), alpha), x)


def _leaky(b: Builder, x: Edge, slope: Edge | float) -> Any:
    if x.dtype.kind == "f":
        return b.emit(
            LEAKY_RELU, x, slope if isinstance(slope, Edge) else b.constant(slope, x.dtype)
        )
    return b.Where(b.Less(x, 0), b.Mul(x, slope), x)


def _softplus(b: Builder, x: Edge) -> Any:
    return b.Add(b.Relu(x), b.Log1p(b.Exp(b.Neg(b.Abs(x)))))


def _is_infinite(b: Builder, x: Edge, detect_negative: bool, detect_positive: bool) -> Any:
    if detect_negative and detect_positive:
        return b.Equal(b.Abs(x), math.inf)
    return b.Equal(x, -math.inf if detect_negative else math.inf if detect_positive else math.nan)


def _second_dtype(inputs: Inputs, attrs: Attrs) -> list[DType]:
    return [inputs[1].dtype]


def _determinant(b: Builder, x: Edge) -> Any:
    return b.cast(b.emit(gufunc_operator(_linalg.det), b.cast(x, FLOAT64)), x.dtype)


def _target_dtype(inputs: Inputs, attrs: Attrs) -> list[DType]:
    if attrs["to"].itemsize != inputs[0].dtype.itemsize:
        raise GraphError(f"{inputs[0].dtype} and {attrs['to']} differ in width")
    return [attrs["to"]]


def _retyped_views(node: Operation, source: View) -> list[View]:
    return [source._replace(dtype=node.attrs["to"])]


# The same bytes, as attrs["to"].
RETYPE = view_operator(
    "retype", ("a",), rules.same_shape, _retyped_views, dtypes=_target_dtype, batch=on_stack
)


def _bit_cast(b: Builder, x: Edge, to: DType) -> Any:
    """Kernels rely on a bool being 0 or 1."""
    return b.cast(x, to) if to == BOOL else b.emit(RETYPE, x, to=to)


OPERATORS = [
    composite("Det", "X", _determinant, since=11),
    composite(
        "BitCast",
        "input",
        _bit_cast,
        _target_dtype,
        {"to": (rules.element_type, REQUIRED)},
        rules.same_shape,
        since=26,
    ),
    _activation("Elu", _elu, alpha=1.0),
    _activation(
        "Celu", lambda b, x, alpha: b.Mul(_elu(b, b.Div(x, alpha), 1), alpha), 12, alpha=1.0
    ),
    _activation(
        "Selu",
        lambda b, x, alpha, gamma: b.Mul(_elu(b, x, alpha), gamma),
        alpha=1.67326319217681884765625,
        gamma=1.05070102214813232421875,
    ),
    _activation("LeakyRelu", lambda b, x, alpha: _leaky(b, x, alpha), alpha=0.01),
    _activation(
        "HardSigmoid",
        lambda b, x, alpha, beta: b.Clip(b.Add(b.Mul(x, alpha), beta), 0, 1),
        alpha=0.2,
        beta=0.5,
    ),
    _activation(
        "ThresholdedRelu", lambda b, x, alpha: b.Where(b.Greater(x, alpha), x, 0), 10, alpha=1.0
    ),
    _activation("Softplus", _softplus),
    _activation("Softsign", lambda b, x: b.Div(x, b.Add(b.Abs(x), 1))),
    composite("PRelu", "X slope", _leaky, all_alike(REAL)),
    composite(
        "Gelu",
        "X",
        lambda b, x, approximate: b.emit(GELU if approximate == "none" else GELU_TANH, x),
        attributes={"approximate": (rules.one_of("none", "tanh"), "none")},
        since=20,
    ),
    composite(
        "Clip",
        "input min? max?",
        _clip,
        rules.like_first(REAL),
        became_inputs={"min": 11, "max": 11},
    ),
    composite("Mean", "data+", lambda b, *xs: b.Div(b.Sum(*xs), len(xs)), all_alike(FLOAT)),
    composite(
        "CastLike",
        "input target_type",
        lambda b, x, like, **_: b.cast(x, like.dtype),
        _second_dtype,
        FLOAT8_ATTRIBUTES,
        rules.same_shape,
    ),
    composite(
        "Mod",
        "A B",
        lambda b, x, y, fmod: b.emit(ufunc_operator(np.fmod if fmod else np.remainder), x, y),
        all_alike(REAL),
        {"fmod": (rules.flag, False)},
        since=10,
    ),
    composite(
        "BitShift",
        "X Y",
        lambda b, x, y, direction: b.emit(
            ufunc_operator(np.left_shift if direction == "LEFT" else np.right_shift), x, y
        ),
        all_alike("iu"),
        {"direction": (rules.one_of("LEFT", "RIGHT"), REQUIRED)},
        since=11,
    ),
    composite(
        "IsInf",
        "X",
        _is_infinite,
        all_alike(FLOAT, BOOL),
        {"detect_negative": (rules.flag, True), "detect_positive": (rules.flag, True)},
        since=10,
    ),
]
