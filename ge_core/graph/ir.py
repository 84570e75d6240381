"""Edges, nodes, and the graph that holds them in an order in which they can run."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError, GraphIndexError, GraphValueError
from ge_core.graph.constants import shared_array
from ge_core.graph.memory import Binding
from ge_core.graph.operator import Attrs, NotKnownYet, Operator
from ge_core.graph.source import Source, located
from ge_core.graph.types import (
    OBJECT,
    TOKEN,
    Array,
    DType,
    Shape,
    Sizes,
    check_limits,
    describe,
    is_static,
    read_only,
    tensor_dtype,
)
from ge_core.graph.view import View

MAX_NODES = 2_000_000

OBJECT_ADVICE = (
    "a Python object isn't a tensor; declare the input's dtype, or give like= to the call "
    "that makes it"
)


class Edge:
    """A value: a graph input, a constant (`data`), or one output of a node."""

    __slots__ = ("data", "dtype", "shape", "view")

    # A constant's from the start; other tensors get theirs when lowered. Objects have none.
    view: View

    def __init__(self, dtype: DType, shape: Shape | None, data: Array | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_edge, (self.dtype, self.dtype is TOKEN, self.shape, self.data)

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise NotKnownYet
        return self.shape

    @property
    def sizes(self) -> Sizes:
        """The shape, in a graph that has been specialised to its inputs."""
        return self.shape  # type: ignore[return-value]

    @property
    def nbytes(self) -> int:
        """Of a tensor whose shape is fixed."""
        return math.prod(self.sizes) * self.dtype.itemsize

    @property
    def is_owned(self) -> bool:
        """In a specialised graph: whether its chain owns it, as an object or a Box."""
        return self.dtype.hasobject or not is_static(self.shape)

    def integers(self) -> list[int]:
        """The elements of a constant that a shape depends on."""
        if self.dtype.kind not in "iu":
            raise GraphError(f"shapes, axes and bounds must be integers, not {self.dtype}")
        if self.data is None:
            raise NotKnownYet
        return list(self.data.ravel().tolist())


class ObjectConstant(Edge):
    """A Python object that a kernel is given as it is."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.dtype = OBJECT
        self.shape = ()
        self.data = None
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        value = self.value
        is_frozen = type(value) is np.ndarray and not value.flags.writeable
        return _unpickled_object, (value, is_frozen)


class OptionalInput(Edge):
    """An input that holds a Python object, which is None if the call leaves it out."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(OBJECT, ())

    def __reduce__(self) -> tuple[Any, ...]:
        return OptionalInput, ()


def _unpickled_edge(dtype: DType, is_token: bool, shape: Shape | None, data: Array | None) -> Edge:
    """Pickle makes a new object of each dtype, and ours are told apart by identity."""
    if data is not None:
        return Dag().constant(shared_array(data))
    return Edge((TOKEN if is_token else OBJECT) if dtype.hasobject else tensor_dtype(dtype), shape)


def _unpickled_object(value: Any, is_frozen: bool) -> ObjectConstant:
    return ObjectConstant(read_only(value) if is_frozen else value)


class Node:
    """One use of an operator."""

    __slots__ = (
        "after", "attrs", "group", "inputs", "kernel", "may_alias", "name", "op", "origin",
        "output_bytes", "outputs", "priority", "source", "workspace_bytes",
    )  # fmt: skip

    def __init__(
        self,
        op: Operator,
        inputs: Sequence[Any],
        attrs: Attrs,
        name: str,
        after: Sequence[Edge] = (),
        priority: float | None = None,
        kernel: Any = None,
    ) -> None:
        self.op = op
        self.inputs = inputs  # Edges; None for an absent optional one
        self.attrs = attrs
        self.outputs: Sequence[Edge] = ()
        self.name = name
        self.after = after  # what it waits for but doesn't read
        self.priority = priority
        self.kernel = kernel  # of a call: a Python callable or a NativeKernel
        self.source: Source | None = None  # the user's line that made it
        self.group = 0
        self.origin: Node | None = None  # the node of the user's graph whose work it does
        self.may_alias = True  # whether its outputs may be views of its input
        # Recorded by the node's engine.
        self.output_bytes: Sequence[int] | None = None
        self.workspace_bytes = 0

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def bodies(self) -> Sequence[Dag]:
        return self.attrs["bodies"] if self.op.family == "control" else ()

    @property
    def has_owned_operand(self) -> bool:
        for edge in (*self.inputs, *self.outputs):
            if edge is not None and (edge.dtype.hasobject or not is_static(edge.shape)):
                return True
        return False

    @property
    def is_shared(self) -> bool:
        """In a specialised graph: whether it touches nothing of one plan, and so wasn't copied."""
        return self.origin is None and self.op.object_result is not None

    def rewired(self, inputs: Sequence[Any], after: Sequence[Edge], name: str) -> Node:
        """A copy with other operands, and no outputs yet."""
        node = Node(self.op, inputs, self.attrs, name, after, self.priority, self.kernel)
        node.source, node.group, node.origin = self.source, self.group, self.origin or self
        return node

    def helper(self, op: Operator, inputs: Sequence[Edge], outputs: Sequence[Edge]) -> Node:
        """Another node that works on this one's behalf."""
        node = self.rewired(inputs, (), self.name)
        node.op, node.attrs, node.kernel, node.outputs = op, {}, None, outputs
        return node

    def absorb(self, reader: Node) -> None:
        """Takes the outputs of a node whose work it now does too. attrs["parts"] names them all."""
        parts = (*self.attrs.get("parts", [self.name]), reader.name)
        self.attrs, self.outputs = {**self.attrs, "parts": parts}, reader.outputs
        self.name = "+".join(dict.fromkeys(parts))

    def label_of(self, output: Edge) -> str:
        position = f"output {self.outputs.index(output)}" if len(self.outputs) > 1 else "the result"
        return f"{position} of {self}"

    def __repr__(self) -> str:
        return f"node {self.name!r} ({self.op.name})"


