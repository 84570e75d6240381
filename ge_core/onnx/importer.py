"""Reads an ONNX model into the IR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from ge_core.errors import GraphError
from ge_core.graph.ir import Dag, Edge
from ge_core.graph.types import Shape, check_limits, frozen_array
from ge_core.onnx import control, recurrent
from ge_core.onnx.protos import parse, read_array, read_attribute, read_shape
from ge_core.ops import registry
from ge_core.ops.rules import element_type

if TYPE_CHECKING:
    from ge_core.onnx.load import Model

_ML_OPERATORS = {"ArrayFeatureExtractor"}
# Operators that become several nodes, or nested graphs.
EXPANSIONS = control.EXPANSIONS | recurrent.EXPANSIONS


class Scope:
    """The names of one graph. A nested one sees those around it, and captures what it uses."""

    def __init__(self, opset: int, parent: Scope | None = None) -> None:
        self.dag, self.opset, self._parent = Dag(), opset, parent
        self.captures: dict[Edge, Edge] = {}
        self._edges: dict[str, Edge] = {}

    def define(self, name: str, edge: Edge) -> None:
        if self._edges.setdefault(name, edge) is not edge:
            raise GraphError(f"the model defines {name!r} twice")

    def find(self, name: str, reader: str) -> Edge:
        if name in self._edges:
            return self._edges[name]
        if self._parent is None:
            raise GraphError(f"{reader} reads {name!r}, which nothing defines")
        return self.capture(self._parent.find(name, reader))

    def capture(self, outer: Edge) -> Edge:
        """With no shape, since a body is only checked against the shapes on which it may run."""
        if outer.data is not None:
            return outer
        return self.captures.setdefault(outer, Edge(outer.dtype, None))

    def nested(self) -> Scope:
        return Scope(self.opset, self)

    def constant(self, value: Any, dtype: Any = None) -> Edge:
        return self.dag.constant(frozen_array(value, dtype))

    def op(self, op_type: str, *inputs: Any, **attrs: Any) -> Any:
        """Adds an operator of the newest opset. A list is a constant."""
        edges = [self.constant(x) if isinstance(x, list | int) else x for x in inputs]
        outputs = registry.add_operation(
            self.dag, registry.find_operator(op_type), edges, attrs
        ).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def read_body(self, graph: Any, inputs: Sequence[Edge]) -> list[Edge]:
        if not isinstance(graph, GraphProto) or len(graph.input) != len(inputs):
            raise GraphError(f"it needs a graph with {len(inputs)} inputs")
        for info, edge in zip(graph.input, inputs, strict=True):
            self.define(info.name, edge)
        for tensor in graph.initializer:
            self._edges.setdefault(tensor.name, self.dag.constant(read_array(tensor)))
        return self.read_nodes(graph)

    def read_nodes(self, graph: GraphProto) -> list[Edge]:
        """Returns the graph's outputs."""
        for node in _in_dependency_order(graph):
            label = f"node {node.name or node.op_type!r}"
            outputs = self._add_node(node, [self.find(x, label) if x else None for x in node.input])
            if any(node.output[len(outputs) :]):
                raise GraphError(
                    f"{label} lists {len(node.output)} outputs, but has {len(outputs)}"
                )
            for name, edge in zip(node.output, outputs, strict=False):
                if name:
                    self.define(name, edge)
        return [self.find(info.name, "the graph's output") for info in graph.output]

    def _add_node(self, node: NodeProto, inputs: list[Edge | None]) -> Sequence[Edge]:
        attrs = {attribute.name: read_attribute(attribute) for attribute in node.attribute}
        name = str(node.name)
        if node.op_type == "Constant":
            if len(attrs) != 1 or not attrs.keys() <= _CONSTANT_DTYPES.keys():
                raise GraphError(f"Constant {name!r} needs one of {', '.join(_CONSTANT_DTYPES)}")
            ((kind, value),) = attrs.items()
            return [self.constant(value, _CONSTANT_DTYPES[kind])]
        if node.op_type in EXPANSIONS:
            name = name or f"{node.op_type}#{len(self.dag.nodes)}"
            try:
                outputs = EXPANSIONS[node.op_type](self, name, inputs, attrs)
                if attrs:
                    raise GraphError(f"its attribute {min(attrs)!r} is not supported")
            except (GraphError, TypeError, ValueError) as error:
                raise GraphError(f"node {name!r} ({node.op_type}): {error}") from None
            return outputs
        op = registry.find_operator(node.op_type)
        if op.name == "Split":
            attrs["num_outputs"] = len(node.output)
        return registry.add_operation(self.dag, op, inputs, attrs, self.opset, name).outputs


