"""GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64
from ge_core.onnx import heads
from ge_core.onnx.operands import number, positive, unpacked
from ge_core.onnx.rotation import rotated
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules
from ge_core.ops.composite import Builder, sizes

_PORTS = (
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? "
    "position_ids? attention_bias?"
)


def _projections(scope: Scope, given: Sequence[Any], count: int, groups: int) -> Sequence[Edge]:
    """The query, key and value by heads. Without a key, the query holds all three."""
    if (given[1] is None) != (given[2] is None):
        raise GraphError("key and value must be given together")
    counts = [count, groups, groups]
    if given[1] is None:
        packed = scope.defer(heads.split_heads, given[0], count=sum(counts))
        return scope.Split(packed, counts, axis=1)  # type: ignore[no-any-return]
    return [scope.defer(heads.split_heads, x, count=n) for x, n in zip(given, counts, strict=True)]


def _positions(b: Builder, starts: Edge, query: Edge) -> Any:
    return b.Add(b.Reshape(starts, [-1, 1]), b.count(sizes(query)[2]))


def _present(scope: Scope, past: Edge | None, new: Edge, starts: Edge, total: Edge) -> Any:
    """The cache with the new keys or values in it. It grows to the total length, unless it was made
    with room for that."""
    if past is None:
        return new
    room = scope.Max(scope.Sub(total, scope.Shape(past, start=2, end=3)), 0)
    grown = scope.Pad(past, scope.Concat(scope.constant([0], INT64), room, axis=0), None, [2])
    return scope.TensorScatter(grown, new, starts)


def _attention(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    """Expands GroupQueryAttention. Its outputs are the result, and the caches of keys and
    values."""
    if any(inputs[len(_PORTS.split()) :]) or attrs.pop("smooth_softmax", 0) > 0:
        raise GraphError("sinks, smoothing, quantised caches and norms of heads are not supported")
    *given, past_key, past_value, lasts, total, cos, sin, ids, bias = unpacked(inputs, _PORTS)
    counts = positive(attrs, "num_heads"), positive(attrs, "kv_num_heads")
    query, key, value = _projections(scope, given, *counts)
    total, length = scope.reshape(scope.cast(total, INT64), 1), scope.Shape(query, start=2, end=3)
    # A first prompt starts at 0 even if it is padded. Later tokens end at their sequence's last.
    starts = scope.Sub(scope.Reshape(scope.cast(lasts, INT64), [-1]), scope.Sub(length, 1))
    starts = scope.Where(scope.Equal(length, total), 0, starts)
    is_interleaved = bool(attrs.pop("rotary_interleaved", 0))
    if attrs.pop("do_rotary", 0):
        if cos is None or sin is None:
            raise GraphError("do_rotary needs cos_cache and sin_cache")
        ids = ids or scope.defer(_positions, starts, query)
        query, key = (
            scope.defer(rotated, x, ids, cos, sin, interleaved=is_interleaved) for x in (query, key)
        )
    key = _present(scope, past_key, key, starts, total)
    value = _present(scope, past_value, value, starts, total)
    seen_key, seen_value = (scope.Slice(x, [0], total, [2]) for x in (key, value))
    left = max(rules.integer(attrs.pop("local_window_size", -1)) - 1, -1)
    window = scope.defer(heads.window_bias, query, seen_key, starts, left=left, right=0)
    scores = heads.scores_of(scope, query, seen_key, number(attrs, "scale", 0) or None)
    scores = heads.capped(scope, scores, number(attrs, "softcap", 0))
    weights = scope.Softmax(heads.with_biases(scope, scores, [window, bias]))
    y = scope.defer(heads.shared_product, weights, seen_value)
    return [scope.defer(heads.joined_heads, y), key, value]


EXPANSIONS: dict[str, Expansion] = {"GroupQueryAttention": _attention}
