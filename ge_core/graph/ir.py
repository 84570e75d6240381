"""Edges, nodes, and the graph that holds them in an order in which they can run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, NotKnownYet, Operator
from ge_core.graph.types import Array, DType, Shape, Sizes, check_limits, describe
from ge_core.graph.view import View


class Edge:
    """A value: a graph input, a constant (`data`), or one output of a node."""

    __slots__ = ("data", "dtype", "shape", "view")

    view: View  # a constant's from the start; the others get theirs when they are lowered

    def __init__(self, dtype: DType, shape: Shape | None, data: Array | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.data = data

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise NotKnownYet
        return self.shape

    @property
    def sizes(self) -> Sizes:
        """The shape, in a graph that has been specialised to its inputs."""
        return self.shape  # type: ignore[return-value]

    def integers(self) -> list[int]:
        """The elements of a constant that a shape depends on."""
        if self.dtype.kind not in "iu":
            raise GraphError(f"shapes, axes and bounds must be integers, not {self.dtype}")
        if self.data is None:
            raise NotKnownYet
        return list(self.data.ravel().tolist())


class Node:
    """One use of an operator."""

    __slots__ = (
        "attrs", "inputs", "may_alias", "name", "op", "output_bytes", "outputs", "workspace_bytes",
    )  # fmt: skip

    def __init__(
        self, op: Operator, inputs: Sequence[Any], attrs: Attrs, outputs: Sequence[Edge], name: str
    ) -> None:
        self.op = op
        self.inputs = inputs  # Edges; None for an absent optional one
        self.attrs = attrs
        self.outputs = outputs
        self.name = name
        self.may_alias = True  # whether its outputs may be views of its input
        # Recorded by the node's engine.
        self.output_bytes: Sequence[int] | None = None
        self.workspace_bytes = 0

    def __repr__(self) -> str:
        return f"node {self.name!r} ({self.op.name})"


class Dag:
    """Nodes only ever refer to earlier ones, so there is no cycle and nothing needs sorting."""

    def __init__(self) -> None:
        self.inputs: dict[str, Edge] = {}
        self.nodes: list[Node] = []
        self.outputs: list[tuple[str, Edge]] = []

    def new_edge(self, dtype: DType, shape: Shape | None, data: Array | None = None) -> Edge:
        return Edge(dtype, shape, data)

    def constant(self, data: Array) -> Edge:
        """`data` is contiguous, and nobody writes it again."""
        edge = self.new_edge(data.dtype, data.shape, data)
        edge.view = View.of_constant(data)
        return edge

    def add(
        self, op: Operator, inputs: Sequence[Edge | None], attrs: Attrs, name: str | None = None
    ) -> Node:
        node = Node(op, inputs, attrs, (), name or f"{op.name}#{len(self.nodes)}")
        try:
            dtypes = op.dtypes(inputs, attrs)
        except GraphError as error:
            raise rejection(node, error) from None
        node.outputs = list(map(self.new_edge, dtypes, output_shapes(node, dtypes)))
        self.nodes.append(node)
        return node


def output_shapes(node: Node, dtypes: Sequence[DType]) -> Sequence[Shape | None]:
    try:
        shapes = node.op.shapes(node.inputs, node.attrs)
        for dtype, shape in zip(dtypes, shapes, strict=True):
            check_limits(dtype, shape)
    except NotKnownYet:
        return [None] * len(dtypes)
    except GraphError as error:
        raise rejection(node, error) from None
    return shapes


def rejection(node: Node, reason: object) -> GraphError:
    operands = ", ".join(describe(e.dtype, e.shape) for e in node.inputs if e is not None)
    return GraphError(f"{node} on ({operands}): {reason}")
