"""The names of one graph, or of one use of a function, while a model is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag, Node
from ge_core.graph.types import OBJECT
from ge_core.onnx.labels import Labels
from ge_core.onnx.messages import GraphProto, TypeProto
from ge_core.onnx.protos import initializer_names, tensor_type
from ge_core.ops.composite import Builder


class ModelState:
    """What all the scopes of one model share. `read_graph` adds a graph's nodes to a scope."""

    def __init__(self, read_graph: Callable[[Scope, GraphProto], list[Edge]]) -> None:
        self.read_graph, self.labels = read_graph, Labels()
        # For narrow.py: each narrow edge's float32 twin, and the nodes that make narrow edges.
        self.wide: dict[tuple[Dag, Edge | None], Edge] = {}
        self.narrowings = set[Node]()
        self._types: dict[Edge, TypeProto] = {}  # of objects, where that is known

    def type_of(self, edge: Edge | None) -> TypeProto:
        if edge is None or edge.dtype.hasobject:
            return self._types.get(edge, TypeProto()) if edge else TypeProto()
        return tensor_type(edge.dtype, edge.shape)

    def note_type(self, edge: Edge, kind: TypeProto) -> Edge:
        if edge.dtype.hasobject:
            self._types[edge] = kind
        return edge

    def unshaped(self, edge: Edge) -> Edge:
        """A new edge of the same type, but of any shape."""
        if edge.dtype.hasobject:
            return self.note_type(Edge(OBJECT, ()), self.type_of(edge))
        return Edge(edge.dtype, None)


class Scope(Builder):
    """Maps names to edges. A body's scope sees the names around it, and captures those it uses."""

    def __init__(self, model: ModelState, opsets: Mapping[str, int], dag: Dag | None = None):
        super().__init__(dag or Dag())
        self.model, self.labels, self.opsets = model, model.labels, opsets
        self._parent: Scope | None = None
        self.captures: dict[Edge, Edge] = {}  # an edge outside the body -> its edge inside
        self.edges: dict[str, Edge] = {}
        # Inside a function: the AttributeProtos that its nodes may refer to.
        self.arguments: Mapping[str, Any] = {}
        self.depth = 0
        self.declared: dict[str, Any] = {}  # TypeProtos, by name

    def define(self, name: str, edge: Edge) -> None:
        if self.edges.setdefault(name, edge) is not edge:
            raise GraphError(f"the model defines {name!r} twice")

    def find(self, name: str, reader: str) -> Edge:
        if name in self.edges:
            return self.edges[name]
        if self._parent is None:
            raise GraphError(f"{reader} reads {name!r}, which nothing defines")
        return self.capture(self.labels.decoded(self._parent, self._parent.find(name, reader)))

    def capture(self, outer: Edge) -> Edge:
        """The body's edge for an outer one. Its shape is left open until the body is planned."""
        if outer.data is not None or type(outer) is ObjectConstant:
            return outer
        return self.captures.setdefault(outer, self.model.unshaped(outer))

    def take_back(self, count: int) -> None:
        """Removes all but the first `count` nodes."""
        if made := {edge for node in self.dag.nodes[count:] for edge in node.outputs}:
            self.model.wide = {key: x for key, x in self.model.wide.items() if x not in made}
        del self.dag.nodes[count:]

    def nested(self) -> Scope:
        """The scope of a branch or loop body, with a Dag of its own."""
        body = Scope(self.model, self.opsets)
        body._parent, body.arguments, body.depth = self, self.arguments, self.depth + 1
        return body

    def read_body(self, graph: Any, inputs: Sequence[Edge]) -> list[Edge]:
        """Adds the nodes of a graph attribute, on these inputs, and returns its outputs."""
        names = [info.name for info in graph.input] if isinstance(graph, GraphProto) else None
        if names is not None and len(names) > len(inputs):  # initializers may be listed too
            initialised = initializer_names(graph)
            names = [name for name in names if name not in initialised]
        if names is None or len(names) != len(inputs):
            raise GraphError(f"it needs a graph with {len(inputs)} inputs")
        for name, edge in zip(names, inputs, strict=True):
            self.define(name, edge)
        return self.model.read_graph(self, graph)


# Turns one ONNX node into several of ours: (scope, name, inputs, attrs) -> outputs. It pops the
# attributes that it knows from `attrs`, and any that is left is an error.
Expansion = Callable[[Scope, str, list[Any], dict[str, Any]], Sequence[Edge]]
