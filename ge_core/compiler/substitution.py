"""Copies a graph with other values in place of its open sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ge_core.graph.edge import Edge, constant_of_sizes
from ge_core.graph.ir import Dag
from ge_core.graph.sizes import Size, any_open, holds_open_size
from ge_core.ops.control import Control

ValueOf = Callable[[Any], Any]  # it gives anything but a Size back as it is


def _attribute(value: Any, value_of: ValueOf) -> Any:
    if type(value) is Size or not holds_open_size(value):
        return value_of(value)
    if type(value) is slice:
        return slice(*map(value_of, (value.start, value.stop, value.step)))
    items = [_attribute(item, value_of) for item in value]
    return getattr(value, "_make", type(value))(items)


def substituted(source: Dag, value_of: ValueOf) -> Dag:
    """A copy of the graph, bodies included, with `value_of(size)` in place of each open size."""
    copies: dict[Edge, Edge] = {}

    def copy_of(edge: Any) -> Any:
        if edge is None or (edge.items is None and not any_open(edge.shape or ())):
            return edge
        if edge not in copies and edge.items is not None:
            copies[edge] = constant_of_sizes(
                [*map(value_of, edge.values())], edge.sizes, edge.dtype
            )
        elif edge not in copies:
            copies[edge] = Edge(edge.dtype, tuple(map(value_of, edge.shape)))
        return copies[edge]

    dag = Dag()
    dag.failure = source.failure
    dag.inputs = {name: copy_of(edge) for name, edge in source.inputs.items()}
    dag.outputs = [(name, copy_of(edge)) for name, edge in source.outputs]
    for original in source.nodes:
        inputs, after = ([*map(copy_of, edges)] for edges in (original.inputs, original.after))
        dag.nodes.append(node := original.rewired(inputs, after, original.name))
        node.outputs = [*map(copy_of, original.outputs)]
        node.attrs = {name: _attribute(value, value_of) for name, value in node.attrs.items()}
        if isinstance(node, Control):
            node.bodies = [substituted(body, value_of) for body in node.bodies]
    return dag
