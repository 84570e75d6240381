"""Reads an ONNX model into the IR."""

from __future__ import annotations

import os
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from ge_core.errors import GraphError
from ge_core.graph.ir import Dag, Edge
from ge_core.graph.types import Array, Dim, Shape, check_limits, frozen_array
from ge_core.ops import registry
from ge_core.ops.rules import element_type

if TYPE_CHECKING:
    from ge_core.onnx.load import Model

_ML_OPERATORS = {"ArrayFeatureExtractor"}
_LFS_POINTER = b"version https://git-lfs"


def import_model(source: Model) -> tuple[Dag, list[Shape | None]]:
    """The graph, and the shapes that the model declares for its outputs."""
    model = _parse(source)
    graph, opset = model.graph, _default_opset(model)
    _refuse_unsupported(graph)

    dag = Dag()
    edges: dict[str, Edge] = {}

    def define(name: str, edge: Edge) -> None:
        if edges.setdefault(name, edge) is not edge:
            raise GraphError(f"the model defines {name!r} twice")

    def find(name: str, reader: str) -> Edge:
        if name not in edges:
            raise GraphError(f"{reader} reads {name!r}, which nothing defines")
        return edges[name]

    for tensor in graph.initializer:
        define(tensor.name, dag.constant(_array(tensor)))
    initialised = set(edges)
    for info in graph.input:
        if info.name not in initialised:
            define(info.name, _input(info))
            dag.inputs[info.name] = edges[info.name]
    for node in _in_dependency_order(graph):
        label = f"node {node.name or node.op_type!r}"
        inputs = [find(name, label) if name else None for name in node.input]
        outputs = _add_node(dag, node, inputs, opset)
        if any(node.output[len(outputs) :]):
            raise GraphError(f"{label} lists {len(node.output)} outputs, but has {len(outputs)}")
        for name, edge in zip(node.output, outputs, strict=False):
            if name:
                define(name, edge)
    dag.outputs = [(info.name, find(info.name, "the graph's output")) for info in graph.output]
    return dag, [_declared_shape(info) for info in graph.output]


def _parse(source: Model) -> ModelProto:
    if isinstance(source, ModelProto):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        content, folder, what = bytes(source), None, "the data"
    elif isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            content, folder, what = file.read(), os.path.dirname(source), repr(os.fspath(source))
    else:
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    if content.startswith(_LFS_POINTER):
        raise GraphError(f"{what} is a Git LFS pointer, not the model: run `git lfs pull`")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise GraphError(f"{what} is not an ONNX model, or is cut short") from None
    if not model.HasField("graph"):
        raise GraphError(f"{what} is not an ONNX model: it has no graph")
    if folder is not None:
        try:
            onnx.load_external_data_for_model(model, folder)
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise GraphError(f"can't read the external data of {what}: {error}") from None
    return model


def _default_opset(model: ModelProto) -> int:
    if not model.opset_import:
        raise GraphError("the model names no opset, so it is incomplete or cut short")
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    opset: int = max(versions, default=registry.DEFAULT_OPSET)
    registry.check_opset(opset)
    return opset


def _refuse_unsupported(graph: GraphProto) -> None:
    unsupported = set()
    for node in graph.node:
        domain = "" if node.domain == "ai.onnx" else node.domain
        known = node.op_type == "Constant" or node.op_type in registry.OPERATORS
        if not known or domain != ("ai.onnx.ml" if node.op_type in _ML_OPERATORS else ""):
            unsupported.add(f"{domain}.{node.op_type}" if domain else str(node.op_type))
    if unsupported:
        raise GraphError(f"the model uses unsupported operators: {', '.join(sorted(unsupported))}")
    if graph.sparse_initializer:
        raise GraphError("sparse initializers are not supported")


def _in_dependency_order(graph: GraphProto) -> Iterator[NodeProto]:
    """The spec asks for sorted nodes, but graph-editing tools don't always leave them so."""
    nodes = list(graph.node)
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    awaited = [[producers[name] for name in node.input if name in producers] for node in nodes]
    if all(earlier < i for i, sources in enumerate(awaited) for earlier in sources):
        return iter(nodes)
    try:
        return map(nodes.__getitem__, [*TopologicalSorter(dict(enumerate(awaited))).static_order()])
    except CycleError as error:
        names = " -> ".join(repr(nodes[i].name or nodes[i].op_type) for i in error.args[1])
        raise GraphError(f"the model has a cycle: {names}") from None


def _array(tensor: TensorProto) -> Array:
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            raise GraphError("its data is in another file, so load the model by its path")
        if any(size < 0 for size in tensor.dims):
            raise GraphError(f"shape {list(tensor.dims)} has a negative size")
        check_limits(element_type(tensor.data_type), tuple(tensor.dims))
        return frozen_array(onnx.numpy_helper.to_array(tensor))
    except (GraphError, ValueError) as error:
        raise GraphError(f"tensor {tensor.name!r}: {error}") from None


def _declared_shape(info: ValueInfoProto) -> Shape | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims: list[Dim] = []
    for dim in info.type.tensor_type.shape.dim:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        dims.append(dim.dim_value if is_fixed else str(dim.dim_param) or None)
    return tuple(dims)


def _input(info: ValueInfoProto) -> Edge:
    try:
        if not info.type.HasField("tensor_type"):
            raise GraphError("only tensors are supported")
        edge = Edge(element_type(info.type.tensor_type.elem_type), _declared_shape(info))
        check_limits(edge.dtype, edge.shape or ())
    except GraphError as error:
        raise GraphError(f"input {info.name!r}: {error}") from None
    return edge


def _attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return _array(attribute.t)
    try:
        return onnx.helper.get_attribute_value(attribute)
    except ValueError as error:
        raise GraphError(f"attribute {attribute.name!r}: {error}") from None


_CONSTANT_DTYPES = {
    "value": None,
    "value_float": np.dtype(np.float32),
    "value_floats": np.dtype(np.float32),
    "value_int": np.dtype(np.int64),
    "value_ints": np.dtype(np.int64),
}


def _add_node(dag: Dag, node: NodeProto, inputs: list[Edge | None], opset: int) -> list[Edge]:
    attrs = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    if node.op_type == "Constant":
        if len(attrs) != 1 or not attrs.keys() <= _CONSTANT_DTYPES.keys():
            raise GraphError(f"Constant {node.name!r} needs one of {', '.join(_CONSTANT_DTYPES)}")
        ((kind, value),) = attrs.items()
        return [dag.constant(frozen_array(value, _CONSTANT_DTYPES[kind]))]
    op = registry.find_operator(node.op_type)
    if op.name == "Split":
        attrs["num_outputs"] = len(node.output)
    return list(registry.add_operation(dag, op, inputs, attrs, opset, str(node.name)).outputs)
