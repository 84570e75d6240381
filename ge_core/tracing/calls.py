"""Turns the arguments of `g.call` into a node's operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.ir import OBJECT_ADVICE, Edge, Node, ObjectConstant
from ge_core.graph.op_desc import snapshot
from ge_core.graph.operator import Attrs
from ge_core.graph.types import TOKEN, frozen_array, is_tensor_dtype
from ge_core.ops.custom import declared_types, python_tensor_call
from ge_core.tracing.functions.operands import lift
from ge_core.tracing.nesting import Disguise, is_traced, leaves, mapped, static
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import Value


def python_argument(graph: Recorder, item: Any, reader: str) -> Edge:
    """The edge for an argument of a Python kernel: a Value's, or a constant object."""
    if isinstance(item, Value) and item._data() is None:
        return lift(graph, item, reader)
    if type(item) in (list, tuple, dict) and is_traced(item):
        raise GraphError(
            f"{reader!r} got a Value inside a {type(item).__name__}; "
            "pass each as an argument of its own"
        )
    if any(isinstance(leaf, Value | Disguise) for leaf in leaves(item)):
        item = static(item)
    if type(item) is np.ndarray and is_tensor_dtype(item.dtype):
        # A view of a read-only array, so that the kernel can't make it writable again.
        return ObjectConstant(frozen_array(item).view())
    return ObjectConstant(item)


def _open_if_traced(item: Any) -> Any:
    return None if is_traced(item) else static(item)


def complete_python(graph: Recorder, node: Node, like: Any, attrs: Attrs | None) -> None:
    """Turns the arguments in `node.inputs` into edges, and `like` into the node's result types."""
    if not callable(node.kernel):
        raise GraphError(f"a kernel is a callable or a NativeKernel, not {node.kernel!r}")
    if attrs is not None:
        raise GraphError("attrs= is for a NativeKernel; bind keywords with functools.partial")
    node.inputs = [
        item._edge
        if type(item) is Value and item._graph is graph and not graph._expired
        else python_argument(graph, item, node.name)
        for item in node.inputs
    ]
    if like is None:
        return
    inputs, likes = list(node.inputs), []
    node.attrs = {"arguments": len(inputs), "several": type(like) is list}
    for item in like if type(like) is list else [like]:
        if isinstance(item, Value):
            if type(item) is Value:
                raise GraphError(f"like= of {node.name!r}: {OBJECT_ADVICE}")
            likes.append(len(inputs))
            inputs.append(lift(graph, item, node.name))
            continue
        pair = (item.dtype, item.shape) if isinstance(item, np.ndarray | np.generic) else item
        try:
            likes += declared_types([mapped(_open_if_traced, pair)], may_be_open=True)  # type: ignore[arg-type]
        except GraphError as error:
            raise GraphError(
                f"like= of {node.name!r} is a Value, (dtype, shape) or a list of those: {error}"
            ) from None
    if not likes:
        raise GraphError(f"like= of {node.name!r} is empty")
    node.op, node.inputs = python_tensor_call(likes), inputs


def complete_native(graph: Recorder, node: Node, like: Any, attrs: Attrs | None) -> None:
    """Turns the arguments in `node.inputs` into edges. A token is waited for, and not read."""
    if like is not None:
        raise GraphError("like= is for Python kernels; a NativeKernel declares its outputs")
    if attrs is not None:
        node.attrs = snapshot(static(dict(attrs)))
    if node.inputs:
        values = [lift(graph, item, node.name) for item in node.inputs]
        node.inputs = [value for value in values if value.dtype is not TOKEN]
        if len(node.inputs) < len(values):
            node.after = [*node.after, *(value for value in values if value.dtype is TOKEN)]
