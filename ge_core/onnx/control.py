"""If, Loop and Scan."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64
from ge_core.onnx.ml.neighbours import scanned_distances
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.control import NO_LIMIT, loop_node, switch_node
from ge_core.ops.layout import MOVE_AXIS


def _if(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    if len(inputs) != 1 or inputs[0] is None or inputs[0].dtype.kind != "b":
        raise GraphError("it takes one bool")
    branches = []
    for key in ("then_branch", "else_branch"):
        body = scope.nested()
        body.dag.outputs = [("", edge) for edge in body.read_body(attrs.pop(key, None), [])]
        branches.append((body.dag, body.captures))
    return scope.dag.add(switch_node(inputs[0], branches, name)).outputs


def add_loop(
    scope: Scope,
    name: str,
    carried: Sequence[Edge],
    sequences: Sequence[Edge],
    read: Callable[[Scope, Edge, list[Edge]], Sequence[Edge]],
    bounds: Sequence[Edge | None] = (None, None),
    reverse: bool = False,
) -> Sequence[Edge]:
    """Adds a loop node. `read(body, position, carried values and rows)` adds the body's nodes,
    and returns its condition, the new carried values, and the values to stack."""
    if None in carried or None in sequences:
        raise GraphError("one of its inputs is missing")
    if any(edge.dtype.hasobject for edge in (*sequences, *filter(None, bounds))):
        raise GraphError("its trip count, its condition and what it scans must be tensors")
    body, position = scope.nested(), Edge(INT64, ())
    inside = [*map(scope.model.unshaped, (*carried, *sequences))]
    body.dag.inputs = {str(i): edge for i, edge in enumerate([position, *inside])}
    body.dag.outputs = [("", edge) for edge in read(body, position, inside)]
    if any(edge.dtype.hasobject for _, edge in body.dag.outputs[1 + len(carried) :]):
        raise GraphError("what it stacks must be tensors of numbers")
    limit, condition = bounds[0] or scope.constant(NO_LIMIT), bounds[1] or scope.constant(True)
    node = loop_node(limit, condition, carried, sequences, body.dag, body.captures, name, reverse)
    return scope.dag.add(node).outputs


def _loop(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    limit, condition, *carried = inputs + [None] * (2 - len(inputs))

    def read(body: Scope, position: Edge, values: list[Edge]) -> Sequence[Edge]:
        graph = attrs.pop("body", None)
        counters = [position, body.constant(True)]  # a trip only starts on a true condition
        for i, info in enumerate(getattr(graph, "input", [])[:2]):
            if len(info.type.tensor_type.shape.dim) == 1:  # some exporters declare vectors
                counters[i] = body.reshape(counters[i], 1)
        # The spec ignores the body's condition if the node has none. But exporters write
        # `for ... break` that way, and onnxruntime stops.
        return body.read_body(graph, [*counters, *values])

    return add_loop(scope, name, carried, [], read, (limit, condition))


def _scan(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    """Expands Scan into a loop, with the moves and flips that its axes and directions ask for."""
    count = attrs.pop("num_scan_inputs", 0)
    if scope.opsets[""] < 9 or not 0 < count <= len(inputs) or None in inputs:
        raise GraphError("it needs opset 9 or later, and num_scan_inputs of its inputs")
    if count == 1 and (distances := scanned_distances(scope, inputs, attrs)):
        return distances

    def arranged(side: str, edges: Sequence[Edge]) -> list[Edge]:
        axes, directions = (
            attrs.pop(f"scan_{side}_{x}", None) or [0] * len(edges) for x in ("axes", "directions")
        )
        results = []
        for edge, axis, is_backward in zip(edges, axes, directions, strict=True):
            if axis and side == "input":
                edge = move(edge, axis, back=False)
            if is_backward:
                edge = scope.flipped(edge, 0)
            results.append(move(edge, axis, back=True) if axis and side == "output" else edge)
        return results

    def move(edge: Edge, axis: int, back: bool) -> Any:
        return scope.emit(MOVE_AXIS, edge, axis=operator.index(axis), back=back)

    def read(body: Scope, position: Edge, values: list[Edge]) -> Sequence[Edge]:
        return [body.constant(True), *body.read_body(attrs.pop("body", None), values)]

    carried = inputs[:-count]
    outputs = add_loop(scope, name, carried, arranged("input", inputs[-count:]), read)
    return [*outputs[: len(carried)], *arranged("output", outputs[len(carried) :])]


EXPANSIONS: dict[str, Expansion] = {"If": _if, "Loop": _loop, "Scan": _scan}
