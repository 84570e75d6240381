"""Nodes that run as Python kernels: by a user's function, or else by onnx.reference or a
correction of it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge_core import forks
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Node
from ge_core.graph.types import DType
from ge_core.onnx.corrections import correction
from ge_core.onnx.messages import NodeProto, TypeProto, helper, onnx
from ge_core.onnx.protos import edge_of_type, read_attributes
from ge_core.onnx.scope import Scope
from ge_core.ops.custom import (
    REFERENCE_CALL,
    PythonCall,
    TensorCall,
    python_tensor_call,
)

# Constant inputs up to this size may decide shapes.
_SHAPE_ELEMENTS = 64
# The operators whose results have their first input's shape. A plan knows those sizes beforehand,
# and learns any other result's only in mid-run.
_KEEPING_SHAPE = frozenset({"DequantizeLinear", "QuantizeLinear", "ScatterElements", "ScatterND"})


class Reference:
    """Calls onnx.reference for one node, whose inputs and outputs are named by position."""

    def __init__(self, node: NodeProto, opsets: Mapping[str, int], dtypes: Sequence[DType]) -> None:
        self._node, self._opsets, self._dtypes = node, dict(opsets), dtypes
        self._lock = forks.new_lock()  # onnx.reference's operators keep state while they run

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self._node, self._opsets, self._dtypes)

    @forks.cached_property
    def evaluator(self) -> Any:
        with forks.delayed:
            from onnx.reference import ReferenceEvaluator

        node = self._node
        given, made = (
            [helper.make_empty_tensor_value_info(x) for x in side if x]
            for side in (node.input, node.output)
        )
        return ReferenceEvaluator(helper.make_graph([node], "node", given, made), self._opsets)

    def __call__(self, *inputs: Any) -> list[Any]:
        if self._node.op_type == "Optional":  # our optional is the value or None, unwrapped
            return [inputs[0] if inputs else None]
        feeds = {name: x for name, x in zip(self._node.input, inputs, strict=True) if name}
        with self._lock, np.errstate(all="ignore"):
            outputs = self.evaluator.run(None, feeds)
            self._advance_seed()
        return [*map(_conformed, outputs, self._dtypes)]

    def _advance_seed(self) -> None:
        """Changes a random operator's seed, or every call would draw the same numbers."""
        for seed in (attribute for attribute in self._node.attribute if attribute.name == "seed"):
            seed.i, seed.f = (seed.i + 1, 0) if seed.type == seed.INT else (0, seed.f % 2**23 + 1)
            del self.evaluator


def _conformed(value: Any, dtype: DType) -> Any:
    """The value in the spec's dtype. onnx.reference may give a wider one, or strings of fixed
    width."""
    if not dtype.hasobject and value is not None:
        return np.asarray(value).astype(dtype, casting="same_kind")
    is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
    return value.astype(object) if is_text else value


def _call_user(
    function: Callable[..., Any], attrs: Mapping[str, Any], count: int, *inputs: Any
) -> Any:
    results = function(*inputs, **attrs)
    return [results] if count == 1 else results


def _add_call(
    scope: Scope,
    call: Node,
    inputs: Sequence[Edge | None],
    types: Sequence[TypeProto],
    shaped_like: Edge | None = None,
) -> list[Edge]:
    """Adds a call that returns a list, and for each output a node that picks its item.

    `shaped_like` is a tensor whose shape every output has.
    """
    call.inputs = [edge or ObjectConstant(None) for edge in inputs]
    results, outputs = scope.dag.add(call).outputs, list[Edge]()
    for position, kind in enumerate(types):
        like = edge_of_type(kind)
        take = operator.itemgetter(position)
        node = PythonCall(take, results, call.name)
        if not like.dtype.hasobject:
            op = python_tensor_call([(like.dtype, like.shape if shaped_like is None else 1)])
            operands = [*results, *filter(None, [shaped_like])]
            node = TensorCall(take, operands, call.name, op, returns_tuple=False, argument_count=1)
        outputs += scope.dag.add(node).outputs
        scope.model.note_type(outputs[-1], kind)
    return outputs


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_as_text, value)]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _plain_attributes(node: NodeProto) -> dict[str, Any]:
    return {key: _as_text(value) for key, value in read_attributes(node).items()}


def by_user(
    scope: Scope, node: NodeProto, name: str, inputs: Sequence[Edge | None], function: Any
) -> list[Edge]:
    """Adds a call of a user's function. An undeclared output has the first input's dtype."""
    first = inputs[0] and scope.model.unshaped(inputs[0]) if inputs else None
    like_first = scope.model.type_of(first)
    types = [scope.declared.get(output, like_first) for output in node.output]
    kernel = partial(_call_user, function, _plain_attributes(node), len(types))
    return _add_call(scope, PythonCall(kernel, (), name), inputs, types)


def _inferred(scope: Scope, node: NodeProto, schema: Any, inputs: Sequence[Edge | None]) -> Any:
    """The outputs' TypeProtos by name, as far as onnx's shape inference finds them."""
    named = {name: edge for name, edge in zip(node.input, inputs, strict=True) if edge is not None}
    small = {
        name: onnx.numpy_helper.from_array(edge.data)
        for name, edge in named.items()
        if edge.data is not None and edge.data.size <= _SHAPE_ELEMENTS
    }
    types = {name: scope.model.type_of(edge) for name, edge in named.items()}
    opsets = [helper.make_opsetid(*entry) for entry in scope.opsets.items()]
    if not all(kind.WhichOneof("value") for kind in types.values()):
        return {}
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node, types, small, None, opsets)
    except Exception as error:
        raise GraphError(str(error)) from None


def _corrected(
    scope: Scope, node: NodeProto, inputs: Sequence[Edge | None], types: Sequence[TypeProto]
) -> Callable[..., list[Any]] | None:
    if node.domain or not (inputs and types):
        return None
    source, target = (
        kind.tensor_type.elem_type for kind in (scope.model.type_of(inputs[0]), types[0])
    )
    return correction(node.op_type, _plain_attributes(node), source, target)


def by_reference(
    scope: Scope, given: NodeProto, name: str, inputs: Sequence[Edge | None], schema: Any
) -> list[Edge] | None:
    """Adds a call of onnx.reference, and returns its outputs, or None if it lacks the operator."""
    node = NodeProto()
    node.CopyFrom(given)
    node.domain = schema.domain
    node.input[:] = [old and f"input {position}" for position, old in enumerate(node.input)]
    node.output[:] = [f"output {position}" for position in range(len(node.output))]
    inferred = _inferred(scope, node, schema, inputs)
    types = [inferred.get(output, TypeProto()) for output in node.output]
    for kind, output in zip(types, given.output, strict=True):
        if not kind.WhichOneof("value") and output in scope.declared:
            kind.CopyFrom(scope.declared[output])
    kernel = _corrected(scope, node, inputs, types)
    if kernel is None:
        kernel = Reference(node, scope.opsets, [edge_of_type(kind).dtype for kind in types])
        try:
            _ = kernel.evaluator
        except Exception:
            return None
    call = PythonCall(kernel, (), name, REFERENCE_CALL)
    first = inputs[0] if node.op_type in _KEEPING_SHAPE and inputs else None
    return _add_call(
        scope, call, inputs, types, first if first and not first.dtype.hasobject else None
    )
