"""Prepares a graph for inputs that are read where they lie, and not in C order.

Most kernels follow any strides. Each of the others would make its own contiguous copy of the whole
input, however little of it they read, so they are given one copy to share.
"""

from __future__ import annotations

from collections.abc import Iterable

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Kind
from ge_core.ops.conv import CONV
from ge_core.ops.elementwise import CAST
from ge_core.ops.fused import FUSED
from ge_core.ops.memory import CONTIGUOUS, WINDOW
from ge_core.ops.product import GEMM, MATMUL

_FOLLOW_STRIDES = CAST, CONV, FUSED, GEMM, MATMUL


def _readers_of_copies(dag: Dag) -> set[Node]:
    """The nodes that need contiguous operands, and the views that lead to those."""
    found: set[Node] = set()
    needed: set[Edge] = set()
    for node in reversed(dag.nodes):
        op = node.op
        if op is CONTIGUOUS or not node.has_fixed_operands:
            follows = False
        elif op is WINDOW:
            fits = node.attrs["place"].fits_any_layout(node.input(0).sizes)
            follows = fits and needed.isdisjoint(node.outputs)
        elif op.kind is Kind.VIEW:
            follows = needed.isdisjoint(node.outputs)
        else:
            follows = op in _FOLLOW_STRIDES or op.kind in (
                Kind.ELEMENTWISE,
                Kind.REDUCTION,
                Kind.MEAN,
            )
        if not follows:
            found.add(node)
            needed.update(node.operands)
    return found


def share_contiguous_copies(dag: Dag, strided_names: Iterable[str]) -> None:
    candidates = _readers_of_copies(dag)
    for name in strided_names:
        edge = dag.inputs[name]
        if readers := [node for node in candidates if edge in node.inputs]:
            copy = Node(CONTIGUOUS, [edge], {}, f"input {name}")
            copy.outputs = [Edge(edge.dtype, edge.shape)]
            copy.group = min(node.group for node in readers)
            dag.nodes.insert(0, copy)
            for node in readers:
                node.inputs = [copy.outputs[0] if read is edge else read for read in node.inputs]
