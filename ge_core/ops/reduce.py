"""Operators that work along axes: reductions, positions of extremes, and Softmax."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Kind, Operation, Operator
from ge_core.graph.types import INT64, Shape
from ge_core.graph.view import View
from ge_core.ops import rules
from ge_core.ops.batching import Batch, along_axis, moved, on_stack
from ge_core.ops.composite import in_float32
from ge_core.ops.elementwise import ufunc_operator
from ge_core.ops.layout import reshaped_views
from ge_core.ops.rules import ANY, FLOAT, REAL, normalise_axes, normalise_axis


def reduced_axes(inputs: Inputs, attrs: Attrs) -> list[int]:
    rank = len(inputs[0].dims)
    axes = [] if inputs[1] is None else normalise_axes(inputs[1].integers(), rank)
    return axes if axes or attrs["noop_with_empty_axes"] else list(range(rank))


def _without(dims: Shape, axes: Container[int], keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
    return tuple(dim for axis, dim in enumerate(dims) if axis not in axes)


def _reduce(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    return [_without(inputs[0].dims, reduced_axes(inputs, attrs), attrs["keepdims"])]


def _reduce_without_identity(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    if not attrs["has_initial"]:
        _check_not_empty(inputs[0].dims, reduced_axes(inputs, attrs))
    return _reduce(inputs, attrs)


def _check_not_empty(dims: Shape, axes: list[int]) -> None:
    for axis in axes:
        if dims[axis] == 0:
            raise GraphError(f"axis {axis} is empty, so it has no extreme")


def _reduce_views(node: Operation, source: View) -> list[View] | None:
    if any(source.shape[axis] != 1 for axis in reduced_axes(node.inputs, node.attrs)):
        return None
    return reshaped_views(node, source)


def _batch_reduce(b: Batch, node: Operation) -> Any:
    axes = b.constant(moved(reduced_axes(node.inputs, node.attrs)), INT64)
    return b.again(node, b.stacked(node.input(0)), axes, noop_with_empty_axes=True)


REDUCE_ATTRIBUTES = {"keepdims": (rules.flag, True), "noop_with_empty_axes": (rules.flag, False)}


def _reduction(
    name: str, ufunc: np.ufunc, kinds: str, axes_since: int = 18, mean: bool = False
) -> Operator:
    return Operator(
        name,
        ("data", "axes?"),
        rules.like_first(kinds),
        _reduce,
        ("numpy",),
        attributes=REDUCE_ATTRIBUTES,
        kind=Kind.MEAN if mean else Kind.REDUCTION,
        ufunc=ufunc,
        views=_reduce_views,
        batch=_batch_reduce,
        became_inputs={"axes": axes_since},
    )


def _position(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims = inputs[0].dims
    axis = normalise_axis(attrs["axis"], len(dims))
    _check_not_empty(dims, [axis])
    return [_without(dims, [axis], attrs["keepdims"])]


def _extreme(name: str, ufunc: np.ufunc) -> Operator:
    return Operator(
        name,
        ("data",),
        rules.all_alike(ANY, INT64),
        _position,
        ("numpy",),
        attributes={
            "axis": (rules.integer, 0),
            "keepdims": (rules.flag, True),
            "select_last_index": (rules.flag, False),
        },
        kind=Kind.ARG_EXTREME,
        batch=along_axis,
        ufunc=ufunc,
    )


def _top(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims, counts = list(inputs[0].dims), inputs[1].integers()
    axis = normalise_axis(attrs["axis"], len(dims))
    size = dims[axis]
    if len(counts) != 1 or counts[0] < 0 or (isinstance(size, int) and counts[0] > size):
        raise GraphError(f"k must be one number from 0 to the axis's size, not {counts}")
    dims[axis] = counts[0]
    return [tuple(dims)] * 2


def softmax_axes(attrs: Attrs, rank: int) -> list[int]:
    axis = normalise_axis(attrs["axis"], rank)
    return list(range(axis, rank)) if attrs["to_last_axis"] else [axis]


def _softmax(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    softmax_axes(attrs, len(inputs[0].dims))
    return [inputs[0].dims]


def _upgrade_softmax(opset: int, attrs: dict[str, Any]) -> None:
    if opset < 13:
        attrs.setdefault("axis", 1)
        attrs["to_last_axis"] = True


# The ufuncs whose reduction may group its elements in any way, and leaves a lone one as it is.
REORDERABLE = (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or)


@cache
def numpy_reduction(ufunc: np.ufunc, mean: bool = False) -> Operator:
    """NumPy's reduction. Unlike ONNX's, it takes any dtype, and refuses the maximum of no
    elements."""
    return replace(
        _reduction("mean" if mean else f"{ufunc.__name__}.reduce", ufunc, ANY, mean=mean),
        shapes=_reduce_without_identity if ufunc.identity is None else _reduce,
        views=_reduce_views if ufunc in REORDERABLE else None,
        follows_numpy=True,
        made_by=(numpy_reduction, (ufunc, mean)),
    )


@cache
def accumulation(ufunc: np.ufunc) -> Operator:
    """Along attrs["axis"], which counts from 0."""
    return replace(
        ufunc_operator(ufunc),
        name=f"{ufunc.__name__}.accumulate",
        inputs=("a",),
        dtypes=rules.like_first(),
        shapes=rules.same_shape,
        engines=("numpy",),
        kind=Kind.ACCUMULATION,
        batch=along_axis,
        made_by=(accumulation, (ufunc,)),
    )


# Along the last axis, stably if attrs["stable"].
SORT = Operator("sort", ("a",), rules.like_first(), rules.same_shape, ("numpy",), batch=on_stack)
ARGSORT = replace(SORT, name="argsort", dtypes=rules.all_alike(ANY, INT64))

# Each row less its mean, over the root of its variance plus attrs["epsilon"].
STANDARDISE = Operator(
    "standardise", ("a",), rules.like_first(), rules.same_shape, ("vector",), batch=on_stack
)

OPERATORS = [
    _reduction("ReduceSum", np.add, REAL, axes_since=13),
    _reduction("ReduceProd", np.multiply, REAL),
    REDUCE_MEAN := _reduction("ReduceMean", np.add, REAL, mean=True),
    _reduction("ReduceMax", np.maximum, "biuf"),
    _reduction("ReduceMin", np.minimum, "biuf"),
    _extreme("ArgMax", np.maximum),
    _extreme("ArgMin", np.minimum),
    TOP_K := Operator(
        "TopK",
        ("X", "k"),
        lambda inputs, attrs: [rules.check_kind(inputs[0].dtype, REAL), INT64],
        _top,
        ("vector", "numpy"),
        attributes={
            "axis": (rules.integer, -1),
            "largest": (rules.flag, True),
            "sorted": (rules.flag, True),
        },
        became_inputs={"k": 10},
        batch=along_axis,
    ),
    SOFTMAX := Operator(
        "Softmax",
        ("input",),
        rules.like_first(FLOAT),
        _softmax,
        ("vector",),
        attributes={"axis": (rules.integer, -1), "to_last_axis": (rules.flag, False)},
        upgrade=_upgrade_softmax,
        expand=in_float32,
        batch=along_axis,
    ),
]
