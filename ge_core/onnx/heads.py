"""Scaled dot-product attention, on tensors of [batch, head, position, feature].

The functions that read ranks or sizes are for `Builder.defer`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, NotKnownYet
from ge_core.onnx.operands import check_rank
from ge_core.ops.composite import Builder, sizes


def split_heads(b: Builder, x: Edge, count: int) -> Any:
    """Turns [batch, position, head * feature] into [batch, head, position, feature]."""
    check_rank(x, "each of query, key and value", 3)
    if not isinstance(width := x.dims[2], int):
        raise NotKnownYet
    if width % count:
        raise GraphError(f"{width} features don't divide into {count} heads")
    return b.Transpose(b.Reshape(x, [0, 0, count, width // count]), perm=[0, 2, 1, 3])


def joined_heads(b: Builder, x: Edge) -> Any:
    if not (isinstance(count := x.dims[1], int) and isinstance(width := x.dims[3], int)):
        raise NotKnownYet
    return b.Reshape(b.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, count * width])


def _scaled(b: Builder, query: Edge, scale: float | None) -> Any:
    if scale is None:
        if not isinstance(width := query.dims[-1], int):
            raise NotKnownYet
        scale = 1 / math.sqrt(int(width) or 1)
    return b.Mul(query, scale)


def scores_of(b: Builder, query: Edge, key: Edge, scale: float | None) -> Any:
    """The scaled products of queries and keys. It scales the query, which leaves the product free
    to add a mask as it finishes."""
    query = b.defer(_scaled, query, scale=scale)
    return b.defer(shared_product, query, b.Transpose(key, perm=[0, 1, 3, 2]))


def with_biases(b: Builder, scores: Edge, biases: Sequence[Edge | None]) -> Any:
    present = [*filter(None, biases)]
    return b.Add(scores, b.Sum(*present) if present[1:] else present[0]) if present else scores


def shared_product(b: Builder, x: Edge, shared: Edge) -> Any:
    """`x @ shared`, where each head of `shared` serves several consecutive heads of `x`."""
    for edge in x, shared:
        check_rank(edge, "a tensor of heads", 4)
    if isinstance(x.dims[1], int) and x.dims[1] == shared.dims[1]:
        return b.MatMul(x, shared)
    (batch, count, length, depth), groups = sizes(x), sizes(shared)[1]
    if not groups or count % groups:
        raise GraphError(f"{count} heads can't share {groups} heads of keys and values")
    y = b.MatMul(b.reshape(x, batch, groups, count // groups * length, depth), shared)
    return b.reshape(y, batch, count, length, shared.sizes[3])


def capped(b: Builder, scores: Edge, cap: float) -> Any:
    """Limits the scores softly to `cap`, unless that is 0."""
    return b.Mul(b.Tanh(b.Div(scores, cap)), cap) if cap else scores


def window_bias(b: Builder, query: Edge, key: Edge, offset: Edge, left: int, right: int) -> Any:
    """Hides the keys that are over `left` places before a query or `right` after it, where -1 is
    no bound. `offset` is the first query's place, for all of the batch or for each item."""
    own = b.Add(b.along(b.count(sizes(query)[2]), 0, 2), b.Reshape(offset, [-1, 1, 1, 1]))
    keys = b.count(sizes(key)[2])
    tests = [b.GreaterOrEqual(keys, b.Sub(own, left))] if left >= 0 else []
    tests += [b.LessOrEqual(keys, b.Add(own, right))] if right >= 0 else []
    return b.Where(reduce(b.And, tests), b.constant(0, query.dtype), -math.inf)
