"""What the operators on strings share. A string tensor is an object array, so they are Python
kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import OBJECT, Array, Shape
from ge_core.onnx.protos import read_shape, tensor_type
from ge_core.onnx.scope import Scope
from ge_core.ops.custom import TEXT_CALL, PythonCall

STRING = 8  # TensorProto.STRING


def holds_strings(scope: Scope, edge: Edge | None) -> bool:
    if edge is None or not edge.dtype.hasobject:
        return False
    return bool(scope.model.type_of(edge).tensor_type.elem_type == STRING)


def shape_of_strings(scope: Scope, edge: Edge) -> Shape | None:
    if not holds_strings(scope, edge):
        raise GraphError("it takes strings")
    return read_shape(scope.model.type_of(edge))


def add_text_call(
    scope: Scope, name: str, kernel: Callable[..., Array], inputs: Sequence[Edge], rank: int | None
) -> Edge:
    """Adds a Python kernel that gives a tensor of strings, of this rank if it is known."""
    (result,) = scope.dag.add(PythonCall(kernel, inputs, name, TEXT_CALL)).outputs
    shape = None if rank is None else (None,) * rank
    return scope.model.note_type(result, tensor_type(OBJECT, shape))


def padded(rows: Sequence[Sequence[str]], filler: str, outer: Sequence[int]) -> Array:
    """The rows, filled to one length, along a last axis after the `outer` ones."""
    width, items = max(map(len, rows), default=0), list[str]()
    for row in rows:
        items += row
        items += [filler] * (width - len(row))
    return np.fromiter(items, OBJECT, len(items)).reshape(*outer, width)
