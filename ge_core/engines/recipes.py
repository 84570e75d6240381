"""What the built-in engines share: a table with a recipe for each operator, or kind of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from ge_core.engines.base import BuiltInEngine, Mode, RunContext, TaskDef
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind, Operator
from ge_core.graph.types import Sizes
from ge_core.graph.view import View, memory_order


class Recipe(NamedTuple):
    emit: Callable[[Node, Steps], None]
    supports: Callable[[Node], bool] | None = None
    # The outputs' axes in memory, outermost first. None is C order.
    axes: Callable[[Node], Sequence[int] | None] | None = None
    # In place of that: gives the outputs their views.
    size: Callable[[Node], None] | None = None


# An operator's own recipe comes before that of its kind.
Recipes = Mapping[Operator | Kind, Recipe]


class RecipeEngine(BuiltInEngine):
    recipes: ClassVar[Recipes]

    def supports(self, node: Node) -> bool:
        check = self._recipe(node).supports
        return check is None or check(node)

    def calc_op_running_param(self, node: Node) -> None:
        recipe, op = self._recipe(node), node.op
        aliases = op.views(node, node.input(0).view) if op.views and node.may_alias else None
        if aliases is not None:
            for edge, view in zip(node.outputs, aliases, strict=True):
                edge.view = view
            node.output_bytes = [0] * len(aliases)
            return
        if recipe.size is not None:
            recipe.size(node)
        else:
            axes = recipe.axes(node) if recipe.axes else None
            for edge in node.outputs:
                edge.view = View.allocate(edge.dtype, edge.sizes, axes)
        node.output_bytes = [edge.view.storage.nbytes for edge in node.outputs]

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> list[TaskDef]:
        steps = Steps(context, mode)
        # Outputs that are empty, or views of the input, leave nothing to compute.
        if any(node.output_bytes or ()):
            self._recipe(node).emit(node, steps)
        return steps.tasks

    def _recipe(self, node: Node) -> Recipe:
        return self.recipes.get(node.op) or self.recipes[node.op.kind]


def axes_like_inputs(node: Node, shape: Sizes | None = None) -> list[int] | None:
    """Keeps an elementwise result in the layout of its input, so that both are read in order."""
    shape = node.outputs[0].sizes if shape is None else shape
    for edge in filter(None, node.inputs):
        view = edge.view
        if view.shape == shape and all(
            step or size == 1 for size, step in zip(view.shape, view.strides, strict=True)
        ):
            return None if view.is_contiguous else memory_order(view)
    return None
