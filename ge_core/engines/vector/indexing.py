"""Gathers and scatters."""

from __future__ import annotations

import math

from ge_core import _movement, tuning
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.recipes import Recipe
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node

_GATHER = Kernel("gather", _movement.KERNELS["gather"], can_fail=True)
_SCATTER = Kernel("scatter", _movement.KERNELS["scatter"], can_fail=True)


def _take(node: Node, steps: Steps, axis: int, allow_negative: bool) -> None:
    data, indices = (steps.contiguous(edge.view) for edge in node.inputs)
    out, shape = node.outputs[0].view, data.shape
    axis %= len(shape)
    data = data.flattened(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    cost = tuning.ELEMENT_NS * out.size
    steps.add(TaskDef(_GATHER, [data, indices], [out], int(allow_negative), (), cost))


def _put(node: Node, steps: Steps) -> None:
    out, operands = node.outputs[0].view, [steps.contiguous(edge.view) for edge in node.inputs[1:]]
    steps.copy((node.inputs[0].view, out))
    rows = out.flattened(out.shape[0], math.prod(out.shape[1:]))
    steps.add(TaskDef(_SCATTER, operands, [rows], cost=tuning.ELEMENT_NS * operands[1].size))


RECIPES = {
    "put": Recipe(_put),
    "Gather": Recipe(lambda node, steps: _take(node, steps, node.attrs["axis"], True)),
    "ArrayFeatureExtractor": Recipe(lambda node, steps: _take(node, steps, -1, False)),
}
