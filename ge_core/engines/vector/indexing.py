"""Gathers and scatters."""

from __future__ import annotations

import math

from ge_core import tuning
from ge_core._chain import MAX_RANK
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.costs import cost_of
from ge_core.engines.numpy.loops import binary_loop
from ge_core.engines.recipes import Recipe, Recipes, place_update
from ge_core.engines.steps import Steps
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.sizes import highest, lowest
from ge_core.graph.types import BOOL, INT64
from ge_core.graph.view import View, merge_axes
from ge_core.kernels import _movement
from ge_core.ops.indexing import EXTRACT_FEATURES, GATHER, LOOK_UP, NONZERO, POSITIONS, TAKE
from ge_core.ops.memory import PUT

_GATHER = Kernel("gather", _movement.KERNELS["gather"], can_fail=True)
_SCATTER = Kernel("scatter", _movement.KERNELS["scatter"], can_fail=True)
_NONZERO = Kernel("nonzero", _movement.KERNELS["nonzero"], can_fail=True)
_LOOK_UP = Kernel("look_up", _movement.KERNELS["look_up"])


def _around(view: View, axis: int) -> tuple[View, int]:
    """Merges the axes on each side of `axis`, leaving at least one on each. Returns the view and
    the new position of `axis`."""
    shape, rank = view.shape, len(view.shape)
    if view.is_contiguous:
        return view.flattened(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])), 1
    (inner,) = merge_axes([view], axis + 1, rank)
    (both,) = merge_axes([inner], 0, axis)
    return both, axis + len(both.shape) - len(inner.shape)


def _as_slice(data: View, axis: int, indices: Edge) -> View | None:
    """The slice that the indices pick, if they are constant, in range and consecutive, and else
    None."""
    if indices.data is None or not 0 < indices.data.size <= tuning.LONGEST_INDEX_RUN:
        return None
    first, *rest = indices.data.ravel().tolist()
    end = first + 1 + len(rest)
    is_run = first >= 0 and end <= lowest(data.shape[axis]) and rest == [*range(first + 1, end)]
    return data.sliced(axis, first, end - first) if is_run else None


def _take(node: Node, steps: Steps, axis: int, allow_negative: bool) -> None:
    data, indices, out = node.input(0).view, node.input(1).view, node.outputs[0].view
    if (picked := _as_slice(data, axis % len(data.shape), node.input(1))) is not None:
        steps.copy((picked, out.flattened(*picked.shape)))
        return
    if lowest(out.size) >= highest(data.size) or len(data.shape) + 2 > MAX_RANK:
        data = steps.contiguous(data)  # which costs less than the result, and has faster rows
    data, axis = _around(data, axis % len(data.shape))
    params, cost = 2 * axis + allow_negative, cost_of(tuning.ELEMENT_NS, out.size)
    steps.add(TaskDef(_GATHER, [data, steps.contiguous(indices)], [out], params, (), cost))


def _gather(node: Node, steps: Steps) -> None:
    _take(node, steps, node.attrs["axis"], allow_negative=True)


def _put(node: Node, steps: Steps) -> None:
    out, operands = (
        node.outputs[0].view,
        [steps.contiguous(edge.view) for edge in node.operands[1:]],
    )
    if node.input(0).view.storage is not out.storage:
        steps.copy((node.input(0).view, out))
    rows = node.attrs["place"].within(out) if "place" in node.attrs else out
    rows, _ = _around(rows, 0)
    rows = rows.restrided(rows.shape[1:], rows.strides[1:])
    ufunc = node.attrs.get("combine")
    params = ufunc and binary_loop(ufunc, out.dtype).params
    steps.add(
        TaskDef(
            _SCATTER, operands, [rows], params, (), cost_of(tuning.ELEMENT_NS, operands[1].size)
        )
    )


def _look_up(node: Node, steps: Steps) -> None:
    table, out = node.input(0).view, node.outputs[0].view
    indices = steps.contiguous(steps.converted(node.input(1).view, INT64))
    steps.add(TaskDef(_LOOK_UP, [table, indices], [out], cost=cost_of(tuning.ELEMENT_NS, out.size)))


def _nonzero(node: Node, steps: Steps) -> None:
    mask = steps.contiguous(steps.converted(node.input(0).view, BOOL))
    cost = cost_of(4 * tuning.ELEMENT_NS, mask.size)
    steps.add(TaskDef(_NONZERO, [mask], node.outputs, int(node.op is NONZERO), (), cost))


RECIPES: Recipes = {
    NONZERO: Recipe(_nonzero),
    POSITIONS: Recipe(_nonzero),
    LOOK_UP: Recipe(_look_up),
    PUT: Recipe(_put, size=place_update),
    GATHER: Recipe(_gather),
    TAKE: Recipe(_gather),
    EXTRACT_FEATURES: Recipe(lambda node, steps: _take(node, steps, -1, False)),
}
