"""Nodes, and the graph that holds them in an order in which they can run.

A node that carries more than attributes has a subclass: see ops/custom.py, ops/control.py,
ops/fused.py and engines/native/kernel.py.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, Self

from ge_core.errors import GraphError, GraphIndexError, GraphValueError
from ge_core.graph.edge import Edge, NotKnownYet
from ge_core.graph.memory import Binding
from ge_core.graph.operator import NO_ATTRS, Attrs, Operation, Operator
from ge_core.graph.source import Source, located
from ge_core.graph.types import Array, DType, Shape, check_limits, describe

MAX_NODES = 2_000_000

OBJECT_ADVICE = (
    "a Python object isn't a tensor; declare the input's dtype, or give like= to the call "
    "that makes it"
)


class Node(Operation):
    """One use of an operator."""

    __slots__ = (
        "_origin", "absorbed", "after", "engine", "group", "may_alias", "name", "output_bytes",
        "overwrites", "priority", "source", "workspace_bytes",
    )  # fmt: skip

    # The graphs of a branch or a loop.
    bodies: Sequence[Dag] = ()
    # The nodes of a fused group.
    members: Sequence[Node] = ()

    def __init__(
        self,
        op: Operator,
        inputs: Sequence[Edge | None],
        attrs: Attrs,
        name: str,
        after: Sequence[Edge] = (),
        priority: float | None = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.outputs = ()
        self.name = name
        self.after = after  # values that it waits for but doesn't read
        self.priority = priority
        self.source: Source | None = None  # the user's line that made it
        self.group = 0
        self._origin: Node | None = None
        # The names of all the nodes whose work it does, if the optimiser has moved some into it.
        self.absorbed: tuple[str, ...] = ()
        # The rest is for lowering. Its engine records the bytes.
        self.engine: str | None = None  # the name of the engine, once one is chosen
        self.may_alias = True  # whether its outputs may be views of its input
        self.overwrites: Sequence[int] = ()  # the inputs whose bytes its outputs may take
        self.output_bytes: Sequence[int] | None = None
        self.workspace_bytes = 0

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def origin(self) -> Node:
        """The node of the user's graph whose work it does, which may be itself."""
        return self._origin or self

    @property
    def is_shared(self) -> bool:
        """Whether it is the user's own node, which every plan uses and none may change.

        Specialising copies each node, except for one that reads no tensor of a plan and makes none.
        """
        return self._origin is None and self.op.object_result is not None

    @property
    def has_fixed_operands(self) -> bool:
        """Whether all its inputs and outputs are tensors of known sizes."""
        for edge in (*self.inputs, *self.outputs):
            if edge is not None and not edge.is_fixed:
                return False
        return True

    def infer_dtypes(self) -> Sequence[DType]:
        return self.op.dtypes(self.inputs, self.attrs)

    def infer_shapes(self) -> Sequence[Shape | None]:
        return self.op.shapes(self.inputs, self.attrs)

    def rewired(self, inputs: Sequence[Edge | None], after: Sequence[Edge], name: str) -> Self:
        """A copy with other operands, and no outputs yet. A subclass adds what it carries."""
        node = object.__new__(type(self))
        Node.__init__(node, self.op, inputs, self.attrs, name, after, self.priority)
        node.source, node.group, node.absorbed = self.source, self.group, self.absorbed
        node._origin = self._origin or self
        return node

    def work_for(self, owner: Node) -> None:
        """Makes this node part of the work of `owner`, for stages, watchers and subscribers."""
        self._origin, self.group = owner.origin, owner.group

    def join_graph(self, group: int) -> None:
        """Makes a copy a node of the user's graph in its own right."""
        self._origin, self.group = None, group

    def stand_for(self, owner: Node) -> Self:
        """As `work_for`, and it also takes the owner's priority and its line in the source."""
        self.work_for(owner)
        self.source, self.priority = owner.source, owner.priority
        return self

    def helper(self, op: Operator, inputs: Sequence[Edge], outputs: Sequence[Edge]) -> Node:
        """A new node that does a part of this node's work, under its name."""
        node = Node(op, inputs, NO_ATTRS, self.name).stand_for(self)
        node.outputs = outputs
        return node

    def absorb(self, reader: Node) -> None:
        """Takes over the outputs of a node whose work it now does too."""
        self.absorbed = (*(self.absorbed or [self.name]), reader.name)
        self.name, self.outputs = "+".join(dict.fromkeys(self.absorbed)), reader.outputs

    def title_of_body(self, position: int) -> str:
        return "body"

    def label_of(self, output: Edge) -> str:
        position = f"output {self.outputs.index(output)}" if len(self.outputs) > 1 else "the result"
        return f"{position} of {self}"

    def __repr__(self) -> str:
        return f"node {self.name!r} ({self.op.name})"


