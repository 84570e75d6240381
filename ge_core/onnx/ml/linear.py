"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64
from ge_core.onnx.ml.parts import (
    Attrs,
    as_rows,
    class_labels,
    label_at,
    numbers_of,
    transformed,
)
from ge_core.onnx.scope import Expansion, Scope


def _linear(scope: Scope, x: Edge, attrs: Attrs, count: int) -> Any:
    weights, intercepts = numbers_of(attrs, "coefficients"), numbers_of(attrs, "intercepts")
    bias = intercepts if len(intercepts) else None
    return scope.Gemm(x, weights.reshape(max(count, 0), -1), bias, transB=True)


def _linear_classifier(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    labels = class_labels(attrs, "classlabels_ints")
    attrs.pop("multi_class", None)  # it says how the model was trained
    count = len(attrs.get("intercepts", labels))
    if count != len(labels) and (count, len(labels)) != (1, 2):
        raise GraphError("it needs a score for each class, or one for two classes")
    scores = _linear(scope, as_rows(scope, inputs), attrs, count)
    transform = attrs.pop("post_transform", b"NONE")
    if count == len(labels):
        best = scope.ArgMax(scores, axis=1, keepdims=False)
    else:  # the one score is for the second class
        best = scope.cast(scope.Greater(scope.Squeeze(scores, [1]), 0), INT64)
        scores = scope.Concat(scope.Sub(int(transform == b"NONE"), scores), scores, axis=1)
    return label_at(scope, labels, best), transformed(scope, scores, transform)


def _linear_regressor(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    scores = _linear(scope, as_rows(scope, inputs), attrs, attrs.pop("targets", 1))
    return [transformed(scope, scores, attrs.pop("post_transform", b"NONE"))]


EXPANSIONS: dict[str, Expansion] = {
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
}
