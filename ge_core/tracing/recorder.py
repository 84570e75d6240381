"""The lowest layer of tracing, on which buffers, Values and rules depend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from ge_core import contexts
from ge_core.core._collector import untrack
from ge_core.errors import GraphError, Refusal
from ge_core.graph.constants import shared_array
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Attrs, Operator
from ge_core.graph.source import Source, current_source, located
from ge_core.graph.symbols import Symbols
from ge_core.ops.control import check_nesting

T = TypeVar("T")
EXPIRED = "a Value made in a branch or loop body can't be used after it; return it from there"


class Opening(Protocol):
    """What a graph asks of its `open_sizes.OpenSizes`."""

    symbols: Symbols

    def shown(self, item: Any) -> Any: ...
    def is_of_sizes(self, item: Any) -> bool: ...
    def check_numbers(self, function: Any, given: list[Any], result: Any) -> None: ...


class Recorder:
    """Owns the Dag, its open bodies and its constants. It is Graph's base, so all is private."""

    def __init__(self) -> None:
        self._dag = Dag()  # where new nodes go
        self._scopes = [self._dag]  # the whole graph, then each open branch or loop body
        self._expired: set[Edge] = set()  # the edges of bodies that have ended
        self._constants: dict[int, Edge] = {}  # by the id of their data
        self._group = 0
        self._source: Source | None = None  # while a rule runs: the user's line that called it
        self._is_jit = False  # whether ge.jit made this graph
        self._is_tracing = False  # whether a user's function is being traced
        self._is_finished = False  # whether ge.jit's trace has ended
        self._open_sizes: Opening | None = None  # if ge.jit has left some open
        self._first_refusal: GraphError | None = None
        # The rest is for Python's own branches and loops. Unlike in ge.cond and ge.scan, their
        # bodies may write to arrays from outside: each has the buffers that it has borrowed.
        self._loans: dict[Dag, dict[Any, Any]] = {}
        self._followers: WeakSet[Any] = WeakSet()  # the buffers that have an origin
        self._windows: dict[Edge, tuple[Any, Node]] = {}  # read in such bodies, with their buffers
        self._clock = 1  # moves on with each such body, to tell what was made before it

    def _current_followers(self) -> dict[Any, Edge]:
        """Their contents at the end of a body, while those of their origins are still there."""
        found = {}
        for buffer in [*self._followers] if self._followers else ():
            with suppress(GraphError):  # which comes again if it is used
                found[buffer] = buffer.contents()
        return found

    def _apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Calls a NumPy function or an operator on Values. Graph supplies the rules for that."""
        raise NotImplementedError

    def _shown(self, item: Any) -> Any:
        """Sizes, maybe nested, as traced code gets them."""
        return item if self._open_sizes is None else self._open_sizes.shown(item)

    def _refusal(self, error: GraphError) -> GraphError:
        """Notes the error, so that ge.jit can raise it even if the traced code swallows it."""
        if self._is_tracing and self._first_refusal is None:
            self._first_refusal = error
        return located(error, current_source())

    def _emit(self, op: Operator, inputs: Sequence[Edge | None], attrs: Attrs) -> Sequence[Edge]:
        return self._add(Node(op, inputs, attrs, self._dag.name_for(op)))

    def _add(self, node: Node) -> Sequence[Edge]:
        if self._is_finished:
            raise GraphError("this Value has outlived the call of ge.jit that traced it")
        node.source, node.group = self._source or current_source(), self._group
        outputs = self._dag.add(node).outputs
        if not node.op.takes_objects:  # such a node can't be part of a reference cycle
            untrack(node, node.inputs, outputs, *outputs)
        return outputs

    def _constant(self, value: Any) -> Edge:
        """The edge of a constant with the contents that `value` has now."""
        data = shared_array(value)
        if (edge := self._constants.get(id(data))) is None:
            edge = self._constants[id(data)] = self._dag.constant(data)
        return edge

    @contextmanager
    def _scope(self, body: Dag) -> Iterator[None]:
        """Inside the `with` block, new nodes go into this branch or loop body."""
        check_nesting(len(self._scopes))
        outer, body.bound = self._dag, self._dag.bound
        self._scopes.append(body)
        self._dag = body
        try:
            yield
        finally:
            self._scopes.pop()
            self._dag = outer

    def _add_deferred(self, dag: Dag, add_nodes: Callable[..., T], *args: Any) -> T:
        """Has `add_nodes(*args)` add to `dag`, in its latest group. A view's or write's nodes are
        added when the array is read, maybe in a nested body, but belong where it was made."""
        if dag not in self._scopes:
            raise Refusal(EXPIRED)
        outer = self._dag, self._group
        self._dag, self._group = dag, dag.nodes[-1].group if dag.nodes else self._group
        try:
            return add_nodes(*args)
        finally:
            self._dag, self._group = outer


# The graph whose function is being traced.
CURRENT: ContextVar[Any] = contexts.new_variable("graph")
