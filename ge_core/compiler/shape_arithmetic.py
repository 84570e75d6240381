"""Folds the nodes that compute with open sizes, as exporters write them after Shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.graph.edge import Edge, constant_of_sizes, object_array
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import any_open, greatest, holds_open_size, least
from ge_core.graph.types import INT64, Array
from ge_core.graph.view import View
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.elementwise import CAST, DIV
from ge_core.ops.indexing import GATHER
from ge_core.ops.layout import CONCAT
from ge_core.ops.reduce import reduced_axes

_MOST_ITEMS = tuning.SMALL_CONSTANT_BYTES // INT64.itemsize
_WIDEST = 1 << 62  # a guard on this bound, unlike one on int64's own, doesn't overflow


def _truncated_quotient(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


# Comparisons record guards, and so give constants.
_OF_ITEMS: dict[Any, Callable[..., Any]] = {
    np.add: lambda a, b: a + b,
    np.subtract: lambda a, b: a - b,
    np.multiply: lambda a, b: a * b,
    np.floor_divide: lambda a, b: a // b,
    np.remainder: lambda a, b: a % b,
    np.fmod: lambda a, b: a - _truncated_quotient(a, b) * b,
    np.negative: lambda a: -a,
    np.absolute: abs,
    np.maximum: greatest,
    np.minimum: least,
    np.equal: lambda a, b: a == b,
    np.not_equal: lambda a, b: a != b,
    np.less: lambda a, b: a < b,
    np.less_equal: lambda a, b: a <= b,
    np.greater: lambda a, b: a > b,
    np.greater_equal: lambda a, b: a >= b,
    _ufuncs.where: lambda condition, a, b: a if condition else b,
}


def _items(edge: Edge) -> Array:
    return edge.items if edge.data is None else edge.data.astype(object)  # type: ignore[return-value]


def _elementwise(node: Node, operands: list[Array]) -> Array | None:
    function = _truncated_quotient if node.op is DIV else _OF_ITEMS.get(node.op.ufunc)
    if function is None or node.op.ufunc is None:
        return None
    rows = zip(*(items.flat for items in np.broadcast_arrays(*operands)), strict=True)
    if node.op.ufunc.nin == 2:  # Max, Min and Sum take any number
        return object_array([reduce(function, row) for row in rows])
    return object_array([function(*row) for row in rows])


def _reduced(node: Node, items: Array) -> Array | None:
    function = _OF_ITEMS.get(node.op.ufunc)
    if function is None or len(reduced_axes(node.inputs, node.attrs)) != items.ndim:
        return None
    return object_array([reduce(function, items.flat)])


def _moved(node: Node, items: Array) -> list[Array]:
    """Applies an operator that gives views to the items, by running it on their positions."""
    assert node.op.views is not None
    positions = np.arange(items.size, dtype=INT64).reshape(items.shape)
    views = node.op.views(node, View.of_constant(positions))
    return [items.ravel()[view.over(positions).ravel()] for view in views or ()]


def _results(node: Node) -> Sequence[Array | None]:
    op, operands = node.op, [*map(_items, node.operands)]
    if op is CAST:
        return [operands[0]]
    if op is CONCAT:
        return [np.concatenate(operands, node.attrs["axis"])]
    if op is GATHER and (indices := node.input(1).data) is not None:
        taken = operands[0].take(indices.ravel(), node.attrs["axis"])
        return [taken]
    if op.kind is Kind.VIEW:
        bounds = [edge.values() for edge in node.operands[1:]]
        if holds_open_size([*bounds, *node.attrs.values()]):
            return [None]  # each call takes other items
        return _moved(node, operands[0]) or [None]
    if op.kind is Kind.REDUCTION:
        return [_reduced(node, operands[0])]
    return [_elementwise(node, operands) if op.kind is Kind.ELEMENTWISE else None]


def _is_short_integers(edge: Edge) -> bool:
    is_short = edge.is_fixed and not any_open(edge.sizes) and math.prod(edge.sizes) <= _MOST_ITEMS
    return is_short and edge.dtype.kind in "bi"


def fold_sizes(node: Node) -> list[Edge] | None:
    """The outputs of a node whose inputs are constants and open sizes, or None if it must run."""
    if not all(map(_is_short_integers, (*node.operands, *node.outputs))):
        return None
    try:
        results = _results(node)
    except (IndexError, ZeroDivisionError):
        return None  # the kernel deals with it
    edges = []
    for edge, items in zip(node.outputs, results, strict=False):
        if items is None:
            return None
        if edge.dtype.kind == "b":
            items = object_array([*map(bool, items.flat)])
        else:
            limits = np.iinfo(edge.dtype)
            low, high = max(limits.min, -_WIDEST), min(limits.max, _WIDEST)
            if not all(low <= x <= high or limits.min <= x <= limits.max for x in items.flat):
                return None  # it wraps
        edges.append(constant_of_sizes([*items.flat], edge.sizes, edge.dtype))
    return edges
