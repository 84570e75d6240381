"""Norms, normalisations and running totals, which are made of the reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import REQUIRED, Attrs, Inputs, Operator
from ge_core.graph.types import FLOAT32, FLOAT64, DType
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.reduce import REDUCE_ATTRIBUTES, SOFTMAX, accumulation, softmax_axes
from ge_core.ops.rules import FLOAT, REAL, normalise_axis

_EPSILON = {"epsilon": (rules.real, 1e-5)}
_STASHED = {**_EPSILON, "stash_type": (rules.element_type, FLOAT32)}
_LAST_AXIS = {"axis": (rules.integer, -1)}


def _reduction(name: str, define: Callable[..., Any], on_floats: bool = False) -> Operator:
    """`define(builder, data, total, axes, attrs)`, where `total` is the node's own sum."""

    def expand(b: Builder, data: Edge, axes: Edge | None, **attrs: Any) -> Any:
        wide = np.promote_types(data.dtype, FLOAT32) if data.dtype.kind == "f" else FLOAT64
        x = b.cast(data, wide) if on_floats else data
        return b.cast(
            define(b, x, lambda y: b.ReduceSum(y, axes, **attrs), axes, attrs), data.dtype
        )

    dtypes, older = rules.like_first(REAL), {"axes": 18}
    return composite(name, "data axes?", expand, dtypes, REDUCE_ATTRIBUTES, became_inputs=older)


def _log_sum_exp(b: Builder, x: Edge, total: Any, axes: Edge | None, attrs: Attrs) -> Any:
    peak = b.ReduceMax(x, axes, **{**attrs, "keepdims": True})
    peak = b.Where(b.IsInf(peak), 0, peak)
    # Summing the peak only gives it the result's shape.
    return b.Add(b.Log(total(b.Exp(b.Sub(x, peak)))), total(peak))


def _log_softmax(b: Builder, x: Edge, **attrs: Any) -> Any:
    axes = softmax_axes(attrs, len(x.dims))
    shifted = b.Sub(x, b.ReduceMax(x, axes))
    # The largest term is 1. Leaving it out of the sum keeps a probability near 1 accurate.
    is_peak = b.Equal(shifted, 0)
    others = b.ReduceSum(b.Where(is_peak, 0, b.Exp(shifted)), axes)
    ties = b.Sub(b.ReduceSum(b.cast(is_peak, x.dtype), axes), 1)
    return b.Sub(shifted, b.Log1p(b.Add(others, ties)))


def _hardmax(b: Builder, x: Edge, **attrs: Any) -> Any:
    shape, axes = sizes(x), softmax_axes(attrs, len(x.dims))
    length = math.prod(shape[axis] for axis in axes)
    rows = b.reshape(x, math.prod(shape[: axes[0]]), length, math.prod(shape[axes[-1] + 1 :]))
    is_first = b.Equal(b.along(b.count(length), 1, 3), b.ArgMax(rows, axis=1))
    return b.reshape(b.cast(is_first, x.dtype), *shape)


def _running(name: str, ufunc: np.ufunc, since: int) -> Operator:
    def define(b: Builder, x: Edge, where: Edge, exclusive: bool, reverse: bool) -> Any:
        if len(found := where.integers()) != 1:
            raise GraphError(f"axis must be one number, not {found}")
        axis = normalise_axis(found[0], len(x.dims))
        x = b.flipped(x, axis) if reverse else x
        if exclusive:
            x = b.Slice(b.Pad(x, [1, 0], int(ufunc.identity), [axis]), [0], [-1], [axis])
        x = b.emit(accumulation(ufunc), x, axis=axis)
        return b.flipped(x, axis) if reverse else x

    flags = dict.fromkeys(["exclusive", "reverse"], (rules.flag, False))
    return composite(name, "x axis", define, rules.like_first(REAL), flags, since=since)


