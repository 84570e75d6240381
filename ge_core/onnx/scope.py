"""The names of one graph, or of one use of a function, while a model is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag
from ge_core.ops.composite import Builder

if TYPE_CHECKING:
    from ge_core.onnx.importer import Importer


class Scope(Builder):
    """A nested one sees the names around it, and captures what it uses."""

    def __init__(
        self,
        importer: Importer,
        opsets: Mapping[str, int],
        dag: Dag | None = None,
        parent: Scope | None = None,
    ) -> None:
        super().__init__(dag or Dag())
        self.importer, self.opsets, self._parent = importer, opsets, parent
        self.captures: dict[Edge, Edge] = {}
        self.edges: dict[str, Edge] = {}
        # Inside a function: the AttributeProtos that its nodes may refer to.
        self.arguments: Mapping[str, Any] = {} if parent is None else parent.arguments
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.declared: dict[str, Any] = {}  # TypeProtos, by name

    def define(self, name: str, edge: Edge) -> None:
        if self.edges.setdefault(name, edge) is not edge:
            raise GraphError(f"the model defines {name!r} twice")

    def find(self, name: str, reader: str) -> Edge:
        if name in self.edges:
            return self.edges[name]
        if self._parent is None:
            raise GraphError(f"{reader} reads {name!r}, which nothing defines")
        return self.capture(
            self.importer.labels.decoded(self._parent, self._parent.find(name, reader))
        )

    def capture(self, outer: Edge) -> Edge:
        """With no shape, since a body is only checked against the shapes on which it may run."""
        if outer.data is not None or type(outer) is ObjectConstant:
            return outer
        return self.captures.setdefault(outer, self.importer.unshaped(outer))

    def nested(self) -> Scope:
        return Scope(self.importer, self.opsets, parent=self)

    def read_body(self, graph: Any, inputs: Sequence[Edge]) -> list[Edge]:
        return self.importer.read_body(self, graph, inputs)


# Adds the nodes that stand for one of the model's: (scope, name, inputs, attrs) -> outputs. It
# takes from `attrs` the attributes that it knows, and any that is left is an error.
Expansion = Callable[[Scope, str, list[Any], dict[str, Any]], Sequence[Edge]]
