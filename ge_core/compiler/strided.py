"""Prepares a graph for inputs that are read where they lie, and not in C order.

Sums and products follow any strides, and so does elementwise work where that is cheap. The other
readers of such an input share one copy in C order, where each would otherwise make its own.
"""

from __future__ import annotations

from collections.abc import Set

from ge_core import tuning
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import NO_ATTRS, Kind
from ge_core.graph.types import Sizes, Strides
from ge_core.graph.view import View, memory_order, merge_axes
from ge_core.ops.conv import CONV
from ge_core.ops.elementwise import CAST
from ge_core.ops.memory import CONTIGUOUS, WINDOW
from ge_core.ops.product import GEMM, MATMUL


def _is_elementwise(node: Node) -> bool:
    return node.op is CAST or node.op.kind in (Kind.ELEMENTWISE, Kind.FUSED)


def _is_view(node: Node) -> bool:
    if node.op is WINDOW:
        return bool(node.attrs["place"].fits_any_layout(node.input(0).sizes))
    return node.op.kind is Kind.VIEW and node.op is not CONTIGUOUS


def _sums_in_place(node: Node) -> bool:
    return node.op in (CONV, GEMM, MATMUL) or node.op.kind in (Kind.REDUCTION, Kind.MEAN)


def _transposing_passes(dag: Dag, inputs: Set[Edge]) -> int:
    """Counts the places where the layout of these inputs, which elementwise results keep, meets C
    order."""
    alike, count = {*inputs}, 0
    for node in (member for group in dag.nodes for member in group.members or [group]):
        shapes = {edge.shape for edge in node.operands if edge in alike}
        if not shapes or _sums_in_place(node):
            continue
        if _is_elementwise(node) or (node.has_fixed_operands and _is_view(node)):
            count += any(edge.shape in shapes and edge not in alike for edge in node.operands)
            alike.update(node.outputs)
        else:
            count += sum(edge in alike and edge not in inputs for edge in node.operands)
    large = (edge for _, edge in dag.outputs if edge in alike and edge.is_fixed)
    return count + sum(edge.nbytes >= tuning.STRIDED_BYTES for edge in large)


def _suits_elementwise_work(dag: Dag, inputs: Set[Edge], layout: View) -> bool:
    order = memory_order(layout)
    (runs,) = merge_axes([layout.transposed(order)], 0, len(order))
    if runs.strides[-1] != layout.dtype.itemsize or runs.shape[-1] < tuning.SHORTEST_RUN:
        return False
    return order == sorted(order) or _transposing_passes(dag, inputs) <= 1


def _readers_of_copies(dag: Dag, elementwise_follows: bool) -> list[Node]:
    """The nodes that need contiguous operands, and the views that lead to those."""
    found: list[Node] = []
    needed: set[Edge] = set()
    for node in reversed(dag.nodes):
        if not node.has_fixed_operands:
            follows = False
        elif _is_view(node):
            follows = needed.isdisjoint(node.outputs)
        else:
            follows = _sums_in_place(node) or (elementwise_follows and _is_elementwise(node))
        if not follows:
            found.append(node)
            needed.update(node.operands)
    return found


def _give_copy(dag: Dag, name: str, candidates: list[Node]) -> None:
    edge = dag.inputs[name]
    if readers := [node for node in candidates if edge in node.inputs]:
        copy = Node(CONTIGUOUS, [edge], NO_ATTRS, f"input {name}")
        copy.outputs = [Edge(edge.dtype, edge.shape)]
        copy.group = min(node.group for node in readers)
        dag.nodes.insert(0, copy)
        for node in (member for group in readers for member in (group, *group.members)):
            node.inputs = [copy.outputs[0] if read is edge else read for read in node.inputs]


def share_contiguous_copies(dag: Dag, strides: Strides) -> None:
    layouts: dict[tuple[Sizes, Sizes], list[str]] = {}
    for (name, edge), own in zip(dag.inputs.items(), strides, strict=True):
        if own is not None:
            layouts.setdefault((edge.sizes, own), []).append(name)
    for (shape, own), names in layouts.items():
        layout = View.allocate(dag.inputs[names[0]].dtype, shape).restrided(shape, own)
        follows = _suits_elementwise_work(dag, {dag.inputs[name] for name in names}, layout)
        candidates = _readers_of_copies(dag, follows)
        for name in names:
            _give_copy(dag, name, candidates)
