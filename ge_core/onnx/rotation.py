"""Rotary embeddings, which turn pairs of features by angles that depend on their position."""

from __future__ import annotations

from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.onnx.operands import check_rank
from ge_core.ops.composite import Builder, sizes


def rotated(
    b: Builder, x: Edge, positions: Edge | None, cos: Edge, sin: Edge, interleaved: bool
) -> Any:
    """Applies a rotary embedding to `x`, which is [batch, head, position, feature].

    `positions` is [batch, position]. The tables have a column for each pair of features that turns,
    and any further features stay as they are. Without `positions`, the tables already have a row
    for each position.
    """
    check_rank(cos, "cos_cache", 3 if positions is None else 2)
    *outer, width = sizes(x)
    if 2 * (half := sizes(cos)[-1]) > width:
        raise GraphError(f"cos_cache turns {2 * half} features, and a head has only {width}")
    if positions is not None:
        check_rank(positions, "position_ids", 2)
        cos, sin = (b.Gather(table, positions) for table in (cos, sin))
    axis = 4 if interleaved else 3  # of a pair's two members

    def in_pairs(first: Edge, second: Edge) -> Any:
        return b.Concat(*(b.Unsqueeze(side, [1, axis]) for side in (first, second)), axis=axis)

    turning = b.Slice(x, [0], [2 * half], [3])
    pairs = b.reshape(turning, *outer, *((half, 2) if interleaved else (2, half)))
    crossed = b.Mul(b.flipped(pairs, axis), in_pairs(b.Neg(sin), sin))
    y = b.reshape(b.Add(b.Mul(pairs, in_pairs(cos, cos)), crossed), *outer, 2 * half)
    return y if 2 * half == width else b.Concat(y, b.Slice(x, [2 * half], [width], [3]), axis=3)
