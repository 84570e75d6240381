"""What batching rules are written with, and the rules that several families share.

A rule is `function(batch, node)`. The node works on one row, has fixed shapes, can't fail, and
reads at least one value that varies by row. The rule adds nodes that do its work for all rows, and
gives their results, each either stacked or folded. If it gives None, the node runs in a loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.operator import Operation
from ge_core.ops.composite import Builder


class Batch(Builder):
    """Knows, for each edge of a row's graph, the edge that holds it for all `size` rows.

    That is *shared* if all rows have the same value, *stacked* if it has a new first axis, and
    *folded* if that axis is merged with the row's own first, as a convolution needs it.
    """

    def __init__(self, dag: Dag, size: int) -> None:
        super().__init__(dag)
        self.size = size
        self._shared: dict[Edge | None, Edge] = {}
        self._varying: dict[Edge | None, Edge] = {}

    def note(self, edge: Edge, holder: Edge, varies: bool = True) -> None:
        (self._varying if varies else self._shared)[edge] = holder

    def varies(self, *edges: Edge | None) -> bool:
        return not self._varying.keys().isdisjoint(edges)

    def is_folded(self, edge: Edge) -> bool:
        return len(self._varying[edge].dims) == len(edge.dims)

    def shared(self, edge: Edge | None) -> Any:
        return self._shared.get(edge, edge)

    def stacked(self, edge: Edge) -> Any:
        if not self.varies(edge):
            return self.Expand(self.shared(edge), (self.size, *edge.sizes))
        holder = self._varying[edge]
        return self.reshape(holder, self.size, *edge.sizes) if self.is_folded(edge) else holder

    def folded(self, edge: Edge) -> Any:
        if self.varies(edge) and self.is_folded(edge):
            return self._varying[edge]
        return self.reshape(self.stacked(edge), self.size * edge.sizes[0], *edge.sizes[1:])

    def aligned(self, edge: Edge | None, rank: int) -> Any:
        """In a form that broadcasts against a stack of rows of this rank."""
        if edge is None or not self.varies(edge):
            return self.shared(edge)
        missing = rank - len(edge.dims)
        stacked = self.stacked(edge)
        return self.Unsqueeze(stacked, range(1, 1 + missing)) if missing > 0 else stacked

    def again(self, node: Operation, *inputs: Edge | None, **changes: Any) -> Any:
        """Adds the node's operator on other inputs. Those left out are its own, and shared."""
        rest = map(self.shared, node.inputs[len(inputs) :])
        return self.emit(node.op, *inputs, *rest, **{**node.attrs, **changes})


def moved(axes: Sequence[int]) -> list[int]:
    """Where a row's axes lie in a stack."""
    return [axis + 1 if axis >= 0 else axis for axis in axes]


def on_stack(b: Batch, node: Operation, **changes: Any) -> Any:
    """For an operator that leaves the leading axes of its first input alone."""
    if b.varies(*node.inputs[1:]):
        return None
    return b.again(node, b.stacked(node.input(0)), **changes)


def along_axis(b: Batch, node: Operation) -> Any:
    """For an operator that works along attrs["axis"] of its first input."""
    return on_stack(b, node, axis=moved([node.attrs["axis"]])[0])


def on_fold(b: Batch, node: Operation) -> Any:
    """For an operator whose first input and result already start with a batch axis."""
    return None if b.varies(*node.inputs[1:]) else b.again(node, b.folded(node.input(0)))


def by_element(b: Batch, node: Operation) -> Any:
    """Folded operands stay so where they can, or a convolution couldn't absorb what follows it."""
    rank = len(node.outputs[0].dims)

    def suits_fold(edge: Edge) -> bool:
        if b.varies(edge):
            is_whole = len(edge.dims) == rank and edge.dims[:1] == node.outputs[0].dims[:1]
            return b.is_folded(edge) and is_whole
        return len(edge.dims) < rank or edge.dims[0] == 1

    if rank and all(map(suits_fold, node.operands)):
        return b.again(node, *(b.folded(x) if b.varies(x) else b.shared(x) for x in node.operands))
    return b.again(node, *(b.aligned(edge, rank) for edge in node.inputs))
