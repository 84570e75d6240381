"""The distances that nearest neighbours and Gaussian processes start from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.types import FLOAT32, FLOAT64
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.distances import DISTANCES

# The bodies of the scans that skl2onnx writes, and whether each sums squares.
_BODIES = {("Sub", "ReduceSumSquare"): True, ("Sub", "Abs", "ReduceSum"): False}


def _cdist(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    metric = attrs.pop("metric", b"sqeuclidean")
    if metric not in (b"euclidean", b"sqeuclidean") or len(inputs) != 2 or None in inputs:
        raise GraphError("it takes two matrices, and the metric euclidean or sqeuclidean")
    squares = scope.emit(DISTANCES, *inputs, squares=True)
    return [scope.Sqrt(squares) if metric == b"euclidean" else squares]


def _sums_each_row(node: Node) -> bool:
    axes = node.inputs[1] if len(node.inputs) == 2 else None
    is_constant = axes is not None and axes.data is not None
    return is_constant and not node.attrs["keepdims"] and [*node.input(1).values()] in ([1], [-1])


def _measures_distance(scope: Scope, graph: Any, rows: Edge) -> bool:
    """Whether a body that has one of those lists of operators passes the rows on unchanged, and
    gives the distance from each to the point that it is given."""
    body, given = scope.nested(), [Edge(rows.dtype, (None, None)), Edge(rows.dtype, (None,))]
    results, sources = body.read_body(graph, given), dict[Edge, Edge]()
    chain: list[Node] = []
    for node in body.dag.nodes:
        first = sources.get(node.input(0), node.input(0))
        if node.op.name == "Identity":
            sources[node.outputs[0]] = first
        elif (first is chain[-1].outputs[0]) if chain else ({*node.inputs} == {*given}):
            chain.append(node)
        else:
            return False
    return (
        tuple(node.op.name for node in chain) in _BODIES
        and [sources.get(edge, edge) for edge in results] == [given[0], chain[-1].outputs[0]]
        and _sums_each_row(chain[-1])
    )


def scanned_distances(scope: Scope, inputs: list[Any], attrs: dict[str, Any]) -> list[Edge] | None:
    """The outputs of a Scan that finds the distance from each of a matrix's rows to each point, as
    one node. None for any other Scan."""
    nodes = getattr(attrs.get("body"), "node", ())
    kinds = tuple(node.op_type for node in nodes if node.op_type not in ("Constant", "Identity"))
    if kinds not in _BODIES or len(attrs) != 1 or len(inputs) != 2:
        return None
    rows, points = inputs
    if rows.dtype != points.dtype or rows.dtype not in (FLOAT32, FLOAT64):
        return None
    # With an unknown length, or with 1, the difference might be broadcast.
    lengths = {edge.shape[1] if len(edge.shape or ()) == 2 else None for edge in inputs}
    if len(lengths) > 1 or not isinstance(lengths.pop(), int):
        return None
    if not _measures_distance(scope, attrs["body"], rows):
        return None
    del attrs["body"]
    return [rows, scope.Transpose(scope.emit(DISTANCES, rows, points, squares=_BODIES[kinds]))]


MICROSOFT_EXPANSIONS: dict[str, Expansion] = {"CDist": _cdist}
