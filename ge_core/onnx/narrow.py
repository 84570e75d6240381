"""float16 and bfloat16, whose operators work in float32.

A name in the model still has an edge of its declared type. But an operator reads the float32 edge
that this edge was rounded from. So the only values that are rounded are outputs, bodies' results,
the results of a Cast, and the operands of comparisons. bfloat16 is no tensor dtype of ours, so such
inputs and outputs are Python objects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge_core import forks
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.types import FLOAT32, Array
from ge_core.kernels.ufuncs._ufuncs import nearest_bfloat16
from ge_core.onnx.labels import MOVERS
from ge_core.onnx.messages import NodeProto, TensorProto
from ge_core.onnx.protos import domain_of, read_array, read_shape, tensor_type
from ge_core.onnx.scope import Scope
from ge_core.ops.custom import PythonCall, TensorCall, python_tensor_call
from ge_core.ops.elementwise import ufunc_operator

_FLOAT16, _BFLOAT16 = TensorProto.FLOAT16, TensorProto.BFLOAT16
_MOVING = {*MOVERS, "Concat", "Expand", "Shape", "Size", "Split"}
# Rounding can flip these operators' answers, and onnxruntime gives them rounded operands too.
_DECIDING = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "Less", "LessOrEqual"}
_STATISTICS = 1, 2  # the positions of a normalisation's mean and spread among its outputs


def _converted(dtype: Any, array: Array) -> Array:
    return array.astype(dtype)


def _narrow_type(scope: Scope, edge: Edge | None) -> int | None:
    if edge is None or not edge.dtype.hasobject:
        return _FLOAT16 if edge is not None and edge.dtype.char == "e" else None
    return _BFLOAT16 if scope.model.type_of(edge).tensor_type.elem_type == _BFLOAT16 else None


def _widened(scope: Scope, edge: Any) -> Any:
    if (kind := _narrow_type(scope, edge)) is None:
        return edge
    if (key := (scope.dag, edge)) in scope.model.wide:
        return scope.model.wide[key]
    if kind == _FLOAT16:
        wide = scope.cast(edge, FLOAT32)
    elif type(edge) is ObjectConstant:
        wide = scope.constant(np.asarray(edge.value).astype(FLOAT32))
    else:
        op = python_tensor_call([(FLOAT32, read_shape(scope.model.type_of(edge)))])
        node = TensorCall(partial(_converted, FLOAT32), [edge], "from bfloat16", op, False)
        (wide,) = scope.dag.add(node).outputs
    scope.model.wide[key] = wide
    return wide


def _narrowed(scope: Scope, wide: Edge, kind: int) -> Edge:
    """The edge for a result that operators will read unrounded."""
    if kind == _FLOAT16:
        edge: Edge = scope.Cast(wide, to=np.float16)
    else:
        dtype = np.dtype(forks.imported("ml_dtypes").bfloat16)
        node = scope.dag.add(PythonCall(partial(_converted, dtype), [wide], "to bfloat16"))
        edge = scope.model.note_type(node.outputs[0], tensor_type(dtype, wide.shape))
    scope.model.wide[scope.dag, edge] = wide
    scope.model.narrowings.add(scope.dag.nodes[-1])
    return edge


def _with_bounds(scope: Scope, inputs: list[Any]) -> list[Any]:
    """The inputs of a float16 Clip. A bound that is missing is the last finite float16."""
    (x, low, high), limits = [*inputs, None, None][:3], np.finfo(np.float16)
    return [x, low or scope.constant(limits.min), high or scope.constant(limits.max), *inputs[3:]]


def _stays_in_float16(scope: Scope, node: NodeProto, inputs: Sequence[Edge | None]) -> bool:
    if node.op_type == "Clip":  # of an old opset, where a missing bound is no input to fill in
        return len(inputs) == 1 and len(node.attribute) < 2
    # Until it has been widened, moving it as it is takes less time and rounds nothing.
    return node.op_type in _MOVING and not any((scope.dag, x) in scope.model.wide for x in inputs)


def _result_type(scope: Scope, node: NodeProto, inputs: Sequence[Edge | None]) -> int | None:
    """The narrow type of the node's float results, if any: that of its first float input, unless an
    attribute names a type."""
    named = [a.i for a in node.attribute if a.name in ("dtype", "output_dtype") and a.i]
    if named or domain_of(node) == "ai.onnx.ml":
        return None
    for edge in filter(None, inputs[2:] if node.op_type == "OneHot" else inputs):
        if (kind := _narrow_type(scope, edge)) or edge.dtype.kind == "f":
            return kind
    return None


def _keeps_statistics_wide(kind: str, types: Sequence[int | None]) -> bool:
    if kind == "BatchNormalization":  # they have the type of the given ones
        return not any(types[3:])
    return kind.endswith("LayerNormalization") and "Embed" not in kind


def add_in_float32(
    scope: Scope, node: NodeProto, inputs: list[Any], add: Callable[[list[Any]], Sequence[Edge]]
) -> Sequence[Edge]:
    """Calls `add(inputs)` to add the node, with float32 in place of any narrow floats, and gives
    the results their declared types."""
    kind, types = node.op_type, [_narrow_type(scope, edge) for edge in inputs]
    if kind in ("Cast", "CastLike") and inputs and inputs[0] and not domain_of(node):
        named = [attribute.i for attribute in node.attribute if attribute.name == "to"]
        x = _widened(scope, inputs[0])
        if _BFLOAT16 not in (*named, *types[1:]) or x.dtype.hasobject:
            return add([x, *inputs[1:]])
        rounded = scope.emit(ufunc_operator(nearest_bfloat16), scope.cast(x, FLOAT32))
        return [_narrowed(scope, rounded, _BFLOAT16)]
    if kind == "BitCast":  # it needs the narrow float's own bits
        return add(inputs)
    if kind == "ConstantOfShape" and [a.t.data_type for a in node.attribute] == [_BFLOAT16]:
        value = read_array(node.attribute[0].t).astype(FLOAT32)
        return [_narrowed(scope, scope.ConstantOfShape(*inputs, value=value), _BFLOAT16)]
    if _FLOAT16 in types and kind in _DECIDING:
        pairs = zip(inputs, types, strict=True)
        return add([scope.cast(x, FLOAT32) if own == _FLOAT16 else x for x, own in pairs])
    if kind == "Clip" and types[:1] == [_FLOAT16] and scope.opsets[""] >= 11:
        inputs = _with_bounds(scope, inputs)
    if not any(types) or (_BFLOAT16 not in types and _stays_in_float16(scope, node, inputs)):
        return add(inputs)
    outputs, result = add([_widened(scope, x) for x in inputs]), _result_type(scope, node, inputs)
    statistics = _STATISTICS if _keeps_statistics_wide(kind, types) else ()
    return [
        _narrowed(scope, x, result)
        if result and x and x.dtype == FLOAT32 and i not in statistics
        else x
        for i, x in enumerate(outputs)
    ]