class Dag:
    """Nodes only ever refer to earlier ones, so there is no cycle and nothing needs sorting."""

    def __init__(self) -> None:
        self.inputs: dict[str, Edge] = {}
        self.nodes: list[Node] = []
        self.outputs: list[tuple[str, Edge]] = []
        # Values that stay readable after a run: the user's edge -> what it has become.
        self.kept: dict[Edge, Edge] = {}
        # What MemUtils was told. While a graph is traced, its bodies share its table.
        self.bound: dict[Edge, Binding] = {}
        # Of a branch or loop body: why it can't run on these shapes.
        self.failure: GraphError | None = None

    def results(self) -> list[Edge]:
        return [*(edge for _, edge in self.outputs), *self.kept.values()]

    def copy(self) -> Dag:
        """Later additions to either don't reach the other."""
        other = copy.copy(self)
        other.inputs, other.nodes, other.outputs = {**self.inputs}, [*self.nodes], [*self.outputs]
        other.bound = {**self.bound}
        return other

    def constant(self, data: Array) -> Edge:
        """`data` is contiguous, and nobody writes it again."""
        edge = Edge(data.dtype, data.shape, data)
        edge.view = View.of_constant(data)
        return edge

    def name_for(self, op: Operator) -> str:
        return f"{op.name}#{len(self.nodes)}"

    def add(self, node: Node) -> Node:
        """Checks the node's operands, and gives it its outputs."""
        op = node.op
        if len(self.nodes) >= MAX_NODES:
            raise too_many_nodes()
        if not op.takes_objects:
            for edge in node.inputs:
                if edge is not None and edge.dtype.hasobject:
                    raise rejection(node, OBJECT_ADVICE)
        if op.object_result is not None:
            node.outputs = (Edge(op.object_result, ()),)
        else:
            try:
                dtypes = op.dtypes(node.inputs, node.attrs)
            except GraphError as error:
                raise rejection(node, error, type(error)) from error.__cause__
            node.outputs = list(map(Edge, dtypes, output_shapes(node, dtypes)))
        self.nodes.append(node)
        return node


def too_many_nodes() -> GraphError:
    return GraphError(
        f"the graph would pass the limit of {MAX_NODES} nodes; a loop by ge.scan takes only one"
    )


def output_shapes(node: Node, dtypes: Sequence[DType]) -> Sequence[Shape | None]:
    try:
        shapes = node.op.shapes(node.inputs, node.attrs)
        if node.op.from_user and node.op.dtypes(node.inputs, node.attrs) != dtypes:
            raise GraphError("the number and dtypes of its outputs can't depend on shapes")
        for dtype, shape in zip(dtypes, shapes, strict=True):
            check_limits(dtype, shape or ())
    except NotKnownYet:
        return [None] * len(dtypes)
    except GraphError as error:
        kind = GraphIndexError if isinstance(error, IndexError) else GraphValueError
        raise rejection(node, error, kind) from error.__cause__
    return shapes


def rejection(node: Node, reason: object, kind: type[GraphError] = GraphError) -> GraphError:
    operands = ", ".join(describe(e.dtype, e.shape) for e in node.inputs if e is not None)
    return located(kind(f"{node} on ({operands}): {reason}"), node.source)


class Traced:
    """Base of the front end's Values, by which an Executor knows that it is being inlined."""

    __slots__ = ()
    graph: Any

    def _current(self) -> Edge:
        raise NotImplementedError