def _standardised(b: Builder, x: Edge, axes: Sequence[int], epsilon: float) -> tuple[Any, Any, Any]:
    """Also gives the mean and the deviation. The optimiser knows this pattern."""
    mean = b.ReduceMean(x, [*axes])
    centred = b.Sub(x, mean)
    deviation = b.Sqrt(b.Add(b.ReduceMean(b.Mul(centred, centred), [*axes]), epsilon))
    return b.Div(centred, deviation), mean, deviation


def _trailing(x: Edge, axis: int) -> Sequence[int]:
    return [-1] if axis == -1 else range(normalise_axis(axis, len(x.dims)), len(x.dims))


def _layer_norm(b: Builder, x: Edge, scale: Edge, bias: Edge | None, **attrs: Any) -> Any:
    wide, stash_type = b.widened(x, attrs["stash_type"]), attrs["stash_type"]
    y, mean, deviation = _standardised(b, wide, _trailing(x, attrs["axis"]), attrs["epsilon"])
    outputs = [b.Mul(b.cast(y, x.dtype), scale)]
    if bias is not None:
        outputs = [b.Add(outputs[0], bias)]
    if attrs["num_outputs"] > 1:
        outputs += b.cast(mean, stash_type), b.cast(b.Reciprocal(deviation), stash_type)
    return outputs


def _layer_norm_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    extras = 2 if attrs["num_outputs"] > 1 else 0
    return [rules.common_dtype(inputs, FLOAT), *[attrs["stash_type"]] * extras]


def root_mean_square(b: Builder, x: Edge, axis: int, epsilon: float) -> Any:
    return b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), [*_trailing(x, axis)]), epsilon))


def _rms_norm(
    b: Builder, x: Edge, scale: Edge, axis: int, epsilon: float, stash_type: DType
) -> Any:
    wide = b.widened(x, stash_type)
    root = root_mean_square(b, wide, axis, epsilon)
    return b.Mul(b.cast(b.Div(wide, root), scale.dtype), scale)


def _by_channel(b: Builder, x: Edge, scale: Edge, shift: Edge) -> Any:
    scale, shift = (b.along(b.cast(v, x.dtype), 1, max(len(x.dims), 2)) for v in (scale, shift))
    return b.Add(b.Mul(x, scale), shift)


def _batch_norm(b: Builder, x: Edge, *parameters: Edge, epsilon: float, **attrs: Any) -> Any:
    scale, bias, mean, variance = (b.cast(edge, FLOAT64) for edge in parameters)
    factor = b.Div(scale, b.Sqrt(b.Add(variance, epsilon)))
    return _by_channel(b, x, factor, b.Sub(bias, b.Mul(mean, factor)))


