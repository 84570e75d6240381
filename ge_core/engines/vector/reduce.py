"""Kernels over rows: Softmax, and the core of the normalisations."""

from __future__ import annotations

import math
import struct

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.costs import cost_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.ops.reduce import SOFTMAX, STANDARDISE, softmax_axes


def _rows_innermost(node: Node) -> list[int]:
    rank = len(node.outputs[0].sizes)
    along = softmax_axes(node.attrs, rank)
    return [axis for axis in range(rank) if axis not in along] + along


def _softmax(node: Node, steps: Steps) -> None:
    source, out = node.input(0).view, node.outputs[0].view
    length = math.prod(out.shape[axis] for axis in softmax_axes(node.attrs, len(out.shape)))
    source = steps.contiguous(source.transposed(_rows_innermost(node)))
    source, out = (view.flattened(out.size // length, length) for view in (source, out))
    kernel = Kernel("softmax", tiers.active.address("softmax", out.dtype))
    steps.add_sliced(
        TaskDef(kernel, [source], [out], cost=cost_of(4 * tuning.ELEMENT_NS, out.size)), [0]
    )


def _standardise(node: Node, steps: Steps) -> None:
    views = steps.contiguous(node.input(0).view), node.outputs[0].view
    source, out = (view.flattened(view.size // view.shape[-1], view.shape[-1]) for view in views)
    kernel = Kernel("standardise", tiers.active.address("standardise", out.dtype))
    params, cost = struct.pack("d", node.attrs["epsilon"]), cost_of(2 * tuning.ELEMENT_NS, out.size)
    steps.add_sliced(TaskDef(kernel, [source], [out], params, (), cost, in_place=True), [0])


RECIPES: Recipes = {
    SOFTMAX: Recipe(_softmax, tiers.has_simd_dtype, _rows_innermost),
    STANDARDISE: Recipe(_standardise),
}
