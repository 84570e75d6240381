"""RotaryEmbedding, as onnxruntime defined it before ONNX had its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64
from ge_core.onnx import heads
from ge_core.onnx.operands import check_rank, unpacked
from ge_core.onnx.rotation import rotated
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules
from ge_core.ops.composite import Builder, sizes


def _rotary_embedding(b: Builder, x: Edge, ids: Edge, cos: Edge, sin: Edge, **attrs: int) -> Any:
    is_joined, turned = check_rank(x, "input", 3, 4) == 3, attrs["rotary_embedding_dim"]
    check_rank(cos, "cos_cache", 2)
    if turned:
        cos, sin = (b.Slice(table, [0], [turned // 2], [1]) for table in (cos, sin))
    if is_joined:
        count = attrs["num_heads"] or sizes(x)[2] // (2 * sizes(cos)[1] or 1)
        x = heads.split_heads(b, x, max(count, 1))
    if check_rank(ids, "position_ids", 0, 1, 2) < 2:  # the first position alone
        ids = b.Add(b.reshape(b.cast(ids, INT64), 1, 1), b.count(sizes(x)[2]))
    y = rotated(b, x, ids, cos, sin, bool(attrs["interleaved"]))
    return heads.joined_heads(b, y) if is_joined else y


def _rotary(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    if attrs.pop("is_packed_batching", 0) or attrs.pop("scale", 1) != 1:
        raise GraphError("is_packed_batching and scale are not supported")
    keys = "interleaved", "num_heads", "rotary_embedding_dim"
    settings = {key: rules.integer(attrs.pop(key, 0)) for key in keys}
    if min(settings.values()) < 0:
        raise GraphError(f"none of {', '.join(keys)} may be negative")
    operands = unpacked(inputs, "input position_ids cos_cache sin_cache")
    return [scope.defer(_rotary_embedding, *operands, **settings)]


EXPANSIONS: dict[str, Expansion] = {"RotaryEmbedding": _rotary}
