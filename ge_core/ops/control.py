"""Branches and loops. Their bodies are closed graphs: what a body captures is among the inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ge_core.core._plan import Plan
from ge_core.errors import GraphError, NestingError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import NO_ATTRS, Kind, Operator, carried_by_node
from ge_core.graph.types import BOOL, INT64, Dim, DType, Shape, widest
from ge_core.ops import rules

MAX_NESTING = 64
MAX_REPASSES = 8
NO_LIMIT = np.iinfo(INT64).max
# What a body captures: the edge outside -> the edge by which the body knows it.
Captures = Mapping[Edge, Edge]


def _check_single(edge: Edge, what: str, *dtypes: DType) -> None:
    if edge.dtype not in dtypes:
        raise GraphError(f"{what} must be {dtypes[0]}, not {edge.dtype}")
    if not rules.may_be_single(edge.shape):
        raise GraphError(f"{what} must have exactly one element")


def _control(name: str) -> Operator:
    options: dict[str, Any] = {"kind": Kind.CONTROL, "takes_objects": True, "follows_numpy": True}
    return Operator(name, ("inputs+",), carried_by_node, carried_by_node, ("control",), **options)


SWITCH, LOOP = _control("switch"), _control("loop")


class Control(Node):
    __slots__ = ("bodies", "plans", "updates")

    def __init__(
        self, op: Operator, inputs: Sequence[Edge], bodies: Sequence[Dag], name: str
    ) -> None:
        super().__init__(op, inputs, NO_ATTRS, name)
        self.bodies = bodies
        # For each body, once it is planned: its plan, or the error to raise if it comes to run.
        self.plans: Sequence[Plan | GraphError] = ()
        # For each output that its bodies find in an input's bytes, that input's position.
        self.updates: Mapping[int, int] = {}

    @property
    def first_result(self) -> int:
        """The position among a body's outputs of the node's first."""
        return 0

    def homes_in(self, body: Dag) -> dict[int, Edge]:
        """`updates`, as the body sees them. Its inputs are the node's, less the first."""
        inputs = [*body.inputs.values()]
        return {self.first_result + i: inputs[position - 1] for i, position in self.updates.items()}

    def rewired(self, inputs: Sequence[Edge | None], after: Sequence[Edge], name: str) -> Self:
        node = super().rewired(inputs, after, name)
        node.bodies, node.plans, node.updates = self.bodies, (), {}
        return node


class Switch(Control):
    """Runs one of its bodies, each of which takes all the inputs after the first.

    The first input is an int64 index or, for two branches, a bool that is true for the first.

    With attrs["catches"], that input is ignored. The first body runs, and if it raises the nth of
    those types, so does the nth of the other bodies.
    """

    __slots__ = ()

    def title_of_body(self, position: int) -> str:
        return f"branch {position}"

    def _runnable_results(self) -> list[list[Edge]]:
        """The outputs of each branch that can run."""
        bodies = [body for body in self.bodies if body.failure is None]
        if not bodies and (failure := self.bodies[0].failure):
            raise failure
        return [[edge for _, edge in body.outputs] for body in bodies]

    def infer_dtypes(self) -> list[DType]:
        first, *others = ([edge.dtype for edge in edges] for edges in self._runnable_results())
        for other in others:
            if other != first:
                raise GraphError(f"its branches give different dtypes: {first} and {other}")
        return first

    def infer_shapes(self) -> list[Shape | None]:
        _check_single(self.input(0), "a condition", BOOL, INT64)
        results = zip(*self._runnable_results(), strict=True)
        return [widest(*(edge.shape for edge in edges)) for edges in results]


