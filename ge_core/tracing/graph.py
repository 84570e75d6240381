"""The Graph that users build."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

import ge_core.tracing.functions.built_in  # noqa: F401 (Values need the rules)
from ge_core.compiler.options import Options
from ge_core.core._collector import untrack
from ge_core.engines.native.kernel import NativeKernel
from ge_core.errors import GraphError
from ge_core.graph import drawing
from ge_core.graph.edge import Edge
from ge_core.graph.groups import number_groups
from ge_core.graph.ir import MAX_NODES, too_many_nodes
from ge_core.graph.source import current_source
from ge_core.graph.types import OBJECT, check_limits, declared_shape, tensor_dtype
from ge_core.ops import registry
from ge_core.ops.control import Repasses
from ge_core.ops.custom import PYTHON_CALL, PythonCall
from ge_core.runtime.executor import Executor
from ge_core.text import counted
from ge_core.tracing import calls, dispatch
from ge_core.tracing.functions.operands import lift
from ge_core.tracing.inline import inline
from ge_core.tracing.nesting import is_traced, leaves
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import Value, value_of


class Graph(Recorder):
    """A dataflow graph under construction. `opset` is the ONNX version that `op` follows."""

    def __init__(self, opset: int = registry.DEFAULT_OPSET) -> None:
        registry.check_opset(opset)
        super().__init__()
        self.opset = opset
        self._tracer: Any = None  # while a user's function is traced
        self._repasses = Repasses()
        self._node_names: set[str] = set()
        self._output_names: set[str] = set()

    def input(self, name: str, dtype: Any = object, shape: Any = None) -> Any:
        """Declares an input: any Python object, or with a dtype, a tensor.

        A name or None in `shape` is any size, and no shape is any rank.
        """
        if dtype is None or dtype is object or dtype is OBJECT:
            if shape is not None:
                raise GraphError(f"input {name!r} has a shape, so it needs a tensor's dtype")
            return self._add_input(name, Edge(OBJECT, ()))
        shape = None if shape is None else declared_shape(shape)
        return self._add_input(name, Edge(tensor_dtype(dtype), shape))

    def _add_input(self, name: str, edge: Edge) -> Any:
        _check_new(name, "input", self._dag.inputs)
        check_limits(edge.dtype, edge.shape or ())
        self._dag.inputs[name] = edge
        return value_of(self, edge, owner=f"its argument {name}")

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
        given = [
            lift(self, x, label) if isinstance(x, Value) or is_traced(x) else x for x in inputs
        ]
        operands = [
            item if item is None or isinstance(item, Edge) else lift(self, item)
            for item in registry.typed_literals(op, given)
        ]
        order = self._awaited(after, label), _checked_priority(priority)
        node = registry.add_operation(self._dag, op, operands, attrs, self.opset, name, *order)
        if name is not None:
            self._node_names.add(name)
        node.source, node.group = current_source(), self._group
        values = [value_of(self, edge) for edge in node.outputs]
        return values[0] if len(values) == 1 else tuple(values)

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
        is_plain = like is None and attrs is None and name is None and priority is None
        if (
            is_plain
            and type(after) is tuple
            and not after
            and callable(kernel)
            and not self._expired
        ):
            edges = [item._edge for item in args if type(item) is Value and item._graph is self]
            if len(edges) == len(args):
                return self._call_on_objects(kernel, tuple(edges))
        is_native = isinstance(kernel, NativeKernel)
        op = kernel._op if is_native else PYTHON_CALL
        if name is None:
            label = self._dag.name_for(op)
        else:
            _check_new(label := name, "node", self._node_names)
        awaited = self._awaited(after, label)
        priority = None if priority is None else _checked_priority(priority)
        make = calls.native_call if is_native else calls.python_call
        node = make(self, kernel, args, label, like, attrs)
        node.after, node.priority, node.group = (*awaited, *node.after), priority, self._group
        outputs = self._dag.add(node).outputs
        if name is not None:
            self._node_names.add(name)
        if node.op.object_result is not None:
            return Value(self, outputs[0])
        values = tuple(value_of(self, edge) for edge in outputs)
        return values if len(values) > 1 or type(like) is list else values[0]

    def _call_on_objects(self, function: Any, inputs: tuple[Edge, ...]) -> Value:
        """`call` with no options, on Python objects only. A task graph has millions of these."""
        nodes, edge = self._dag.nodes, Edge(OBJECT, ())
        if (count := len(nodes)) >= MAX_NODES:
            raise too_many_nodes()
        node = PythonCall(function, inputs, f"call#{count}")
        node.outputs, node.group = (edge,), self._group
        nodes.append(node)
        untrack(inputs, edge, node.outputs)  # an object's edge refers to its dtype alone
        return Value(self, edge)

    @contextmanager
    def group(self, label: int) -> Iterator[None]:
        """Nodes made inside form a stage. Others are in group 0, and no group may reappear."""
        outer, self._group = self._group, operator.index(label)
        try:
            yield
        finally:
            self._group = outer

    def output(self, value: Any, name: str | None = None) -> None:
        name = f"output{len(self._dag.outputs)}" if name is None else name
        _check_new(name, "output", self._output_names)
        if isinstance(value, tuple) and any(isinstance(item, Value) for item in value):
            raise GraphError(f"output {name!r} is a tuple; add each of its Values on its own")
        self._dag.outputs.append((name, lift(self, value, name)))
        self._output_names.add(name)

    def compile(
        self,
        threads: int | None = 1,
        scheduler: str = "auto",
        optimize: bool = True,
        codegen: str = "auto",
    ) -> Executor:
        """An Executor of the graph as it now stands."""
        number_groups(self._dag.nodes)
        return Executor(self._dag, Options(threads, scheduler, optimize, codegen))

    def to_dot(self) -> str:
        """The graph as it now stands, in Graphviz's language."""
        return drawing.to_dot(self._dag, drawing.name_and_operator)

    def __repr__(self) -> str:
        parts = {"input": self._dag.inputs, "node": self._dag.nodes, "output": self._dag.outputs}
        return f"<Graph of {', '.join(counted(len(part), noun) for noun, part in parts.items())}>"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return drawing.notebook_forms(self._dag, self.to_dot, repr(self))

    _apply = dispatch.apply
    _inline = inline  # an Executor calls this when it is given Values of this graph

    def _awaited(self, after: Any, reader: str) -> Sequence[Edge]:
        if after is None or (type(after) is tuple and not after):
            return ()
        edges = []
        for item in after if not isinstance(after, Value) and np.iterable(after) else [after]:
            if type(item) is Value and item._graph is self and not self._expired:
                edges.append(item._edge)
                continue
            for value in leaves(item):
                if not isinstance(value, Value):
                    raise GraphError(f"after= of {reader!r} takes Values, not {value!r}")
                edges.append(lift(self, value, reader))
        return edges


def _checked_priority(priority: Any) -> float | None:
    if priority is not None and not (isinstance(priority, numbers.Real) and priority == priority):
        raise GraphError(f"a priority is a number or None, not {priority!r}")
    return cast("float | None", priority)


def _check_new(name: Any, what: str, taken: Any) -> None:
    if not isinstance(name, str):
        raise GraphError(f"{what} names are strings, not {name!r}")
    if name in taken:
        raise GraphError(f"there is already one {what} named {name!r}")
