"""Reads an ONNX model into the IR."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge_core.engines.native.kernel import NativeCall, NativeKernel
from ge_core.errors import GraphError, Unsupported
from ge_core.graph.edge import Edge, ObjectConstant, OptionalInput
from ge_core.graph.ir import MAX_NODES, Dag
from ge_core.graph.source import current_depth
from ge_core.graph.types import OBJECT, Array, is_tensor_dtype
from ge_core.onnx import (
    control,
    fallback,
    functions,
    microsoft,
    ml,
    narrow,
    objects,
    qdq,
    recurrent,
    standard,
)
from ge_core.onnx.messages import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from ge_core.onnx.ml import neighbours, vocabulary
from ge_core.onnx.nodes import in_dependency_order, with_arguments, without_inputs
from ge_core.onnx.protos import (
    bodies_of,
    domain_of,
    edge_of_type,
    initializer_names,
    read_array,
    read_array_attributes,
    read_attributes,
    read_opsets,
    read_sparse,
    tensor_type,
)
from ge_core.onnx.scope import Expansion, ModelState, Scope
from ge_core.onnx.standard.variants import variant_of
from ge_core.ops import registry
from ge_core.ops.control import MAX_NESTING
from ge_core.ops.custom import PythonCall
from ge_core.ops.labels import DECODE, ZIP_MAP
from ge_core.ops.quantised import DEQUANTIZE_LINEAR

# By domain: the operators that become several nodes, or nested graphs.
EXPANSIONS: dict[str, Mapping[str, Expansion]] = {
    "": control.EXPANSIONS | recurrent.EXPANSIONS | standard.EXPANSIONS,
    "ai.onnx.ml": ml.EXPANSIONS,
    "com.microsoft": microsoft.EXPANSIONS | neighbours.MICROSOFT_EXPANSIONS,
}
_TAKING_OBJECTS = {*control.EXPANSIONS, *ml.TAKING_OBJECTS}
_CONSTANT_DTYPES: dict[str, Any] = {"value": None, "sparse_value": None} | {
    f"value_{kind}{plural}": dtype
    for kind, dtype in [("float", np.float32), ("int", np.int64), ("string", object)]
    for plural in ("", "s")
}


class _NoKernel(Exception):
    """A node has no kernel, so nothing after it can be read."""


class Importer:
    """Reads a model's nodes. For each it tries the user's kernel, the model's function, our own
    operator, the function by which the spec defines it, and last onnx.reference."""

    def __init__(self, model: ModelProto, kernels: Mapping[str, Any]) -> None:
        self.by_reference: set[str] = set()
        self._kernels = kernels
        self._functions = {functions.key_of(function): function for function in model.functions}
        self._nodes_left = MAX_NODES
        if self._functions:
            functions.check_size(model.graph.node, self._functions)

    def _constant(self, scope: Scope, data: Array) -> Edge:
        if is_tensor_dtype(data.dtype):
            return scope.dag.constant(data) if not data.flags.writeable else scope.constant(data)
        if data.dtype.hasobject:
            return scope.labels.coded(scope, data)
        return scope.model.note_type(ObjectConstant(data), tensor_type(data.dtype, data.shape))

    def read_graph(self, scope: Scope, graph: GraphProto) -> list[Edge]:
        """Adds a graph's nodes to a scope that defines its inputs, and returns its outputs."""
        given = {*scope.edges}
        constants = [(tensor.name, read_array, tensor) for tensor in graph.initializer]
        constants += [
            (tensor.values.name, read_sparse, tensor) for tensor in graph.sparse_initializer
        ]
        for name, read, tensor in constants:
            if name not in given:
                scope.define(name, self._constant(scope, read(tensor)))
        infos = (*graph.value_info, *graph.output)
        scope.declared = {info.name: info.type for info in infos if info.type.WhichOneof("value")}
        self._read_nodes(scope, graph.node)
        outputs = (scope.find(info.name, "the graph's output") for info in graph.output)
        results = [self._as_text(scope, edge) for edge in outputs]
        qdq.use_integers(scope.dag, results)
        _drop_unread(scope, results)
        return results

    def _as_text(self, scope: Scope, edge: Edge) -> Edge:
        """An edge of strings if this one holds their codes (see labels.py), and else itself."""
        text = scope.labels.decoded(scope, edge)
        if text is not edge:
            scope.model.note_type(text, tensor_type(OBJECT, edge.shape))
        return text

    def _read_nodes(self, scope: Scope, nodes: Sequence[NodeProto]) -> None:
        self._nodes_left -= len(nodes)
        if self._nodes_left < 0 or scope.depth > MAX_NESTING:
            limits = f"{MAX_NODES} nodes, or {MAX_NESTING} levels"
            raise GraphError(f"the model has more than the limit of {limits}")
        # Slicing a protobuf list is much faster than iterating over it.
        for node in in_dependency_order(nodes, scope.edges):
            label, names = f"node {node.name or node.op_type!r}", node.output[:]
            inputs = [scope.find(x, label) if x else None for x in node.input[:]]
            outputs = self._add_node(scope, with_arguments(node, scope.arguments), inputs)
            if any(names[len(outputs) :]):
                raise GraphError(f"{label} lists {len(names)} outputs, but has {len(outputs)}")
            for name, edge in zip(names, outputs, strict=False):
                if name and edge is not None:
                    scope.define(name, edge)

    def _add_node(self, scope: Scope, node: NodeProto, inputs: list[Any]) -> Sequence[Edge | None]:
        """Adds one node by the first means that applies, in the class's order, and returns its
        outputs."""
        kind, full_type = node.op_type, _full_type(node)
        name = str(node.name) or f"{kind}#{len(scope.dag.nodes)}"
        function = self._functions.get(functions.key_of(node)) if self._functions else None
        if function is not None and full_type not in self._kernels:
            return self._inline(scope, node, inputs, function)
        users = registry.USERS_OPERATORS.get(full_type)
        if scope.labels.tables and inputs and not (users or full_type in self._kernels):
            is_coded = inputs[0] in scope.labels.tables
            if (
                is_coded
                and kind == "Cast"
                and [a.i for a in node.attribute] == [TensorProto.STRING]
            ):
                return inputs
            if is_coded and kind in vocabulary.ENCODERS and domain_of(node) == "ai.onnx.ml":
                return self._add_native(scope, node, name, inputs)
            if (table := scope.labels.shared_table(scope, kind, inputs)) is not None:
                (moved,) = self._add_native(scope, node, name, inputs)
                scope.labels.tables[moved] = table
                return [moved]
        if scope.labels.tables:
            inputs = [edge and self._as_text(scope, edge) for edge in inputs]
        if full_type in self._kernels:
            return self._add_user_kernel(scope, node, name, inputs, self._kernels[full_type])
        if users and not any(edge and edge.dtype.hasobject for edge in inputs):
            return registry.add_operation(
                scope.dag, users, inputs, read_attributes(node), name=name
            ).outputs
        count = len(scope.dag.nodes)
        add = partial(self._add_native, scope, node, name)
        try:
            if kind in _TAKING_OBJECTS:
                return add(inputs)
            return narrow.add_in_float32(scope, node, inputs, add)
        except Unsupported:
            scope.take_back(count)
        return self._add_by_spec(scope, node, name, inputs)

    def _add_by_spec(
        self, scope: Scope, node: NodeProto, name: str, inputs: list[Any]
    ) -> Sequence[Edge | None]:
        """For an operator that we lack: inlines the spec's function, or calls onnx.reference."""
        kind, full_type, opset = (
            node.op_type,
            _full_type(node),
            scope.opsets.get(domain_of(node), 0),
        )
        schema = functions.schema_of(node, opset)
        if schema is None or (bodies_of(node) and not schema.has_context_dependent_function):
            raise _NoKernel(full_type)
        if not any(edge is not None and edge.dtype.hasobject for edge in inputs) or bodies_of(node):
            try:
                types = [*map(scope.model.type_of, inputs)]
                function = functions.definition(node, schema, opset, types)
            except (ValueError, RuntimeError, IndexError) as error:
                raise GraphError(f"node {name!r} ({kind}): {error}") from None
            if function is not None:
                return self._inline(scope, node, inputs, function)
        try:
            outputs = fallback.by_reference(scope, node, name, inputs, schema)
        except GraphError as error:
            raise GraphError(f"node {name!r} ({kind}): {error}") from None
        if outputs is None:
            raise _NoKernel(full_type)
        self.by_reference.add(full_type)
        return outputs

    def _add_user_kernel(
        self, scope: Scope, node: NodeProto, name: str, inputs: list[Any], kernel: Any
    ) -> Sequence[Edge]:
        if not isinstance(kernel, NativeKernel):
            return fallback.by_user(scope, node, name, inputs, kernel)
        attrs = read_attributes(node)
        return scope.dag.add(NativeCall(kernel, inputs, attrs, name)).outputs

    def _add_native(
        self, scope: Scope, node: NodeProto, name: str, inputs: list[Any]
    ) -> Sequence[Edge]:
        """Adds our own operator or expansion. Raises Unsupported if there is none that fits."""
        domain, kind = domain_of(node), node.op_type
        variant = variant_of(scope, node, inputs)
        if not (variant or _is_native(node, domain, kind, scope.opsets)):
            raise Unsupported
        if kind == "Identity" and len(inputs) == 1 and inputs[0] and inputs[0].dtype.hasobject:
            return inputs
        if kind == "DequantizeLinear":
            inputs = [_in_bytes(scope, edge) for edge in inputs]
        takes_objects = variant or kind in _TAKING_OBJECTS
        if not takes_objects and any(x and x.dtype.hasobject for x in inputs):
            raise Unsupported
        attrs = (read_array_attributes if domain == "ai.onnx.ml" else read_attributes)(node)
        expansion = variant or EXPANSIONS.get(domain, {}).get(kind)
        op = registry.OPERATORS.get(f"{domain}.{kind}")
        op = op or (None if expansion else registry.OPERATORS.get(kind))
        if op is not None:
            if "num_outputs" in (op.attributes or ()):
                used = (position for position, output in enumerate(node.output, 1) if output)
                attrs["num_outputs"] = len(node.output) if kind == "Split" else max(used, default=1)
            opset = max(scope.opsets.get("", 0), registry.OLDEST_OPSET)
            return registry.add_operation(scope.dag, op, inputs, attrs, opset, name).outputs
        try:
            if expansion is None:
                return [self._constant(scope, _constant_value(attrs))]
            outputs = expansion(scope, name, inputs, attrs)
            if attrs:
                raise GraphError(f"its attribute {min(attrs)!r} is not supported")
        except Unsupported:
            raise
        except (GraphError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise GraphError(f"node {name!r} ({kind}): {error}") from None
        return outputs

    def _inline(
        self, outer: Scope, node: NodeProto, inputs: list[Any], function: FunctionProto
    ) -> Sequence[Edge | None]:
        """Adds the nodes of a function's body in place of the node that calls it."""
        if len(inputs) > len(function.input):
            raise GraphError(
                f"{node.op_type} takes {len(function.input)} inputs, not {len(inputs)}"
            )
        scope = Scope(outer.model, {**outer.opsets, **read_opsets(function)}, outer.dag)
        scope.depth = outer.depth + 1
        scope.arguments = {a.name: a for a in (*function.attribute_proto, *node.attribute)}
        absent = {*function.input[len(inputs) :]}
        for name, edge in zip(function.input, inputs, strict=False):
            if edge is None:
                absent.add(name)
            else:
                scope.define(name, edge)
        self._read_nodes(scope, [without_inputs(inner, absent) for inner in function.node])
        wanted = zip(function.output, node.output, strict=False)
        return [scope.find(name, node.op_type) if used else None for name, used in wanted]

    def unknown_operators(self, model: ModelProto) -> set[str]:
        """The model's operators that have no kernel, no function and no schema in the spec."""
        unknown, opsets = set(), read_opsets(model)
        nodes = [
            *model.graph.node,
            *(node for function in model.functions for node in function.node),
        ]
        for node in nodes:
            nodes += (inner for body in bodies_of(node) for inner in body.node)
            full_type = _full_type(node)
            if not (
                full_type in self._kernels
                or full_type in registry.USERS_OPERATORS
                or functions.key_of(node) in self._functions
                or _is_native(node, domain_of(node), node.op_type, opsets)
                or functions.schema_of(node, opsets.get(domain_of(node), 0))
            ):
                unknown.add(full_type)
        return unknown


def _in_bytes(scope: Scope, edge: Edge | None) -> Edge | None:
    """Constant integers of under 8 bits, which are no tensor dtype of ours, as int8."""
    if type(edge) is ObjectConstant and "int" in (data := np.asarray(edge.value)).dtype.name:
        return scope.constant(data.astype(np.int8))
    return edge


def _drop_unread(scope: Scope, results: Sequence[Edge]) -> None:
    """Removes the unread conversions that narrow.py and qdq.py leave, since folding some would take
    long."""
    conversions, needed, kept = scope.model.narrowings, set[Edge | None](results), []
    for node in reversed(scope.dag.nodes):
        is_spare = node.op is DEQUANTIZE_LINEAR or node in conversions
        if not (is_spare and needed.isdisjoint(node.outputs)):
            needed.update(node.inputs)
            kept.append(node)
    scope.dag.nodes = kept[::-1]


def _full_type(node: NodeProto) -> str:
    """The operator's name with its domain, as `kernels` and error messages spell it."""
    return f"{domain}.{node.op_type}" if (domain := domain_of(node)) else str(node.op_type)


def _is_native(node: NodeProto, domain: str, kind: str, opsets: Mapping[str, int]) -> bool:
    """Whether we have an operator or an expansion for the node, as its opset defines it."""
    is_expanded = kind in EXPANSIONS.get(domain, ())
    if domain != ("ai.onnx.ml" if kind == "ArrayFeatureExtractor" else ""):
        return is_expanded or f"{domain}.{kind}" in registry.OPERATORS
    opset = opsets.get("", 0)
    if opset < registry.OLDEST_OPSET and not domain:
        old, known = (functions.schema_of(node, n) for n in (opset, registry.OLDEST_OPSET))
        if not old or not known or old.since_version != known.since_version:
            return False
    return kind == "Constant" or is_expanded or kind in registry.OPERATORS


def _constant_value(attrs: Mapping[str, Any]) -> Array:
    if len(attrs) != 1 or not attrs.keys() <= _CONSTANT_DTYPES.keys():
        raise GraphError(f"it needs one of {', '.join(_CONSTANT_DTYPES)}")
    ((kind, value),) = attrs.items()
    if kind.startswith("value_string"):
        value = value.decode() if kind == "value_string" else [text.decode() for text in value]
    data: Array = np.asarray(value, _CONSTANT_DTYPES[kind])
    if kind.endswith("value") and data is not value:
        raise GraphError("its value must be a tensor")
    return data


def _add_call(dag: Dag, name: str, function: Callable[[Any], Any], edge: Edge) -> Edge:
    return dag.add(PythonCall(function, [edge], name)).outputs[0]


def _add_input(scope: Scope, info: ValueInfoProto, table: Array | None) -> None:
    """Declares an input. An object gets a node that checks it; the Executor checks tensors."""
    try:
        edge = edge_of_type(info.type, is_required=True)
    except GraphError as error:
        raise GraphError(f"input {info.name!r}: {error}") from None
    if info.type.HasField("optional_type"):
        edge = OptionalInput()
    scope.dag.inputs[info.name] = edge
    if table is not None:
        edge = vocabulary.encoded_input(scope, edge, info, table)
    elif edge.dtype.hasobject:
        edge = _add_call(scope.dag, info.name, objects.input_checker(info.name, info.type), edge)
    scope.define(info.name, scope.model.note_type(edge, info.type))


def _add_outputs(dag: Dag, infos: Sequence[ValueInfoProto], edges: Sequence[Edge]) -> None:
    """Declares the outputs. Objects are copied, since they may share memory with other values."""
    fresh = {node.outputs[0] for node in dag.nodes if node.op in (DECODE, ZIP_MAP)}
    for info, edge in zip(infos, edges, strict=True):
        if edge in fresh:
            fresh.remove(edge)
        elif edge.dtype.hasobject:
            edge = _add_call(dag, f"copy of {info.name}", objects.copied, edge)
        dag.outputs.append((info.name, edge))


def import_model(
    model: ModelProto,
    may_fall_back: bool,
    kernels: Mapping[str, Any],
    overridden: Container[str] = (),
) -> Dag:
    """The model's Dag. An initializer listed as an input stays a constant unless `overridden`."""
    if not model.opset_import:
        raise GraphError("the model names no opset, so it is incomplete or cut short")
    graph, opsets, importer = model.graph, read_opsets(model), Importer(model, kernels)
    if not 0 < opsets.setdefault("", registry.DEFAULT_OPSET) <= registry.NEWEST_OPSET:
        registry.check_opset(opsets[""])
    for info in (*graph.input, *graph.output):
        if not isinstance(info.name, str):  # protobuf gives bytes for what it can't decode
            raise GraphError(f"the name {info.name!r} is not UTF-8")
    scope = Scope(ModelState(importer.read_graph), opsets)
    initialised = initializer_names(graph)
    tables = vocabulary.vocabularies(graph, [*kernels, *(f.name for f in model.functions)])
    for info in graph.input:
        if info.name not in initialised or info.name in overridden:
            _add_input(scope, info, tables.get(info.name))
    lacking = set[str]() if may_fall_back else importer.by_reference
    try:
        outputs = importer.read_graph(scope, graph)
    except _NoKernel as missing:
        lacking = lacking | {str(missing)} | importer.unknown_operators(model)
    if lacking:
        raise GraphError(f"the model uses unsupported operators: {', '.join(sorted(lacking))}")
    if importer.by_reference:
        listed = ", ".join(sorted(importer.by_reference))
        message = f"these operators run slowly, through onnx.reference: {listed}"
        warnings.warn(message, UserWarning, stacklevel=current_depth())
    _add_outputs(scope.dag, graph.output, outputs)
    ml.encoders.join_one_hots(scope.dag)
    return scope.dag
