"""Distances between rows."""

from __future__ import annotations

import numpy as np

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.costs import cost_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import spans
from ge_core.engines.steps import Steps, scalar
from ge_core.graph.ir import Node
from ge_core.graph.types import Array
from ge_core.graph.view import View
from ge_core.ops.distances import DISTANCES

_PANEL_BYTES = 64  # as in distances.hpp


def _in_panels(steps: Steps, points: View) -> View:
    """Packs the points as [panels, depth, points of a panel], with zeros after the last point."""
    (count, depth), width = points.shape, _PANEL_BYTES // points.dtype.itemsize
    panels = (count + width - 1) // width

    def pack(data: Array) -> Array:
        padded = np.zeros((panels * width, depth), data.dtype)
        padded[:count] = data
        return np.ascontiguousarray(padded.reshape(panels, width, depth).transpose(0, 2, 1))

    if points.storage.data is not None:
        return steps.context.derive(points, "points in panels", pack)
    padded = View.allocate(points.dtype, (panels * width, depth))
    steps.copy((scalar(0, points.dtype), padded), (points, padded.sliced(0, 0, count)))
    return steps.contiguous(padded.flattened(panels, width, depth).transposed([0, 2, 1]))


def _distances(node: Node, steps: Steps) -> None:
    rows, out = steps.contiguous(node.input(0).view), node.outputs[0].view
    panels = _in_panels(steps, node.input(1).view)
    name = "squared_distances" if node.attrs["squares"] else "city_block_distances"
    kernel, count = Kernel(name, tiers.active.address(name, out.dtype)), out.shape[0]
    term_ns = 2 * tuning.MULTIPLY_ADD_NS
    steps.add_concurrent(
        TaskDef(
            kernel,
            [rows.sliced(0, start, length), panels],
            [out.sliced(0, start, length)],
            cost=cost_of(term_ns, length * panels.size),
        )
        for start, length in spans(count, steps.slice_count(cost_of(term_ns, count * panels.size)))
    )


RECIPES: Recipes = {DISTANCES: Recipe(_distances)}
