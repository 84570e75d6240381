"""Whether two graphs surely compute the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Kind


def _same_attribute(a: Any, b: Any) -> bool:
    if isinstance(a, Dag) and isinstance(b, Dag):
        return same_graph(a, b)
    if type(a) is list and type(b) is list:
        return len(a) == len(b) and all(map(_same_attribute, a, b))
    return a is b or (type(a) is type(b) and not isinstance(a, np.ndarray) and a == b)


def _same_work(a: Node, b: Node) -> bool:
    # Each call has an operator of its own, which only says what its outputs are.
    same_op = a.op is b.op or (a.op.kind is Kind.CALL and type(a) is type(b))
    return (
        same_op
        and (a.priority, *a.attrs) == (b.priority, *b.attrs)
        and _same_attribute([*a.attrs.values(), *a.carried()], [*b.attrs.values(), *b.carried()])
    )


def same_graph(a: Dag, b: Dag) -> bool:
    """Constants are compared by identity, which graph/constants.py gives to equal ones."""
    twins: dict[Any, Any] = {None: None}

    def pair(first: Sequence[Edge], second: Sequence[Edge]) -> bool:
        twins.update(zip(first, second, strict=False))
        return [(x.dtype, x.shape) for x in first] == [(x.dtype, x.shape) for x in second]

    def same_edge(x: Any, y: Any) -> bool:
        if x in twins or y is None:
            return twins.get(x, x) is y
        if type(x) is ObjectConstant:
            return type(y) is ObjectConstant and x.value is y.value
        if x.items is not None and y.items is not None:
            return (x.dtype, x.shape, x.values()) == (y.dtype, y.shape, y.values())
        return x.data is not None and x.data is y.data

    def same_edges(first: Sequence[Any], second: Sequence[Any]) -> bool:
        return len(first) == len(second) and all(map(same_edge, first, second))

    if a.failure or b.failure or len(a.nodes) != len(b.nodes):
        return a is b
    return (
        pair([*a.inputs.values()], [*b.inputs.values()])
        and all(
            _same_work(x, y)
            and same_edges([*x.inputs, None, *x.after], [*y.inputs, None, *y.after])
            and pair(x.outputs, y.outputs)
            for x, y in zip(a.nodes, b.nodes, strict=True)
        )
        and same_edges(a.results(), b.results())
    )
