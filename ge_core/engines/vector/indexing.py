"""Gathers and scatters."""

from __future__ import annotations

import math

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.costs import cost_of
from ge_core.engines.numpy.loops import binary_loop
from ge_core.engines.recipes import Recipe, Recipes, place_update
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.graph.types import BOOL, INT64
from ge_core.kernels import _movement
from ge_core.ops.indexing import EXTRACT_FEATURES, GATHER, LOOK_UP, NONZERO, POSITIONS, TAKE
from ge_core.ops.memory import PUT

_GATHER = Kernel("gather", _movement.KERNELS["gather"], can_fail=True)
_SCATTER = Kernel("scatter", _movement.KERNELS["scatter"], can_fail=True)
_NONZERO = Kernel("nonzero", _movement.KERNELS["nonzero"], can_fail=True)
_LOOK_UP = Kernel("look_up", _movement.KERNELS["look_up"])


def _take(node: Node, steps: Steps, axis: int, allow_negative: bool) -> None:
    data, indices = (steps.contiguous(edge.view) for edge in node.operands)
    out, shape = node.outputs[0].view, data.shape
    axis %= len(shape)
    data = data.flattened(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    cost = cost_of(tuning.ELEMENT_NS, out.size)
    steps.add(TaskDef(_GATHER, [data, indices], [out], int(allow_negative), (), cost))


def _gather(node: Node, steps: Steps) -> None:
    _take(node, steps, node.attrs["axis"], allow_negative=True)


def _put(node: Node, steps: Steps) -> None:
    out, operands = (
        node.outputs[0].view,
        [steps.contiguous(edge.view) for edge in node.operands[1:]],
    )
    if node.input(0).view.storage is not out.storage:
        steps.copy((node.input(0).view, out))
    rows = out.flattened(out.shape[0], math.prod(out.shape[1:]))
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
