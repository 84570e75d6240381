"""Support vector machines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, Array
from ge_core.kernels.ufuncs import _coupling
from ge_core.onnx.ml.parts import (
    Attrs,
    as_rows,
    class_labels,
    label_at,
    numbers_of,
    transformed,
)
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.gufunc import gufunc_operator

_LEAST_PROBABILITY = 1e-7


def _similarities(scope: Scope, x: Edge, vectors: Array, attrs: Attrs) -> Any:
    """The kernel function of each row and each support vector."""
    kind = attrs.pop("kernel_type", b"LINEAR")
    gamma, offset, degree = numbers_of(attrs, "kernel_params").tolist() or (0, 0, 0)
    if kind == b"RBF":
        # In float64 and about the vectors' mean, since the terms of a squared distance cancel.
        centre = vectors.mean(0, FLOAT64)
        x, vectors = scope.Sub(scope.cast(x, FLOAT64), centre), vectors - centre
        x = scope.Concat(x, scope.ReduceSumSquare(x, [1]), axis=1)
        weights = gamma * np.vstack([2 * vectors.T, -np.ones(len(vectors))])
        exponents = scope.Gemm(x, weights, -gamma * np.square(vectors).sum(1))
        return scope.Exp(scope.cast(exponents, FLOAT32))
    if kind == b"LINEAR":
        return scope.Gemm(x, vectors, transB=True)
    y = scope.Gemm(x, vectors, np.full(len(vectors), offset, FLOAT32), alpha=gamma, transB=True)
    if kind == b"SIGMOID":
        return scope.Tanh(y)
    if kind != b"POLY":
        raise GraphError(f"its kernel_type is LINEAR, POLY, RBF or SIGMOID, not {kind!r}")
    return scope.Mul(scope.Mul(y, y), y) if degree == 3 else scope.Pow(y, degree)


def _margins(scope: Scope, x: Edge, weights: Array, attrs: Attrs) -> Any:
    """The decision values of each row. `weights` has a row for each support vector, or if there are
    none, for each feature."""
    vectors, offsets = numbers_of(attrs, "support_vectors"), numbers_of(attrs, "rho")
    if len(vectors):
        x = _similarities(scope, x, vectors.reshape(len(weights), -1), attrs)
    for unused in "kernel_type", "kernel_params":
        attrs.pop(unused, None)
    return scope.Gemm(x, weights, offsets if len(vectors) else offsets[:1])


def _regressor(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    attrs.pop("n_supports", None)  # the coefficients already give this count
    scores = _margins(
        scope, as_rows(scope, inputs), numbers_of(attrs, "coefficients")[:, None], attrs
    )
    if attrs.pop("one_class", 0):
        scores = scope.Where(scope.Greater(scores, 0), np.float32(1), np.float32(-1))
    return [transformed(scope, scores, attrs.pop("post_transform", b"NONE"))]


def _pair_weights(coefficients: Array, counts: Array) -> Array:
    """A column for each pair of classes. A vector has a coefficient for each class but its own."""
    if (counts < 0).any() or len(coefficients) != counts.sum() * (len(counts) - 1):
        raise GraphError("each support vector needs a coefficient for each other class")
    owners = np.repeat(np.arange(len(counts)), counts)[:, None]
    table = coefficients.reshape(-1, len(owners)).T
    first, second = np.triu_indices(len(counts), 1)
    return np.where(owners == first, table[:, second - 1], (owners == second) * table[:, first])


def _elected(scope: Scope, margins: Edge, count: int) -> Any:
    """The class with the most votes, where a positive margin is a vote for the first class of its
    pair."""
    first, second = (np.eye(count, dtype=FLOAT32)[side] for side in np.triu_indices(count, 1))
    votes = scope.Gemm(
        scope.cast(scope.Greater(margins, 0), FLOAT32), first - second, second.sum(0)
    )
    return scope.ArgMax(votes, axis=1, keepdims=False)


def _probabilities(scope: Scope, margins: Edge, slopes: Array, shifts: Array, count: int) -> Any:
    wins = scope.cast(scope.Sigmoid(scope.Sub(scope.Mul(margins, -slopes), shifts)), FLOAT64)
    wins = scope.Clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return scope.cast(scope.emit(gufunc_operator(_coupling.couple), wins, k=count)[0], FLOAT32)


def _classifier(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    """Expands SVMClassifier, as a linear model or as a vote between each pair of classes."""
    x, labels = as_rows(scope, inputs), class_labels(attrs, "classlabels_ints")
    coefficients = numbers_of(attrs, "coefficients")
    counts = numbers_of(attrs, "vectors_per_class", INT64)
    slopes, shifts = numbers_of(attrs, "prob_a"), numbers_of(attrs, "prob_b")
    if not counts.any():
        scores = _margins(scope, x, coefficients.reshape(len(labels), -1).T, attrs)
        best = scope.ArgMax(scores, axis=1, keepdims=False)
    elif len(counts) != len(labels) or len(labels) < 2:
        raise GraphError("it needs two classes or more, and a count of vectors for each")
    else:
        scores = _margins(scope, x, _pair_weights(coefficients, counts), attrs)
        best = _elected(scope, scores, len(labels))
        if len(slopes):
            scores = _probabilities(scope, scores, slopes, shifts, len(labels))
        elif len(labels) == 2:
            scores = scope.Concat(scope.Neg(scores), scores, axis=1)
    transform = attrs.pop("post_transform", b"NONE")
    return label_at(scope, labels, best), transformed(scope, scores, transform)


EXPANSIONS: dict[str, Expansion] = {"SVMClassifier": _classifier, "SVMRegressor": _regressor}
