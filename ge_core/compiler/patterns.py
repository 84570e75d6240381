"""Finds the formulas that exporters spell out, and puts one node where each ends.

A pattern is a name, which stands for any edge; a number, for a constant of that one value; or
(operator, *operands). ("*", c, *factors) is c times the factors, in any order and grouping. Only
ONNX's operators match, since NumPy code keeps NumPy's bits. What is left unread is dropped later.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from itertools import permutations
from typing import Any

import numpy as np

from ge_core.engines.tiers import has_simd_dtype
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Operator
from ge_core.ops.elementwise import (
    ADD,
    CAST,
    DIV,
    EQUAL,
    ERF,
    GELU,
    GELU_TANH,
    HARD_SWISH,
    MAX,
    MIN,
    MUL,
    POW,
    SIGMOID,
    SILU,
    SQRT,
    SUB,
    TANH,
)
from ge_core.ops.indexing import LOOK_UP
from ge_core.ops.product import MATMUL
from ge_core.ops.reduce import REDUCE_MEAN, STANDARDISE, reduced_axes

Found = dict[str, Edge]

_COMMUTATIVE = (ADD, MAX, MIN, EQUAL)
_PRODUCT_DEPTH = 3
_CUBIC = ADD, "x", ("*", 0.044715, "x", "x", "x")
_CENTRED = SUB, "x", (REDUCE_MEAN, "x")
_VARIANCE = REDUCE_MEAN, ("*", 1, _CENTRED, _CENTRED)
_ACTIVATIONS: list[tuple[Any, Operator]] = [
    (("*", 0.5, "x", (ADD, 1, (ERF, ("*", 0.5**0.5, "x")))), GELU),
    (("*", 0.5, "x", (ADD, 1, (TANH, ("*", (2 / math.pi) ** 0.5, _CUBIC)))), GELU_TANH),
    (("*", 1 / 6, "x", (MIN, 6, (MAX, 0, (ADD, "x", 3)))), HARD_SWISH),
    (("*", 1, "x", (MIN, 1, (MAX, 0, (ADD, ("*", 1 / 6, "x"), 0.5)))), HARD_SWISH),
    (("*", 1, "x", (SIGMOID, "x")), SILU),
    ((DIV, _CENTRED, (SQRT, (ADD, _VARIANCE, "epsilon"))), STANDARDISE),
]
_ONE_HOT_PRODUCT = MATMUL, (CAST, (EQUAL, "indices", "count")), "table"


def _number(edge: Edge) -> Any:
    return edge.data.item() if edge.data is not None and edge.data.size == 1 else None


def _is_near(value: float | None, wanted: float) -> bool:
    return value is not None and abs(value - wanted) <= 2e-7 * abs(wanted)


def _operators(pattern: Any) -> set[Operator]:
    is_node = type(pattern) is tuple
    return {pattern[0]}.union(*map(_operators, pattern[1:])) - {"*"} if is_node else set()


class _Matcher:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._makers = {node.outputs[0]: node for node in nodes}
        present = {node.op for node in nodes}
        self.activations = [entry for entry in _ACTIVATIONS if _operators(entry[0]) <= present]
        self._products: dict[Edge, list[tuple[float, list[Edge]]]] = {}

    def _factors(self, edge: Edge, depth: int) -> Iterator[tuple[float, list[Edge]]]:
        """Gives each way to read the edge as a constant times some other edges."""
        if (value := _number(edge)) is not None:
            yield value, []
            return
        yield 1, [edge]
        node = self._makers.get(edge)
        if node is None or not depth or node.op not in (MUL, DIV, POW):
            return
        (left, right), op = node.operands, node.op
        if op is POW and _number(right) in (2, 3):
            yield 1, [left] * int(_number(right))
        for scale, edges in self._factors(left, depth - 1) if op is not POW else ():
            if op is MUL:
                yield from (
                    (scale * c, edges + more) for c, more in self._factors(right, depth - 1)
                )
            elif divisor := _number(right):
                yield scale / divisor, edges

    def _all(self, patterns: Sequence[Any], edges: Sequence[Edge], found: Found) -> Iterator[Found]:
        if not patterns:
            yield found
            return
        for more in self.match(patterns[0], edges[0], found):
            yield from self._all(patterns[1:], edges[1:], more)

    def match(self, pattern: Any, edge: Edge, found: Found) -> Iterator[Found]:
        """Yields each way in which the edge matches the pattern, as `found` with more names
        bound."""
        if type(pattern) is str:
            if found.get(pattern, edge) is edge:
                yield {**found, pattern: edge}
        elif type(pattern) is not tuple:
            if _is_near(_number(edge), pattern):
                yield found
        elif pattern[0] == "*":
            if edge not in self._products:
                self._products[edge] = [*self._factors(edge, _PRODUCT_DEPTH)]
            for scale, edges in self._products[edge]:
                if len(edges) == len(pattern) - 2 and _is_near(scale, pattern[1]):
                    for order in dict.fromkeys(permutations(edges)):
                        yield from self._all(pattern[2:], order, found)
        elif (node := self._makers.get(edge)) is not None and node.op == pattern[0]:
            edges = node.operands
            if pattern[0] == REDUCE_MEAN:
                edges = edges[:1] if _is_over_rows(node) else []
            if len(edges) == len(pattern) - 1:
                for order in permutations(edges) if pattern[0] in _COMMUTATIVE else [(*edges,)]:
                    yield from self._all(pattern[1:], order, found)


def _is_over_rows(node: Node) -> bool:
    last = len(node.input(0).sizes) - 1
    return bool(node.attrs["keepdims"]) and reduced_axes(node.inputs, node.attrs) == [last]


def _as_activation(node: Node, matcher: _Matcher) -> None:
    for pattern, op in matcher.activations:
        for found in matcher.match(pattern, node.outputs[0], {}):
            attrs = {"epsilon": _number(found["epsilon"])} if op is STANDARDISE else {}
            if found["x"].shape == node.outputs[0].shape and None not in attrs.values():
                node.op, node.inputs, node.attrs = op, [found["x"]], attrs
                return


def _as_look_up(node: Node, matcher: _Matcher) -> None:
    """Turns the product of one-hot rows and a table into a look-up of the table's rows."""
    for found in matcher.match(_ONE_HOT_PRODUCT, node.outputs[0], {}):
        indices, count, table = found["indices"], found["count"].data, found["table"]
        if (
            count is not None
            and table.data is not None
            and indices.dtype in (np.int32, np.int64)
            and indices.shape == (*node.outputs[0].sizes[:-1], 1)
            and table.data.ndim == 2
            and count.shape[-1:] == table.data.shape[:1]
            and np.array_equal(count.ravel(), np.arange(len(table.data)))
            and np.isfinite(table.data).all()
        ):
            node.op, node.inputs = LOOK_UP, [table, indices]
            return


def replace_patterns(dag: Dag, fixed: Set[Node]) -> None:
    if not any(node.op in (ERF, TANH, MIN, SQRT, EQUAL, SIGMOID) for node in dag.nodes):
        return
    nodes = [
        node
        for node in dag.nodes
        if not (node.op.follows_numpy or node.op.from_user or node.after or node in fixed)
        and node.has_fixed_operands
    ]
    matcher = _Matcher(nodes)
    for node in nodes:
        if node.op in (MUL, DIV, MATMUL) and has_simd_dtype(node):
            rewrite = _as_look_up if node.op == MATMUL else _as_activation
            rewrite(node, matcher)
