"""Random numbers."""

from __future__ import annotations

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.kernels import _random
from ge_core.ops.random import DRAW

_DRAW = Kernel("draw", _random.KERNELS["draw"])


def _draw(node: Node, steps: Steps) -> None:
    """Adds a single task, since a stream of random numbers has one order. The plan keeps the node,
    and so the stream, alive."""
    out = node.outputs[0].view
    params = params_of(b"", [node.attrs["stream"].address, node.attrs["is_normal"]])
    steps.add(TaskDef(_DRAW, [], [out], params, cost=cost_of(tuning.DRAW_NS, out.size)))


RECIPES: Recipes = {DRAW: Recipe(_draw)}