class Dag:
    """A graph. Nodes only refer to earlier nodes, so there is no cycle and nothing needs
    sorting."""

    def __init__(self) -> None:
        self.inputs: dict[str, Edge] = {}
        self.nodes: list[Node] = []
        self.outputs: list[tuple[str, Edge]] = []
        # Values that stay readable after a run: the user's edge -> what it has become.
        self.kept: dict[Edge, Edge] = {}
        # The bindings that MemUtils made. While a graph is traced, its bodies share this dict.
        self.bound: dict[Edge, Binding] = {}
        # Of a branch or loop body: why it can't run on these shapes.
        self.failure: GraphError | None = None

    def results(self) -> list[Edge]:
        return [*(edge for _, edge in self.outputs), *self.kept.values()]

    def count_uses(self) -> Counter[Edge | None]:
        """How often each value is read, waited for, or given as a result."""
        return count_uses(self.nodes, self.results())

    def copy(self) -> Dag:
        """A shallow copy. Later additions to either graph don't reach the other."""
        other = copy.copy(self)
        other.inputs, other.nodes, other.outputs = {**self.inputs}, [*self.nodes], [*self.outputs]
        other.bound = {**self.bound}
        return other

    def constant(self, data: Array) -> Edge:
        """Makes a constant of `data`, which must be contiguous and never be written again."""
        return Edge(data.dtype, data.shape, data)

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
                dtypes = node.infer_dtypes()
            except GraphError as error:
                raise rejection(node, error, type(error)) from error.__cause__
            node.outputs = list(map(Edge, dtypes, output_shapes(node, dtypes)))
        self.nodes.append(node)
        return node


def count_uses(nodes: Sequence[Node], results: Sequence[Edge] = ()) -> Counter[Edge | None]:
    reads, waits = (chain.from_iterable(map(attrgetter(x), nodes)) for x in ("inputs", "after"))
    return Counter(chain(reads, waits, results))


def too_many_nodes() -> GraphError:
    return GraphError(
        f"the graph would pass the limit of {MAX_NODES} nodes; a loop by ge.scan takes only one"
    )


def output_shapes(node: Node, dtypes: Sequence[DType]) -> Sequence[Shape | None]:
    try:
        shapes = node.infer_shapes()
        if node.op.from_user and node.infer_dtypes() != dtypes:
            raise GraphError("the number and dtypes of its outputs can't depend on shapes")
        for position, shape in enumerate(shapes):
            check_limits(dtypes[position], shape or ())
    except NotKnownYet:
        return [None] * len(dtypes)
    except GraphError as error:
        kind = GraphIndexError if isinstance(error, IndexError) else GraphValueError
        raise rejection(node, error, kind) from error.__cause__
    return shapes


def rejection(node: Node, reason: object, kind: type[GraphError] = GraphError) -> GraphError:
    operands = ", ".join(describe(e.dtype, e.shape) for e in node.operands)
    return located(kind(f"{node} on ({operands}): {reason}"), node.source)


class Traced:
    """Base of the front end's Values, by which an Executor knows that it is being inlined."""

    __slots__ = ()
    graph: Any

    def _current(self) -> Edge:
        raise NotImplementedError
