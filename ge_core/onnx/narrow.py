"""float16 and bfloat16, whose operators work in float32.

A name in the model still has an edge of its declared type. But an operator reads the float32 edge
that this one was rounded from, so only outputs, bodies' results and a Cast are ever rounded.
bfloat16 is no tensor dtype of ours, and so is an object where it is read or given.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ge_core import forks
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag, Node
from ge_core.graph.types import FLOAT32, Array
from ge_core.kernels.ufuncs._ufuncs import nearest_bfloat16
from ge_core.onnx.protos import read_shape, tensor_type
from ge_core.ops.custom import PythonCall, TensorCall, python_tensor_call
from ge_core.ops.elementwise import ufunc_operator

if TYPE_CHECKING:
    from ge_core.onnx.scope import Scope

FLOAT16, BFLOAT16 = 10, 16  # in TensorProto.DataType


def _converted(dtype: Any, array: Array) -> Array:
    return array.astype(dtype)


class Narrow:
    """The narrow edges of one model, and their float32 twins."""

    def __init__(self) -> None:
        self._wide: dict[tuple[Dag, Edge], Edge] = {}
        self.conversions = set[Node]()  # to a narrow type; most are never read

    def type_of(self, scope: Scope, edge: Edge | None) -> int | None:
        """FLOAT16, BFLOAT16 or None."""
        if edge is None or not edge.dtype.hasobject:
            return FLOAT16 if edge is not None and edge.dtype.char == "e" else None
        return BFLOAT16 if scope.model.type_of(edge).tensor_type.elem_type == BFLOAT16 else None

    def is_widened(self, scope: Scope, edge: Edge | None) -> bool:
        return (scope.dag, edge) in self._wide

    def forget(self, nodes: Sequence[Node]) -> None:
        """For nodes that are taken out of their graph again."""
        made = {edge for node in nodes for edge in node.outputs}
        self._wide = (
            {key: x for key, x in self._wide.items() if x not in made} if made else self._wide
        )

    def widened(self, scope: Scope, edge: Any) -> Any:
        if (kind := self.type_of(scope, edge)) is None:
            return edge
        if (key := (scope.dag, edge)) in self._wide:
            return self._wide[key]
        if kind == FLOAT16:
            wide = scope.cast(edge, FLOAT32)
        elif type(edge) is ObjectConstant:
            wide = scope.constant(np.asarray(edge.value).astype(FLOAT32))
        else:
            op = python_tensor_call([(FLOAT32, read_shape(scope.model.type_of(edge)))])
            node = TensorCall(partial(_converted, FLOAT32), [edge], "from bfloat16", op, False)
            (wide,) = scope.dag.add(node).outputs
        self._wide[key] = wide
        return wide

    def narrowed(self, scope: Scope, wide: Edge, kind: int) -> Edge:
        """The edge for a result that operators will read unrounded."""
        if kind == FLOAT16:
            edge: Edge = scope.Cast(wide, to=np.float16)
        else:
            dtype = np.dtype(forks.imported("ml_dtypes").bfloat16)
            node = scope.dag.add(PythonCall(partial(_converted, dtype), [wide], "to bfloat16"))
            edge = scope.model.note_type(node.outputs[0], tensor_type(dtype, wide.shape))
        self._wide[scope.dag, edge] = wide
        self.conversions.add(scope.dag.nodes[-1])
        return edge

    def rounded_to_bfloat16(self, scope: Scope, x: Edge) -> Edge:
        wide = scope.emit(ufunc_operator(nearest_bfloat16), scope.cast(x, FLOAT32))
        return self.narrowed(scope, wide, BFLOAT16)

    def result_type(self, scope: Scope, inputs: Sequence[Edge | None]) -> int | None:
        """An operator's float results have the type of its first float input."""
        for edge in filter(None, inputs):
            if (kind := self.type_of(scope, edge)) or edge.dtype.kind == "f":
                return kind
        return None