class Loop(Control):
    """(limit, condition, *state, *sequences, *captured) -> (*state, *stacked rows).

    The body is (position, *state, *rows, *captured) -> (condition, *state, *rows). It gives the
    condition only if `has_condition`.
    """

    __slots__ = (
        "has_condition", "is_over_rows", "reverse", "sequence_count", "state_count",
        "wants_batching",
    )  # fmt: skip

    has_condition: bool
    is_over_rows: bool  # whether its trips are the rows of a batch, which an error then names
    wants_batching: bool  # whether compiler/batching.py has yet to replace it
    reverse: bool
    sequence_count: int
    state_count: int

    @property
    def first_result(self) -> int:
        return self.has_condition

    @property
    def state(self) -> list[Edge]:
        """The values that the first trip starts from."""
        return self.operands[2 : 2 + self.state_count]

    @property
    def sequences(self) -> list[Edge]:
        return self.operands[2 + self.state_count :][: self.sequence_count]

    @property
    def captured(self) -> list[Edge]:
        return self.operands[2 + self.state_count + self.sequence_count :]

    @property
    def body_results(self) -> list[Edge]:
        """The next state, then the rows."""
        return [edge for _, edge in self.bodies[0].outputs[self.has_condition :]]

    def rewired(self, inputs: Sequence[Edge | None], after: Sequence[Edge], name: str) -> Self:
        node = super().rewired(inputs, after, name)
        node.state_count, node.sequence_count = self.state_count, self.sequence_count
        node.has_condition, node.reverse = self.has_condition, self.reverse
        node.is_over_rows, node.wants_batching = self.is_over_rows, self.wants_batching
        return node

    def drop_constant_condition(self) -> None:
        """Removes the body's condition if it is always true."""
        (body,) = self.bodies
        if self.has_condition and body.failure is None:
            if not body.outputs:
                raise GraphError("a loop's body must give a condition")
            flag = body.outputs[0][1].data
            if flag is not None and flag.dtype == BOOL and flag.size == 1 and flag.item():
                del body.outputs[0]
                self.has_condition = False

    def infer_dtypes(self) -> list[DType]:
        dtypes = [edge.dtype for edge in self.body_results]
        if dtypes[: self.state_count] != [edge.dtype for edge in self.state]:
            raise GraphError("its body must give a value of the same dtype for each carried one")
        return dtypes

    def infer_shapes(self) -> list[Shape | None]:
        (body,), results = self.bodies, self.body_results
        _check_single(self.input(0), "a trip count", INT64)
        _check_single(self.input(1), "a condition", BOOL)
        shapes = [edge.shape for edge in self.state]
        if body.failure is None:
            if self.has_condition:
                _check_single(body.outputs[0][1], "a condition", BOOL)
            inside = zip([*body.inputs.values()][1:], results, shapes, strict=False)
            shapes = [widest(given.shape, made.shape, first) for given, made, first in inside]
        trips, rows = self._trip_count(), results[self.state_count :]
        return shapes + [None if row.shape is None else (trips, *row.shape) for row in rows]

    def _trip_count(self) -> Dim:
        (limit,) = self.input(0).values() if self.input(0).is_constant else (NO_LIMIT,)
        condition = self.input(1).data
        count: Dim = None if limit == NO_LIMIT else max(limit, 0)
        for sequence in self.sequences:
            if sequence.shape == ():
                raise GraphError("a sequence to scan must have an axis")
            if sequence.shape is not None:
                length = sequence.shape[0]
                count = length if count is None else rules.equal_dims(count, length, "the lengths")
        return None if self.has_condition or condition is None else count if condition else 0


def must_run(node: Node) -> bool:
    """Whether the node matters even if nothing reads it: it has effects, or it may raise."""
    op = node.op
    if op.has_effects or (op.can_raise is not None and op.can_raise(node.inputs)):
        return True
    for body in node.bodies:  # noqa: SIM110 (a generator is slower, and most nodes have no body)
        if body.failure is not None or any(map(must_run, body.nodes)):
            return True
    return False


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise NestingError(f"branches and loops are nested deeper than the limit of {MAX_NESTING}")


class Repasses:
    """A loop's body is processed again if the type of its state changes. This counts the nested
    loops that are doing so at once, since each of them doubles the work."""

    def __init__(self) -> None:
        self._depth = 0

    @contextmanager
    def during(self, is_again: bool) -> Iterator[None]:
        if self._depth + is_again > MAX_REPASSES:
            raise NestingError(
                "loops whose state changes its dtype or shape are nested deeper than the limit of "
                f"{MAX_REPASSES}; give each a first state like its later ones"
            )
        self._depth += is_again
        try:
            yield
        finally:
            self._depth -= is_again


def _depth(bodies: Sequence[Dag]) -> int:
    """How deeply the bodies nest, counting any Executor that was inlined into them."""
    inner = (node.bodies for body in bodies for node in body.nodes)
    return 1 + max(map(_depth, filter(None, inner)), default=0)


def switch_node(selector: Edge, branches: Sequence[tuple[Dag, Captures]], name: str) -> Node:
    """Makes the node, and gives each body its inputs: all the values that any branch captures."""
    bodies = [body for body, _ in branches]
    check_nesting(_depth(bodies))
    operands = [*dict.fromkeys(edge for _, captures in branches for edge in captures)]
    for body, captures in branches:
        inside = (captures.get(edge, Edge(edge.dtype, edge.shape)) for edge in operands)
        body.inputs = {str(position): edge for position, edge in enumerate(inside)}
    return Switch(SWITCH, [selector, *operands], bodies, name)


def loop_node(
    limit: Edge,
    condition: Edge,
    carried: Sequence[Edge],
    sequences: Sequence[Edge],
    body: Dag,
    captures: Captures,
    name: str,
    reverse: bool = False,
) -> Loop:
    """Makes the node. The body gives a condition, and gets its captured values as inputs here."""
    check_nesting(_depth([body]))
    inside = [*body.inputs.values(), *captures.values()]
    body.inputs = {str(position): edge for position, edge in enumerate(inside)}
    loop = Loop(LOOP, [limit, condition, *carried, *sequences, *captures], [body], name)
    loop.state_count, loop.sequence_count = len(carried), len(sequences)
    loop.has_condition, loop.reverse = True, reverse
    loop.is_over_rows = loop.wants_batching = False
    loop.drop_constant_condition()
    return loop
