"""Ends the body of a branch or loop."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag
from ge_core.tracing.recorder import Recorder


def take_in_windows(graph: Recorder, body: Dag, carried: Container[Any] = ()) -> None:
    """Has the body make its own views of the arrays outside it, other than those that it carries.
    A node that is given both an array and a view of it must copy the array to write to it."""
    made: dict[Any, Any] = {edge: edge for node in body.nodes for edge in node.outputs}
    views = []
    for node in body.nodes if graph._windows else ():
        for edge in node.inputs:
            buffer, maker = graph._windows.get(edge, (None, None))  # type: ignore[arg-type]
            if (
                maker
                and edge not in made
                and buffer not in carried
                and buffer.holds(maker.input(0))
            ):
                views.append(view := maker.rewired(maker.inputs, (), maker.name))
                view.outputs = [Edge(x.dtype, x.shape) for x in maker.outputs]
                made[edge], graph._windows[view.outputs[0]] = view.outputs[0], (buffer, view)
        if views and not node.is_shared:
            node.inputs = [*map(made.get, node.inputs, node.inputs)]
    body.nodes[:0] = views


def close(graph: Recorder, body: Dag, outputs: Sequence[Edge]) -> dict[Edge, Edge]:
    """Gives it its outputs, and returns the edges from outside that it uses."""
    body.outputs = [("", edge) for edge in outputs]
    own = {*body.inputs.values(), *(edge for node in body.nodes for edge in node.outputs)}
    graph._expired |= own
    used = [*(edge for node in body.nodes for edge in (*node.inputs, *node.after)), *outputs]
    return {
        edge: edge
        for edge in used
        if edge is not None
        and edge not in own
        and not edge.is_constant
        and type(edge) is not ObjectConstant
    }