def _group_norm(b: Builder, x: Edge, scale: Edge, bias: Edge, **attrs: Any) -> Any:
    if len(shape := sizes(x)) < 2:
        raise GraphError("X must have a batch axis and a channel axis")
    groups = attrs.get("num_groups", shape[1])
    if groups < 1 or shape[1] % groups:
        raise GraphError(f"{shape[1]} channels don't divide into {groups} groups")
    rows = b.reshape(b.widened(x), shape[0], groups, math.prod(shape[1:]) // groups)
    y = b.cast(_standardised(b, rows, [-1], attrs["epsilon"])[0], x.dtype)
    if attrs.get("by_group"):
        return b.reshape(_by_channel(b, y, scale, bias), *shape)
    return _by_channel(b, b.reshape(y, *shape), scale, bias)


def _upgrade_group_norm(opset: int, attrs: dict[str, Any]) -> None:
    attrs["by_group"] = opset < 21


def divided_by_norm(b: Builder, x: Edge, norm: Edge) -> Any:
    return b.Div(x, b.Where(b.Equal(norm, 0), 1, norm))


def _lp_norm(b: Builder, x: Edge, axis: int, p: int) -> Any:
    if p not in (1, 2):
        raise GraphError(f"p must be 1 or 2, not {p}")
    return divided_by_norm(b, x, (b.ReduceL1 if p == 1 else b.ReduceL2)(x, [axis]))


def _local_response(b: Builder, x: Edge, size: int, alpha: float, beta: float, bias: float) -> Any:
    if len(shape := sizes(x)) < 2 or size < 1:
        raise GraphError("it needs a batch axis, a channel axis and a positive size")
    wide, before, after = b.widened(x), (size - 1) // 2, size // 2
    if 0 in shape:
        return x
    squares = b.reshape(b.Mul(wide, wide), shape[0], 1, shape[1], math.prod(shape[2:]))
    window = {"kernel_shape": [size, 1], "pads": [before, 0, after, 0], "count_include_pad": True}
    base = b.Add(b.Mul(b.reshape(b.AveragePool(squares, **window), *shape), alpha), bias)
    if beta == 0.75:  # the usual exponent, and square roots are far quicker than a power
        root = b.Sqrt(base)
        return b.cast(b.Div(wide, b.Mul(root, b.Sqrt(root))), x.dtype)
    return b.cast(b.Mul(wide, b.Pow(base, -beta)), x.dtype)


def _softmax_like(name: str, define: Callable[..., Any]) -> Operator:
    return composite(name, "input", define, None, SOFTMAX.attributes, upgrade=SOFTMAX.upgrade)


OPERATORS = [
    _reduction("ReduceL1", lambda b, x, total, *_: total(b.Abs(x))),
    _reduction("ReduceL2", lambda b, x, total, *_: b.Sqrt(total(b.Mul(x, x))), on_floats=True),
    _reduction("ReduceSumSquare", lambda b, x, total, *_: total(b.Mul(x, x))),
    _reduction("ReduceLogSum", lambda b, x, total, *_: b.Log(total(x)), on_floats=True),
    _reduction("ReduceLogSumExp", _log_sum_exp, on_floats=True),
    _softmax_like("LogSoftmax", _log_softmax),
    _softmax_like("Hardmax", _hardmax),
    _running("CumSum", np.add, 11),
    _running("CumProd", np.multiply, 26),
    composite(
        "LayerNormalization",
        "X Scale B?",
        _layer_norm,
        _layer_norm_dtypes,
        {**_STASHED, **_LAST_AXIS, "num_outputs": (rules.integer, 1)},
    ),
    composite(
        "RMSNormalization",
        "X scale",
        _rms_norm,
        lambda inputs, attrs: [rules.check_kind(inputs[1].dtype, FLOAT)],
        {**_STASHED, **_LAST_AXIS},
        since=23,
    ),
    composite(
        "BatchNormalization",
        "X scale B input_mean input_var",
        _batch_norm,
        attributes={
            **_EPSILON,
            "momentum": (rules.real, 0.9),
            "spatial": (rules.only(1), 1),
            "training_mode": (rules.only(0), 0),
        },
    ),
    composite(
        "InstanceNormalization",
        "input scale B",
        _group_norm,
        attributes=_EPSILON,
        outline=rules.keeping_axes(2),
    ),
    composite(
        "GroupNormalization",
        "X scale bias",
        _group_norm,
        attributes={
            **_STASHED,
            "num_groups": (rules.integer, REQUIRED),
            "by_group": (rules.flag, False),
        },
        outline=rules.keeping_axes(2),
        upgrade=_upgrade_group_norm,
        since=18,
    ),
    composite(
        "LRN",
        "X",
        _local_response,
        attributes={
            "size": (rules.integer, REQUIRED),
            "alpha": (rules.real, 1e-4),
            "beta": (rules.real, 0.75),
            "bias": (rules.real, 1.0),
        },
        outline=rules.same_shape,
    ),
    composite("LpNormalization", "input", _lp_norm, None, {**_LAST_AXIS, "p": (rules.integer, 2)}),
]
