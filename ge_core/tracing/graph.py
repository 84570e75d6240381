"""The Graph that users build."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from ge_core.compiler.planner import Options
from ge_core.errors import GraphError, InputError
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.operator import Operator
from ge_core.graph.types import (
    INT64,
    Array,
    DType,
    Shape,
    TensorInfo,
    check_limits,
    declared_shape,
    describe,
    frozen_array,
    tensor_dtype,
)
from ge_core.ops import registry
from ge_core.runtime import arguments
from ge_core.runtime.executor import Executor
from ge_core.tracing.value import Value

# Inputs of these names hold integers, whatever the dtype of the data.
_INTEGER_PORTS = {"shape", "axes", "starts", "ends", "steps", "pads", "split", "indices", "Y"}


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

    def input(self, name: str, dtype: Any, shape: Any = None) -> Value:
        """Declares an input. A name or None in `shape` is any size; no shape is any rank."""
        _check_new(name, "input", self._dag.inputs)
        value = self._dag.new_edge(
            tensor_dtype(dtype), None if shape is None else declared_shape(shape)
        )
        check_limits(value.dtype, value.shape or ())
        self._dag.inputs[name] = value
        return value

    def op(self, op_type: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        """Adds an ONNX operator. Returns its Value, or a tuple if it has several.

        Arrays, lists and numbers become constants, and None is an absent optional input.
        """
        op = registry.find_operator(op_type)
        if name is not None:
            _check_new(name, "node", self._node_names)
        node = self._add(op, self._operands(op, inputs), attrs, name, self.opset)
        if name is not None:
            self._node_names.add(name)
        return node.outputs[0] if len(node.outputs) == 1 else tuple(node.outputs)

    def output(self, value: Any, name: str | None = None) -> None:
        name = f"output{len(self._dag.outputs)}" if name is None else name
        _check_new(name, "output", self._output_names)
        if isinstance(value, tuple) and any(isinstance(item, Value) for item in value):
            raise GraphError(f"output {name!r} is a tuple; add each of its Values on its own")
        self._dag.outputs.append((name, self._lift(value)))
        self._output_names.add(name)

    def compile(
        self, threads: int | None = 1, scheduler: str = "auto", optimize: bool = True
    ) -> Executor:
        """An Executor of the graph as it now stands."""
        return Executor(self._dag, Options(threads, scheduler, optimize))

    def _add(
        self,
        op: Operator,
        inputs: Sequence[Edge | None],
        attrs: Mapping[str, Any],
        name: str | None = None,
        opset: int = registry.DEFAULT_OPSET,
    ) -> Node:
        return registry.add_operation(self._dag, op, inputs, attrs, opset, name)

    def _lift(self, value: Any, dtype: DType | None = None) -> Value:
        if not isinstance(value, Value):
            data = frozen_array(value, dtype)
            # Equal constants become one, which is then packed once and stays in the cache.
            key = (data.dtype, data.shape, zlib.crc32(data.data))
            known = self._constants.get(key)
            if known is None or known.data.tobytes() != data.tobytes():
                known = self._constants[key] = self._dag.constant(data)
            return cast(Value, known)
        if value.graph is not self:
            raise GraphError(f"{value!r} belongs to another graph")
        return value

    def _operands(self, op: Operator, inputs: Sequence[Any]) -> list[Edge | None]:
        """Python numbers and lists have no dtype of their own, so they take the data's."""
        typed = (item.dtype for item in inputs if isinstance(item, Value | np.ndarray | np.generic))
        data_dtype = next(typed, None)
        operands: list[Edge | None] = []
        for position, item in enumerate(inputs):
            if type(item) in (bool, int, float, complex, list, tuple, range):
                port = op.inputs[min(position, len(op.inputs) - 1)].rstrip("?")
                wanted = INT64 if port in _INTEGER_PORTS and position else data_dtype
                if wanted is not None:
                    try:
                        item = arguments.as_input(TensorInfo(port, wanted, None), item)
                    except InputError as error:
                        raise GraphError(f"{op.name}: {error}") from None
            operands.append(None if item is None else self._lift(item))
        return operands

    def _inline(self, dag: Dag, infos: Sequence[TensorInfo], given: Sequence[Any]) -> Any:
        copies: dict[Any, Any] = {None: None}
        for info, edge, item in zip(infos, dag.inputs.values(), given, strict=True):
            value = self._lift(item if isinstance(item, Value) else arguments.as_input(info, item))
            if value.dtype != info.dtype:
                raise InputError(
                    f"input {info.name!r} must be {describe(info.dtype, info.shape)}, "
                    f"got {describe(value.dtype, value.shape)}"
                )
            if value.shape is not None:
                arguments.check_shape(info, value.shape)
            copies[edge] = value

        def copy_of(edge: Any) -> Any:
            return copies[edge] if edge in copies else self._dag.constant(edge.data)

        for node in dag.nodes:
            name = f"{node.name}#{len(self._dag.nodes)}"
            added = self._dag.add(node.op, [*map(copy_of, node.inputs)], node.attrs, name)
            copies.update(zip(node.outputs, added.outputs, strict=True))
        outputs = tuple(copy_of(edge) for _, edge in dag.outputs)
        return outputs[0] if len(outputs) == 1 else outputs or None


def _check_new(name: Any, what: str, taken: Any) -> None:
    if not isinstance(name, str):
        raise GraphError(f"{what} names are strings, not {name!r}")
    if name in taken:
        raise GraphError(f"there is already one {what} named {name!r}")
