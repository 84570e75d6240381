"""Layer normalisations, with the sums that come before them in a transformer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32
from ge_core.onnx.operands import check_rank, number, unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules
from ge_core.ops.composite import Builder, sizes
from ge_core.ops.statistics import root_mean_square

_EPSILON = 1e-12
_INT32 = np.dtype(np.int32)


def _summed(scope: Scope, x: Edge, skip: Edge, bias: Edge | None) -> Any:
    """x + bias + skip. The bias comes first, so that it can be fused into the product that made
    x."""
    return scope.Add(x if bias is None else scope.Add(x, bias), skip)


def _skip_norm(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    x, skip, gamma, beta, bias = unpacked(inputs, "input skip gamma beta? bias?")
    total, epsilon = _summed(scope, x, skip, bias), number(attrs, "epsilon", _EPSILON)
    return [*scope.LayerNormalization(total, gamma, beta, epsilon=epsilon, num_outputs=3), total]


def _rms_norm(scope: Scope, x: Edge, scale: Edge, axis: int, epsilon: float) -> tuple[Any, Any]:
    """The normalised x, and the reciprocal of its root mean square."""
    wide = scope.widened(x)
    root = scope.defer(root_mean_square, wide, axis=axis, epsilon=epsilon)
    y = scope.Mul(scope.cast(scope.Div(wide, root), scale.dtype), scale)
    return y, scope.cast(scope.Reciprocal(root), FLOAT32)


def simplified_norm(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    """Expands SimplifiedLayerNormalization, which onnxruntime puts in ONNX's own domain."""
    x, scale = unpacked(inputs, "X scale")
    attrs.pop("stash_type", None)
    axis = rules.integer(attrs.pop("axis", -1))
    return _rms_norm(scope, x, scale, axis, number(attrs, "epsilon", 1e-5))


def _skip_simplified_norm(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    x, skip, gamma, bias = unpacked(inputs, "input skip gamma bias?")
    total = _summed(scope, x, skip, bias)
    y, reciprocal = _rms_norm(scope, total, gamma, -1, number(attrs, "epsilon", _EPSILON))
    return [y, scope.ConstantOfShape(scope.Shape(reciprocal)), reciprocal, total]


def _first_positions(b: Builder, table: Edge, ids: Edge) -> Any:
    check_rank(ids, "input_ids", 2)
    if (length := sizes(ids)[1]) > sizes(table)[0]:
        raise GraphError(f"{length} tokens are more than its {table.sizes[0]} positions")
    return b.Slice(table, [0], [length])


def embedded_and_normalised(
    scope: Scope, inputs: Sequence[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    """Expands EmbedLayerNormalization, given all nine of its inputs."""
    ids, segment_ids, words, positions, segments, gamma, beta, mask, position_ids = inputs
    if (segment_ids is None) != (segments is None):
        raise GraphError("segment_ids and segment_embedding must be given together")
    if position_ids is None:
        placed = scope.defer(_first_positions, positions, ids)
    else:
        placed = scope.Gather(positions, position_ids)
    total = scope.Add(scope.Gather(words, ids), placed)
    if segments is not None:
        total = scope.Add(total, scope.Gather(segments, segment_ids))
    attrs.pop("mask_index_type", None)
    if mask is None:
        lengths = scope.ConstantOfShape(scope.Shape(ids, end=1), value=np.zeros((), _INT32))
    else:
        lengths = scope.ReduceSum(scope.cast(scope.Equal(mask, 1), _INT32), [1], keepdims=False)
    y = scope.LayerNormalization(total, gamma, beta, epsilon=number(attrs, "epsilon", _EPSILON))
    return [y, lengths, total]


def _embed(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    tables = "word_embedding position_embedding segment_embedding?"
    ports = f"input_ids segment_ids? {tables} gamma beta mask? position_ids?"
    return embedded_and_normalised(scope, unpacked(inputs, ports), attrs)


EXPANSIONS: dict[str, Expansion] = {
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_simplified_norm,
    "EmbedLayerNormalization": _embed,
}
