"""Attention and MultiHeadAttention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, format_shape
from ge_core.onnx import heads
from ge_core.onnx.operands import check_rank, number, positive, unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules
from ge_core.ops.composite import Builder, sizes


def _is_within_bounds(b: Builder, bounds: Edge, batch: int, total: int) -> Any:
    """A mask of the positions inside each sequence. `bounds` has each sequence's end, and then
    perhaps each sequence's start."""
    positions, count = b.count(total), sizes(bounds)[0]
    column = b.reshape(b.cast(bounds, INT64), count, 1, 1, 1)
    if count == batch:
        return b.Less(positions, column)
    if count != 2 * batch:
        raise GraphError(f"a mask of rank 1 needs {batch} or {2 * batch} items, not {count}")
    ends, starts = b.Split(column, num_outputs=2)
    return b.And(b.Less(positions, ends), b.GreaterOrEqual(positions, starts))


def _mask_bias(b: Builder, key: Edge, mask: Edge, fill: float) -> Any:
    """`fill` for the keys that the mask hides, and 0 for the others."""
    rules.check_kind(mask.dtype, "i")
    rank, (batch, _, total, _) = check_rank(mask, "the mask", 1, 2, 3), sizes(key)
    if rank == 1:
        is_seen = _is_within_bounds(b, mask, batch, total)
    elif sizes(mask)[-1] == total:
        is_seen = b.Unsqueeze(b.Greater(mask, 0), [1, 2] if rank == 2 else [1])
    elif rank == 2 and mask.sizes[1] == 1:  # it would shift all of a row's scores alike
        return b.constant(0, key.dtype)
    else:
        raise GraphError(f"a mask of shape {format_shape(mask.sizes)} doesn't fit {total} keys")
    return b.Where(is_seen, 0, b.constant(fill, key.dtype))


def _causal_bias(b: Builder, query: Edge, new_key: Edge, key: Edge) -> Any:
    """Hides the keys that come after a query. The first query is level with the first new key, and
    the last sees every key."""
    length, total = sizes(query)[2], sizes(key)[2]
    rows = b.along(b.count(length), 0, 2)
    is_later = b.Greater(b.count(total), b.Add(rows, total - sizes(new_key)[2]))
    return b.Where(b.And(is_later, b.Less(rows, length - 1)), np.finfo(query.dtype).min, 0)


def _attend(
    scope: Scope,
    projections: Sequence[Edge],
    pasts: Sequence[Edge] | None,
    mask: Edge | None,
    bias: Edge | None,
    attrs: dict[str, Any],
) -> tuple[Any, Any, Any]:
    """Computes attention from the query, key and value, each split into heads. Returns the result,
    and all the keys and values, past ones included."""
    query, key, value = projections
    if pasts is not None:
        key, value = (scope.Concat(*pair, axis=2) for pair in zip(pasts, (key, value), strict=True))
    fill = number(attrs, "mask_filter_value", -10_000)
    biases = [bias, mask and scope.defer(_mask_bias, key, mask, fill=fill)]
    if attrs.pop("unidirectional", 0):
        biases.append(scope.defer(_causal_bias, query, projections[1], key))
    scores = heads.scores_of(scope, query, key, number(attrs, "scale", 0) or None)
    weights = scope.Softmax(heads.with_biases(scope, scores, biases))
    return scope.defer(heads.joined_heads, scope.MatMul(weights, value)), key, value


def attention_of_projection(
    scope: Scope,
    qkv: Edge,
    mask: Edge | None,
    past: Edge | None,
    bias: Edge | None,
    attrs: dict[str, Any],
) -> list[Edge]:
    """Attention's output and its present state, from `input @ weights + bias`.

    `bias` is attention_bias. It pops all of Attention's attributes.
    """
    for key in ("do_rotary", "past_present_share_buffer"):
        if attrs.pop(key, 0):
            raise GraphError(f"{key} is not supported")
    attrs.pop("rotary_embedding_dim", None)
    count, widths = positive(attrs, "num_heads"), attrs.pop("qkv_hidden_sizes", None)
    if widths and len(widths) != 3:
        raise GraphError(f"qkv_hidden_sizes must be three sizes, not {widths}")
    parts = scope.Split(qkv, widths or None, axis=-1, num_outputs=3)
    projections = [scope.defer(heads.split_heads, part, count=count) for part in parts]
    pasts = None if past is None else [scope.Gather(past, half) for half in (0, 1)]
    y, *state = _attend(scope, projections, pasts, mask, bias, attrs)
    if widths and widths[1] != widths[2]:  # keys and values then make no one tensor
        return [y]
    return [y, scope.Concat(*(scope.Unsqueeze(half, [0]) for half in state), axis=0)]


def _attention(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    ports = "input weights bias? mask_index? past? attention_bias? past_sequence_length?"
    x, weights, bias, mask, past, attention_bias, _ = unpacked(inputs, ports)
    qkv = scope.MatMul(x, weights)
    qkv = qkv if bias is None else scope.Add(qkv, bias)
    return attention_of_projection(scope, qkv, mask, past, attention_bias, attrs)


def _projection(
    b: Builder, query: Edge, key: Edge | None, value: Edge | None, bias: Edge | None, **attrs: int
) -> Any:
    """MultiHeadAttention's query, key or value by heads, as attrs["index"] is 0, 1 or 2."""
    index, count = attrs["index"], attrs["count"]
    x: Any
    if key is None:
        check_rank(query, "a query that is packed with its key and value", 5)
        x = b.Gather(query, index, axis=3)
    elif value is None and index:
        check_rank(key, "a key that is packed with its value", 5)
        x = b.Gather(key, index - 1, axis=3)
    else:
        x = value if index == 2 else key if index else query
        if index and len(x.dims) == 4:  # a cache, which has had its bias
            return x
    if len(x.dims) == 4:
        x = b.Reshape(x, [0, 0, -1])
    if bias is not None:
        width = sizes(query)[-1] * (count if key is None else 1)
        x = b.Add(
            x, b.Slice(bias, [index * width], [(index + 1) * width if index < 2 else 1 << 62])
        )
    return heads.split_heads(b, x, count)


def _multi_head(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    if any(inputs[8:]):
        raise GraphError("past_sequence_length and cache_indirection are not supported")
    ports = "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value?"
    *given, mask, bias, past_key, past_value = unpacked(inputs, ports)
    if (past_key is None) != (past_value is None):
        raise GraphError("past_key and past_value must be given together")
    count = positive(attrs, "num_heads")
    projections = [scope.defer(_projection, *given, index=i, count=count) for i in range(3)]
    return _attend(scope, projections, past_key and [past_key, past_value], mask, bias, attrs)


EXPANSIONS: dict[str, Expansion] = {"Attention": _attention, "MultiHeadAttention": _multi_head}
