"""Scaled dot-product attention, on tensors of [batch, head, position, feature]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, NotKnownYet
from ge_core.onnx.operands import check_rank
from ge_core.ops.composite import Builder


def split_heads(b: Builder, x: Edge, count: int) -> Any:
    """From [batch, position, head * feature]. It needs the rank, as do the others that take one
    tensor, so use `Builder.defer`."""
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
    """Scaling the query leaves the product free to add a mask as it finishes."""
    return b.MatMul(b.defer(_scaled, query, scale=scale), b.Transpose(key, perm=[0, 1, 3, 2]))


def with_biases(b: Builder, scores: Edge, biases: Sequence[Edge | None]) -> Any:
    present = [*filter(None, biases)]
    return b.Add(scores, b.Sum(*present) if present[1:] else present[0]) if present else scores
