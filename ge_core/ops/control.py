"""Branches and loops. attrs["bodies"] are closed graphs: what they capture is among the inputs.

switch  (selector, *operands). The selector is an int64 index or, for two branches, a bool that is
        true for the first. Each body takes all the operands.
loop    (limit, condition, *carried, *sequences, *captured) -> (*carried, *stacked). The body is
        (position, *carried, *rows, *captured) -> (condition, *carried, *rows), without the
        condition unless attrs["has_condition"].
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge_core.errors import GraphError, NestingError
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.operator import Attrs, Inputs, Operator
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


def _runnable(attrs: Attrs) -> list[list[Edge]]:
    """The outputs of each branch that can run."""
    bodies = [body for body in attrs["bodies"] if body.failure is None]
    if not bodies:
        raise attrs["bodies"][0].failure
    return [[edge for _, edge in body.outputs] for body in bodies]


def _switch_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    first, *others = ([edge.dtype for edge in outputs] for outputs in _runnable(attrs))
    for other in others:
        if other != first:
            raise GraphError(f"its branches give different dtypes: {first} and {other}")
    return first


def _switch_shapes(inputs: Inputs, attrs: Attrs) -> list[Shape | None]:
    _check_single(inputs[0], "a condition", BOOL, INT64)
    return [widest(*(e.shape for e in edges)) for edges in zip(*_runnable(attrs), strict=True)]


def loop_results(attrs: Attrs) -> list[Edge]:
    """The body's carried values and rows."""
    return [edge for _, edge in attrs["bodies"][0].outputs[attrs["has_condition"] :]]


def _loop_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    dtypes, count = [edge.dtype for edge in loop_results(attrs)], attrs["carried"]
    if dtypes[:count] != [edge.dtype for edge in inputs[2 : 2 + count]]:
        raise GraphError("its body must give a value of the same dtype for each carried one")
    return dtypes


def _trip_count(inputs: Inputs, attrs: Attrs) -> Dim:
    limit, condition = inputs[0].data, inputs[1].data
    count: Dim = None if limit is None or limit.item() == NO_LIMIT else max(limit.item(), 0)
    for sequence in inputs[2 + attrs["carried"] :][: attrs["sequences"]]:
        if sequence.shape == ():
            raise GraphError("a sequence to scan must have an axis")
        if sequence.shape is not None:
            length = sequence.shape[0]
            count = length if count is None else rules.equal_dims(count, length, "the lengths")
    return None if attrs["has_condition"] or condition is None else count if condition else 0


def _loop_shapes(inputs: Inputs, attrs: Attrs) -> list[Shape | None]:
    (body,), results, count = attrs["bodies"], loop_results(attrs), attrs["carried"]
    _check_single(inputs[0], "a trip count", INT64)
    _check_single(inputs[1], "a condition", BOOL)
    shapes = [edge.shape for edge in inputs[2 : 2 + count]]
    if body.failure is None:
        if attrs["has_condition"]:
            _check_single(body.outputs[0][1], "a condition", BOOL)
        inside = zip([*body.inputs.values()][1:], results, shapes, strict=False)
        shapes = [widest(given.shape, made.shape, first) for given, made, first in inside]
    trips = _trip_count(inputs, attrs)
    return shapes + [None if row.shape is None else (trips, *row.shape) for row in results[count:]]


def _must_run(node: Node) -> bool:
    return any(
        body.failure is not None or any(map(must_run, body.nodes)) for body in node.attrs["bodies"]
    )


def must_run(node: Node) -> bool:
    """Whether it matters even if nothing reads it."""
    return node.op.has_effects or (node.op.can_raise is not None and node.op.can_raise(node))


def _control(name: str, dtypes: Any, shapes: Any) -> Operator:
    options: dict[str, Any] = {"takes_objects": True, "follows_numpy": True, "can_raise": _must_run}
    return Operator(name, ("inputs+",), dtypes, shapes, ("control",), family="control", **options)


SWITCH = _control("switch", _switch_dtypes, _switch_shapes)
LOOP = _control("loop", _loop_dtypes, _loop_shapes)


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise NestingError(f"branches and loops are nested deeper than the limit of {MAX_NESTING}")


class Repasses:
    """Counts the nested loops whose bodies are being gone over again, since their state's type
    changed. Each of them doubles the work."""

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
    """An Executor that was inlined brings nesting of its own."""
    inner = (node.bodies for body in bodies for node in body.nodes)
    return 1 + max(map(_depth, filter(None, inner)), default=0)


def switch_node(selector: Edge, branches: Sequence[tuple[Dag, Captures]], name: str) -> Node:
    """The bodies have no inputs yet."""
    bodies = [body for body, _ in branches]
    check_nesting(_depth(bodies))
    operands = [*dict.fromkeys(edge for _, captures in branches for edge in captures)]
    for body, captures in branches:
        inside = (captures.get(edge, Edge(edge.dtype, edge.shape)) for edge in operands)
        body.inputs = {str(position): edge for position, edge in enumerate(inside)}
    return Node(SWITCH, [selector, *operands], {"bodies": bodies}, name)


def loop_node(
    limit: Edge,
    condition: Edge,
    carried: Sequence[Edge],
    sequences: Sequence[Edge],
    body: Dag,
    captures: Captures,
    name: str,
    reverse: bool = False,
) -> Node:
    """The body has its inputs but for the captured ones, and gives a condition."""
    check_nesting(_depth([body]))
    inside = [*body.inputs.values(), *captures.values()]
    body.inputs = {str(position): edge for position, edge in enumerate(inside)}
    attrs = {"bodies": [body], "carried": len(carried), "sequences": len(sequences)}
    inputs = [limit, condition, *carried, *sequences, *captures]
    return Node(LOOP, inputs, settled({**attrs, "has_condition": True, "reverse": reverse}), name)


def settled(attrs: dict[str, Any]) -> dict[str, Any]:
    """A loop's attributes, without a condition that its body always finds true."""
    (body,) = attrs["bodies"]
    if attrs["has_condition"] and body.failure is None:
        if not body.outputs:
            raise GraphError("a loop's body must give a condition")
        flag = body.outputs[0][1].data
        if flag is not None and flag.dtype == BOOL and flag.size == 1 and flag.item():
            del body.outputs[0]
            attrs["has_condition"] = False
    return attrs
