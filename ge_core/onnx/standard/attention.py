"""Attention and RotaryEmbedding. The spec's functions for them are slow to load and to run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError, Unsupported
from ge_core.graph.edge import Edge
from ge_core.graph.types import BOOL, FLOAT32, FLOAT64, INT64
from ge_core.onnx import heads
from ge_core.onnx.operands import check_rank, number, unpacked
from ge_core.onnx.rotation import rotated
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules
from ge_core.ops.composite import Builder, sizes


def _by_heads(b: Builder, x: Edge, count: int) -> Any:
    if check_rank(x, "its input", 3, 4) == 4:
        return x
    if count < 1:
        raise GraphError("an input of rank 3 needs its number of heads")
    return heads.split_heads(b, x, count)


def _laid_out_like(b: Builder, y: Edge, given: Edge) -> Any:
    return y if len(given.dims) == 4 else heads.joined_heads(b, y)


def _mask_bias(b: Builder, key: Edge, mask: Edge) -> Any:
    """The mask as a bias for the scores. Keys beyond the end of a short mask are hidden."""
    check_rank(mask, "attn_mask", 1, 2, 3, 4)
    zero, missing = b.constant(0, key.dtype), sizes(key)[2] - sizes(mask)[-1]
    bias = b.Where(mask, zero, -math.inf) if mask.dtype == BOOL else b.cast(mask, key.dtype)
    return b.Pad(bias, [0, missing], -math.inf, [-1]) if missing > 0 else bias


def _padding_bias(b: Builder, key: Edge, lengths: Edge) -> Any:
    is_seen = b.Less(b.count(sizes(key)[2]), b.Reshape(lengths, [-1, 1, 1, 1]))
    return b.Where(is_seen, b.constant(0, key.dtype), -math.inf)


def _window(attrs: dict[str, Any]) -> dict[str, int]:
    left, right = (rules.integer(attrs.pop(f"{x}_window_size", -1)) for x in ("left", "right"))
    if min(left, right) < -1:
        raise GraphError("the size of a window must be -1 or more")
    return {"left": left, "right": 0 if attrs.pop("is_causal", 0) else right}


def _attention(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    """Expands Attention. Its outputs are the result, the keys, the values and the chosen scores."""
    ports = "Q K V attn_mask? past_key? past_value? nonpad_kv_seqlen?"
    q, k, v, mask, past_key, past_value, lengths = unpacked(inputs, ports)
    precision = rules.element_type(attrs.pop("softmax_precision", q.dtype))
    if q.dtype not in (FLOAT32, FLOAT64) or not q.dtype == v.dtype == precision:
        raise Unsupported  # the spec's function says where to round
    if (past_key is None) != (past_value is None):
        raise GraphError("past_key and past_value must be given together")
    count, groups = (rules.integer(attrs.pop(f"{side}_num_heads", 0)) for side in ("q", "kv"))
    query = scope.defer(_by_heads, q, count=count)
    key, value = (scope.defer(_by_heads, x, count=groups) for x in (k, v))
    biases, offset, window = [], scope.constant(0, INT64), _window(attrs)
    if past_key is not None:
        key, value = scope.Concat(past_key, key, axis=2), scope.Concat(past_value, value, axis=2)
        offset = scope.Shape(past_key, start=2, end=3)
    elif lengths is not None:
        offset = scope.Sub(lengths, scope.Shape(query, start=2, end=3))
    if lengths is not None:
        biases.append(scope.defer(_padding_bias, key, lengths))
    if mask is not None:
        biases.append(scope.defer(_mask_bias, key, mask))
    may_hide_all = bool(biases) or window["left"] >= 0
    if max(window.values()) >= 0:
        biases.append(scope.defer(heads.window_bias, query, key, offset, **window))

    scale = number(attrs, "scale", 0) if "scale" in attrs else None
    raw = heads.scores_of(scope, query, key, scale)
    capped = heads.capped(scope, raw, number(attrs, "softcap", 0))
    bias = scope.Sum(*biases) if biases[1:] else next(iter(biases), None)
    scores = heads.with_biases(scope, capped, [bias])
    weights = scope.Softmax(scores)
    y = scope.defer(heads.shared_product, weights, value)
    if may_hide_all:  # a query that sees no key gives zeros, and not NaN
        is_blind = scope.Equal(scope.ReduceMax(bias, [-1]), -math.inf)
        y, weights = (scope.Where(is_blind, 0, x) for x in (y, weights))
    if (mode := attrs.pop("qk_matmul_output_mode", 0)) not in range(4):
        raise GraphError(f"qk_matmul_output_mode must be from 0 to 3, not {mode!r}")
    return [scope.defer(_laid_out_like, y, q), key, value, (raw, capped, scores, weights)[mode]]


def _rotary(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    x, cos, sin, positions = unpacked(inputs, "X cos_cache sin_cache position_ids?")
    by_heads = scope.defer(_by_heads, x, count=rules.integer(attrs.pop("num_heads", 0)))
    if turned := rules.integer(attrs.pop("rotary_embedding_dim", 0)):
        cos, sin = (scope.Slice(table, [0], [turned // 2], [-1]) for table in (cos, sin))
    is_interleaved = bool(attrs.pop("interleaved", 0))
    y = scope.defer(rotated, by_heads, positions, cos, sin, interleaved=is_interleaved)
    return [scope.defer(_laid_out_like, y, x)]


EXPANSIONS: dict[str, Expansion] = {"Attention": _attention, "RotaryEmbedding": _rotary}
