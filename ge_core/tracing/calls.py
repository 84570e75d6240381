"""Turns the arguments of `g.call` into a node's operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.engines.native.kernel import NativeCall
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import OBJECT_ADVICE, Node
from ge_core.graph.op_desc import snapshot
from ge_core.graph.operator import NO_ATTRS, Attrs
from ge_core.graph.types import TOKEN, DType, Shape, frozen_array, is_tensor_dtype
from ge_core.ops.custom import PythonCall, TensorCall, declared_types, python_tensor_call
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


def python_call(
    graph: Recorder, kernel: Any, args: Sequence[Any], name: str, like: Any, attrs: Attrs | None
) -> Node:
    """Makes the node, with an edge for each argument, and with the result types in `like`."""
    if not callable(kernel):
        raise GraphError(f"a kernel is a callable or a NativeKernel, not {kernel!r}")
    if attrs is not None:
        raise GraphError("attrs= is for a NativeKernel; bind keywords with functools.partial")
    inputs = [
        item._edge
        if type(item) is Value and item._graph is graph and not graph._expired
        else python_argument(graph, item, name)
        for item in args
    ]
    if like is None:
        return PythonCall(kernel, inputs, name)
    if type(like) is tuple and like and isinstance(like[0], Value):
        raise GraphError(f"like= of {name!r} takes several Values as a list, not as a tuple")
    likes: list[tuple[DType, Shape | None] | int] = []
    for item in like if type(like) is list else [like]:
        if isinstance(item, Value):
            if type(item) is Value:
                raise GraphError(f"like= of {name!r}: {OBJECT_ADVICE}")
            likes.append(len(inputs))
            inputs.append(lift(graph, item, name))
            continue
        pair = (item.dtype, item.shape) if isinstance(item, np.ndarray | np.generic) else item
        try:
            likes += declared_types([mapped(_open_if_traced, pair)], may_be_open=True)
        except GraphError as error:
            raise GraphError(
                f"like= of {name!r} is a Value, (dtype, shape) or a list of those: {error}"
            ) from None
    if not likes:
        raise GraphError(f"like= of {name!r} is empty")
    op = python_tensor_call(likes)
    return TensorCall(kernel, inputs, name, op, type(like) is list, len(args))


def native_call(
    graph: Recorder, kernel: Any, args: Sequence[Any], name: str, like: Any, attrs: Attrs | None
) -> Node:
    """Makes the node. It waits for an argument that is a token, and doesn't read it."""
    if like is not None:
        raise GraphError("like= is for Python kernels; a NativeKernel declares its outputs")
    attrs = NO_ATTRS if attrs is None else snapshot(static(dict(attrs)))
    values = [lift(graph, item, name) for item in args]
    node = NativeCall(kernel, [value for value in values if value.dtype is not TOKEN], attrs, name)
    node.after = [value for value in values if value.dtype is TOKEN]
    return node
