"""The Graph that users build."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import numpy as np

import ge_core.tracing.functions.built_in  # noqa: F401 (Values need the rules)
from ge_core.compiler.options import Options
from ge_core.core._collector import untrack
from ge_core.engines.native.kernel import NativeKernel
from ge_core.errors import ForeignValueError, GraphError
from ge_core.graph import drawing
from ge_core.graph.constants import shared_array
from ge_core.graph.edge import Edge
from ge_core.graph.groups import number_groups
from ge_core.graph.ir import MAX_NODES, Dag, Node, too_many_nodes
from ge_core.graph.operator import Attrs, Operator
from ge_core.graph.source import current_source, located
from ge_core.graph.types import OBJECT, TensorInfo, check_limits, declared_shape, tensor_dtype
from ge_core.ops import registry
from ge_core.ops.control import Repasses, check_nesting
from ge_core.ops.custom import PYTHON_CALL, PythonCall
from ge_core.runtime.executor import Executor
from ge_core.text import counted
from ge_core.tracing import calls, dispatch
from ge_core.tracing.buffer import Buffer
from ge_core.tracing.functions.operands import tensor
from ge_core.tracing.inline import inline
from ge_core.tracing.nesting import is_traced, leaves, static
from ge_core.tracing.value import ArrayValue, Value

if TYPE_CHECKING:
    from ge_core.tracing.stand_ins import StandIns


_EXPIRED = "a Value made in a branch or loop body can't be used after it; return it from there"


class Graph:
    """A dataflow graph under construction. `opset` is the ONNX version that `op` follows."""

    def __init__(self, opset: int = registry.DEFAULT_OPSET) -> None:
        registry.check_opset(opset)
        self.opset = opset
        self._dag = Dag()
        self._constants: dict[int, Edge] = {}  # by the id of their data
        self._known_buffers: WeakValueDictionary[int, Buffer] = WeakValueDictionary()
        self._stand_ins: StandIns | None = None  # under ge.jit
        self._first_refusal: GraphError | None = None
        self._is_jit = self._is_finished = False
        self._scopes = [self._dag]  # the bodies being traced; `_dag` is the innermost
        self._expired: set[Edge] = set()  # of bodies that have ended
        self._repasses = Repasses()
        self._group = 0
        self._node_names: set[str] = set()
        self._output_names: set[str] = set()

    def input(self, name: str, dtype: Any = object, shape: Any = None) -> Any:
        """Declares an input: any Python object, or with a dtype, a tensor.

        A name or None in `shape` is any size, and no shape is any rank.
        """
        _check_new(name, "input", self._dag.inputs)
        if dtype is None or dtype is object or dtype is OBJECT:
            if shape is not None:
                raise GraphError(f"input {name!r} has a shape, so it needs a tensor's dtype")
            edge = Edge(OBJECT, ())
        else:
            shape = None if shape is None else declared_shape(shape)
            edge = Edge(tensor_dtype(dtype), shape)
            check_limits(edge.dtype, shape or ())
        self._dag.inputs[name] = edge
        return self._value(edge, owner=f"its argument {name}")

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
            self._lift(x, label) if is_traced(x) or isinstance(x, Value) else x for x in inputs
        ]
        operands = [
            item if item is None or isinstance(item, Edge) else self._lift(item)
            for item in registry.typed_literals(op, given)
        ]
        order = self._awaited(after, label), _checked_priority(priority)
        node = registry.add_operation(self._dag, op, operands, attrs, self.opset, name, *order)
        if name is not None:
            self._node_names.add(name)
        node.source, node.group = current_source(), self._group
        values = tuple(map(self._value, node.outputs))
        return values[0] if len(values) == 1 else values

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
            edges = [item._edge for item in args if type(item) is Value and item.graph is self]
            if len(edges) == len(args):
                return self._call_on_objects(kernel, tuple(edges))
        is_native = isinstance(kernel, NativeKernel)
        op = kernel._op if is_native else PYTHON_CALL
        if name is None:
            label = self._dag.name_for(op)
        else:
            _check_new(label := name, "node", self._node_names)
        awaited = self._awaited(after, label) if type(after) is not tuple or after else ()
        priority = None if priority is None else _checked_priority(priority)
        make = calls.native_call if is_native else calls.python_call
        node = make(self, kernel, args, label, like, attrs)
        node.after, node.priority, node.group = (*awaited, *node.after), priority, self._group
        outputs = self._dag.add(node).outputs
        if name is not None:
            self._node_names.add(name)
        if node.op.object_result is not None:
            return Value(self, outputs[0])
        values = tuple(map(self._value, outputs))
        return values if len(values) > 1 or type(like) is list else values[0]

    def _call_on_objects(self, function: Any, inputs: tuple[Edge, ...]) -> Value:
        """The case of `call` of which task graphs have millions. It has little to check."""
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
        self._dag.outputs.append((name, self._lift(value, name)))
        self._output_names.add(name)

    def compile(
        self, threads: int | None = 1, scheduler: str = "auto", optimize: bool = True
    ) -> Executor:
        """An Executor of the graph as it now stands."""
        number_groups(self._dag.nodes)
        return Executor(self._dag, Options(threads, scheduler, optimize))

    def to_dot(self) -> str:
        """The graph as it now stands, in Graphviz's language."""
        return drawing.to_dot(self._dag, drawing.name_and_operator)

    def __repr__(self) -> str:
        parts = {"input": self._dag.inputs, "node": self._dag.nodes, "output": self._dag.outputs}
        return f"<Graph of {', '.join(counted(len(part), noun) for noun, part in parts.items())}>"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return drawing.notebook_forms(self._dag, self.to_dot, repr(self))

    # The rest serves Values and their rules.

    def _apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            return dispatch.apply(self, function, args, kwargs)
        except GraphError as error:
            self._refusal(error)
            raise

    def _refusal(self, error: GraphError) -> GraphError:
        """Notes the error, so that ge.jit can raise it even if the traced code swallows it."""
        if self._stand_ins is not None and self._first_refusal is None:
            self._first_refusal = error
        return located(error, current_source())

    def _emit(self, op: Operator, inputs: Sequence[Edge | None], attrs: Attrs) -> Sequence[Edge]:
        return self._add(Node(op, inputs, attrs, self._dag.name_for(op)))

    def _add(self, node: Node) -> Sequence[Edge]:
        if self._is_finished:
            raise GraphError("this Value has outlived the call of ge.jit that traced it")
        node.source, node.group = current_source(), self._group
        return self._dag.add(node).outputs

    @contextmanager
    def _scope(self, dag: Dag) -> Iterator[None]:
        """Nodes go into this body for now."""
        check_nesting(len({*self._scopes, dag}) - 1)
        dag.bound = self._dag.bound
        self._scopes.append(dag)
        self._dag = dag
        try:
            yield
        finally:
            self._scopes.pop()
            self._dag = self._scopes[-1]

    @contextmanager
    def _catching_up(self, dag: Dag) -> Iterator[None]:
        """A view's or a write's nodes are added when it is read, but where it was made."""
        if dag not in self._scopes:
            raise GraphError(_EXPIRED)
        with self._scope(dag), self.group(dag.nodes[-1].group if dag.nodes else self._group):
            yield

    def _array(self, edge: Edge, in_c_order: bool = True, owner: str = "") -> ArrayValue:
        is_flat = edge.shape is not None and len(edge.shape) <= 1
        return ArrayValue(Buffer(self, edge, in_c_order or is_flat, owner), edge.dtype)

    def _value(self, edge: Edge, owner: str = "") -> Value:
        return Value(self, edge) if edge.dtype.hasobject else self._array(edge, owner=owner)

    def _constant(self, value: Any) -> Edge:
        data = shared_array(value)
        if id(data) not in self._constants:
            self._constants[id(data)] = self._dag.constant(data)
        return self._constants[id(data)]

    def _lift(self, value: Any, reader: str | None = None) -> Edge:
        if not isinstance(value, Value):
            return (
                self._lift(tensor(value), reader)
                if is_traced(value)
                else self._constant(static(value))
            )
        if value.graph is self:
            if (edge := value._current()) in self._expired:
                raise GraphError(_EXPIRED)
            return edge
        if (data := value._data()) is not None:
            return self._constant(data)
        user = "" if reader is None else f"{reader!r} can't use it: "
        error = ForeignValueError(f"{user}{value.graph._origin(value)} belongs to another graph")
        error.graphs = self, value.graph
        raise error

    def _origin(self, value: Value) -> str:
        edge = value._edge if self._is_finished else value._current()
        inputs = (f"input {name!r}" for name, other in self._dag.inputs.items() if other is edge)
        nodes = (f"the result of {node}" for node in self._dag.nodes if edge in node.outputs)
        return next(inputs, None) or next(nodes, repr(value))

    def _awaited(self, after: Any, reader: str) -> Sequence[Edge]:
        if after is None:
            return ()
        edges = []
        for item in after if not isinstance(after, Value) and np.iterable(after) else [after]:
            if type(item) is Value and item.graph is self and not self._expired:
                edges.append(item._edge)
                continue
            for value in leaves(item):
                if not isinstance(value, Value):
                    raise GraphError(f"after= of {reader!r} takes Values, not {value!r}")
                edges.append(self._lift(value, reader))
        return edges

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
