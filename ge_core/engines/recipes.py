"""What the built-in engines share: a table with a recipe for each operator, or kind of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from ge_core.engines.base import BuiltInEngine, Mode, RunContext, TaskDef
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind, Operator
from ge_core.graph.sizes import have_one_shape
from ge_core.graph.types import Sizes
from ge_core.graph.view import View, memory_order


class Recipe(NamedTuple):
    emit: Callable[[Node, Steps], None]
    supports: Callable[[Node], bool] | None = None
    # The outputs' axes in memory, outermost first. None is C order.
    axes: Callable[[Node], Sequence[int] | None] | None = None
    # In place of `axes`: a function that gives the outputs their views.
    size: Callable[[Node], None] | None = None


# An operator's own recipe comes before that of its kind.
Recipes = Mapping[Operator | Kind, Recipe]


class RecipeEngine(BuiltInEngine):
    recipes: ClassVar[Recipes]

    def supports(self, node: Node) -> bool:
        check = self._recipe(node.op).supports
        return check is None or check(node)

    def calc_op_running_param(self, node: Node) -> None:
        """Gives each fixed output a view: of the input's memory if it can, and else of new
        memory."""
        op = node.op
        aliases = op.views(node, node.input(0).view) if op.views and node.may_alias else None
        if aliases is not None:
            for edge, view in zip(node.outputs, aliases, strict=True):
                edge.view = view
            node.output_bytes = [0] * len(aliases)
            return
        _, _, find_axes, size = self._recipe(op)
        if size is not None:
            size(node)
        axes = find_axes(node) if find_axes else None
        node.output_bytes = sizes = []
        for edge in node.outputs:
            if not edge.is_fixed:
                continue
            if size is None:
                edge.view = View.allocate(edge.dtype, edge.sizes, axes)
            sizes.append(edge.view.storage.nbytes)

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> list[TaskDef]:
        steps = Steps(context, mode)
        # Outputs that are empty, or views of the input, leave nothing to compute.
        if not node.output_bytes or any(node.output_bytes):
            self._recipe(node.op).emit(node, steps)
        return steps.tasks

    def _recipe(self, op: Operator) -> Recipe:
        return self.recipes.get(op) or self.recipes[op.kind]


def place_update(node: Node, output: int = 0, position: int = 0) -> None:
    """Gives a view to an output that is an updated input. It shares the input's memory if the node
    may overwrite that."""
    edge, view = node.outputs[output], node.input(position).view
    if position in node.overwrites and view.is_whole:
        edge.view = view.flattened(*edge.sizes)
    else:
        edge.view = View.allocate(edge.dtype, edge.sizes)


def axes_like_inputs(node: Node, shape: Sizes | None = None) -> list[int] | None:
    """Keeps an elementwise result in the layout of its input, so that both are read in order."""
    shape = node.outputs[0].sizes if shape is None else shape
    for edge in node.inputs if len(shape) > 1 else ():
        if edge is not None and have_one_shape(edge.shape, shape):
            view = edge.view
            if 0 not in view.strides or all(map(_is_not_repeated, shape, view.strides)):
                return None if view.is_contiguous else memory_order(view)
    return None


def _is_not_repeated(size: int, stride: int) -> bool:
    return stride != 0 or size == 1