def import_model(source: Model) -> tuple[Dag, list[Shape | None]]:
    """The graph, and the shapes that the model declares for its outputs."""
    model = parse(source)
    graph, scope = model.graph, Scope(_default_opset(model))
    _refuse_unsupported(graph)
    for tensor in graph.initializer:
        scope.define(tensor.name, scope.dag.constant(read_array(tensor)))
    initialised = {tensor.name for tensor in graph.initializer}
    for info in graph.input:
        if info.name not in initialised:
            scope.dag.inputs[info.name] = edge = _input(info)
            scope.define(info.name, edge)
    names = [info.name for info in graph.output]
    scope.dag.outputs = [*zip(names, scope.read_nodes(graph), strict=True)]
    return scope.dag, [read_shape(info) for info in graph.output]


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _refuse_unsupported(outermost: GraphProto) -> None:
    unsupported, graphs = set(), [outermost]
    for graph in graphs:
        if graph.sparse_initializer:
            raise GraphError("sparse initializers are not supported")
        for node in graph.node:
            graphs += _bodies(node)
            domain, kind = "" if node.domain == "ai.onnx" else node.domain, node.op_type
            known = kind == "Constant" or kind in EXPANSIONS or kind in registry.OPERATORS
            if not known or domain != ("ai.onnx.ml" if kind in _ML_OPERATORS else ""):
                unsupported.add(f"{domain}.{kind}" if domain else str(kind))
    if unsupported:
        raise GraphError(f"the model uses unsupported operators: {', '.join(sorted(unsupported))}")


def _names_read(node: NodeProto) -> set[str]:
    names = {*node.input}
    for body in _bodies(node):
        used = {info.name for info in body.output}.union(*map(_names_read, body.node))
        own = {item.name for item in (*body.input, *body.initializer)}
        names |= used - own.union(*(inner.output for inner in body.node))
    return names


def _in_dependency_order(graph: GraphProto) -> Iterator[NodeProto]:
    """The spec asks for sorted nodes, but graph-editing tools don't always leave them so."""
    nodes = list(graph.node)
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    awaited = [sorted(producers[x] for x in _names_read(node) if x in producers) for node in nodes]
    if all(earlier < i for i, sources in enumerate(awaited) for earlier in sources):
        return iter(nodes)
    try:
        return map(nodes.__getitem__, [*TopologicalSorter(dict(enumerate(awaited))).static_order()])
    except CycleError as error:
        names = " -> ".join(repr(nodes[i].name or nodes[i].op_type) for i in error.args[1])
        raise GraphError(f"the model has a cycle: {names}") from None


def _default_opset(model: ModelProto) -> int:
    if not model.opset_import:
        raise GraphError("the model names no opset, so it is incomplete or cut short")
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    opset: int = max(versions, default=registry.DEFAULT_OPSET)
    registry.check_opset(opset)
    return opset


def _input(info: ValueInfoProto) -> Edge:
    try:
        if not info.type.HasField("tensor_type"):
            raise GraphError("only tensors are supported")
        edge = Edge(element_type(info.type.tensor_type.elem_type), read_shape(info))
        check_limits(edge.dtype, edge.shape or ())
    except GraphError as error:
        raise GraphError(f"input {info.name!r}: {error}") from None
    return edge


_CONSTANT_DTYPES = {
    "value": None,
    "value_float": np.dtype(np.float32),
    "value_floats": np.dtype(np.float32),
    "value_int": np.dtype(np.int64),
    "value_ints": np.dtype(np.int64),
}
