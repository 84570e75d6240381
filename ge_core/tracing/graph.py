"""The Graph that users build."""

from __future__ import annotations

import numbers
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from ge_core.compiler.planner import Options
from ge_core.engines.native.kernel import NativeKernel
from ge_core.errors import GraphError
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.operator import Operator
from ge_core.graph.types import (
    OBJECT,
    Array,
    DType,
    Shape,
    TensorInfo,
    check_limits,
    declared_shape,
    frozen_array,
    tensor_dtype,
)
from ge_core.ops import registry
from ge_core.ops.custom import NO_ATTRS, PYTHON_CALL
from ge_core.runtime.executor import Executor
from ge_core.tracing import calls
from ge_core.tracing.inline import inline
from ge_core.tracing.value import Value


class _ValueDag(Dag):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def new_edge(self, dtype: DType, shape: Shape | None, data: Array | None = None) -> Value:
        return Value(self.graph, dtype, shape, data)


class Graph:
    """A dataflow graph under construction. `opset` is the ONNX version that `op` follows."""

    def __init__(self, opset: int = registry.DEFAULT_OPSET) -> None:
        registry.check_opset(opset)
        self.opset = opset
        self._dag = _ValueDag(self)
        self._constants: dict[tuple[Any, ...], Any] = {}
        self._node_names: set[str] = set()
        self._output_names: set[str] = set()

    def input(self, name: str, dtype: Any = object, shape: Any = None) -> Value:
        """Declares an input: any Python object, or with a dtype, a tensor.

        A name or None in `shape` is any size, and no shape is any rank.
        """
        _check_new(name, "input", self._dag.inputs)
        if dtype is None or dtype is object or dtype is OBJECT:
            if shape is not None:
                raise GraphError(f"input {name!r} has a shape, so it needs a tensor's dtype")
            value = self._dag.new_edge(OBJECT, ())
        else:
            shape = None if shape is None else declared_shape(shape)
            value = self._dag.new_edge(tensor_dtype(dtype), shape)
            check_limits(value.dtype, shape or ())
        self._dag.inputs[name] = value
        return value

    def op(
        self,
        op_type: str,
        /,
        *inputs: Any,
        name: str | None = None,
        after: Any = (),
        priority: float | None = None,
        **attrs: Any,
    ) -> Any:
        """Adds an ONNX or registered operator. Returns its Value, or a tuple if it has several.

        Arrays, lists and numbers become constants, and None is an absent optional input.
        """
        op = registry.find_operator(op_type)
        if name is not None:
            _check_new(name, "node", self._node_names)
        label = name or op.name
        operands = [
            None if item is None else self._lift(item, reader=label)
            for item in registry.typed_literals(op, inputs)
        ]
        order = self._awaited(after, label), _checked_priority(priority)
        node = registry.add_operation(self._dag, op, operands, attrs, self.opset, name, *order)
        if name is not None:
            self._node_names.add(name)
        return node.outputs[0] if len(node.outputs) == 1 else tuple(node.outputs)

    def call(
        self,
        kernel: Any,
        /,
        *args: Any,
        like: Any = None,
        after: Any = (),
        priority: float | None = None,
        name: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Adds a call of a Python callable or a NativeKernel, which fires at every run.

        A callable's result is any object, unless `like` gives a tensor's type: a Value or
        (dtype, shape), or a list of those for a tuple. `attrs` is for a NativeKernel to read.
        """
        is_native = isinstance(kernel, NativeKernel)
        op = kernel._op if is_native else PYTHON_CALL
        if name is None:
            label = self._dag.name_for(op)
        else:
            _check_new(label := name, "node", self._node_names)
        node = Node(op, args, NO_ATTRS, label, (), None, kernel)
        if type(after) is not tuple or after:
            node.after = self._awaited(after, label)
        if priority is not None:
            node.priority = _checked_priority(priority)
        if is_native:
            calls.complete_native(self, node, like, attrs)
        else:
            calls.complete_python(self, node, like, attrs)
        outputs = self._dag.add(node).outputs
        if name is not None:
            self._node_names.add(name)
        return tuple(outputs) if len(outputs) > 1 or type(like) is list else outputs[0]

    def output(self, value: Any, name: str | None = None) -> None:
        name = f"output{len(self._dag.outputs)}" if name is None else name
        _check_new(name, "output", self._output_names)
        if isinstance(value, tuple) and any(isinstance(item, Value) for item in value):
            raise GraphError(f"output {name!r} is a tuple; add each of its Values on its own")
        self._dag.outputs.append((name, self._lift(value, reader=name)))
        self._output_names.add(name)

    def compile(
        self, threads: int | None = 1, scheduler: str = "auto", optimize: bool = True
    ) -> Executor:
        """An Executor of the graph as it now stands."""
        return Executor(self._dag, Options(threads, scheduler, optimize))

    def _add(self, op: Operator, inputs: Sequence[Edge | None], attrs: Mapping[str, Any]) -> Node:
        return registry.add_operation(self._dag, op, inputs, attrs)

    def _lift(self, value: Any, dtype: DType | None = None, reader: str | None = None) -> Value:
        if not isinstance(value, Value):
            data = frozen_array(value, dtype)
            # Equal constants become one, which is then packed once and stays in the cache.
            key = (data.dtype, data.shape, zlib.crc32(data.data))
            known = self._constants.get(key)
            if known is None or known.data.tobytes() != data.tobytes():
                known = self._constants[key] = self._dag.constant(data)
            return cast(Value, known)
        if value.graph is not self:
            user = "" if reader is None else f"{reader!r} can't use it: "
            raise GraphError(f"{user}{value.graph._origin(value)} belongs to another graph")
        return value

    def _origin(self, value: Value) -> str:
        inputs = (f"input {name!r}" for name, edge in self._dag.inputs.items() if edge is value)
        nodes = (f"the result of {n}" for n in self._dag.nodes if id(value) in map(id, n.outputs))
        return next(inputs, None) or next(nodes, repr(value))

    def _awaited(self, after: Any, reader: str) -> Sequence[Value]:
        if after is None:
            return ()
        values = []
        for item in after if not isinstance(after, Value) and np.iterable(after) else [after]:
            if type(item) is Value and item.graph is self:
                values.append(item)
                continue
            for value in item if isinstance(item, tuple) else [item]:
                if not isinstance(value, Value):
                    raise GraphError(f"after= of {reader!r} takes Values, not {value!r}")
                values.append(self._lift(value, reader=reader))
        return values

    def _inline(self, dag: Dag, infos: Sequence[TensorInfo], given: Sequence[Any]) -> Any:
        return inline(self, dag, infos, given)


def _checked_priority(priority: Any) -> float | None:
    if priority is not None and not (isinstance(priority, numbers.Real) and priority == priority):
        raise GraphError(f"a priority is a number or None, not {priority!r}")
    return cast(float | None, priority)


def _check_new(name: Any, what: str, taken: Any) -> None:
    if not isinstance(name, str):
        raise GraphError(f"{what} names are strings, not {name!r}")
    if name in taken:
        raise GraphError(f"there is already one {what} named {name!r}")
