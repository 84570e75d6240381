"""What the models of ai.onnx.ml share: attributes, labels and the last transform."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, INT64, OBJECT, Array
from ge_core.onnx.scope import Scope

Attrs = dict[str, Any]


def numbers_of(attrs: Attrs, name: str, dtype: Any = FLOAT32) -> Array:
    return np.asarray(attrs.pop(f"{name}_as_tensor", attrs.pop(name, [])), dtype).ravel()


def texts_of(attrs: Attrs, name: str) -> Array:
    return np.array([text.decode() for text in attrs.pop(name, [])], OBJECT)


def as_rows(scope: Scope, inputs: Sequence[Edge], dtype: Any = FLOAT32) -> Any:
    """The one input, as a matrix."""
    (x,) = inputs
    if x.shape is not None and len(x.shape) == 2:
        return scope.cast(x, dtype)
    return scope.Flatten(scope.cast(x, dtype), axis=-1)


def class_labels(attrs: Attrs, integers: str) -> Array:
    strings, numbers = texts_of(attrs, "classlabels_strings"), numbers_of(attrs, integers, INT64)
    if bool(len(strings)) == bool(len(numbers)):
        raise GraphError("it needs class labels, either strings or integers")
    return strings if len(strings) else numbers


def label_at(scope: Scope, labels: Array, position: Edge) -> Any:
    if labels.dtype == INT64 and np.array_equal(labels, range(len(labels))):
        return position
    if labels.dtype != OBJECT:
        return scope.Gather(labels, position)
    scope.labels.tables[position] = labels
    return position


def _probit(scope: Scope, scores: Edge) -> Any:
    """The probit of the scores, by Winitzki's approximation of the inverse error function, as in
    onnxruntime."""
    x = scope.Sub(scope.Mul(scores, 2), 1)
    logarithm = scope.Log(scope.Mul(scope.Sub(1, x), scope.Add(x, 1)))
    middle = scope.Add(scope.Mul(logarithm, 0.5), 2 / (math.pi * 0.147))
    root = scope.Sqrt(scope.Sub(scope.Mul(middle, middle), scope.Div(logarithm, 0.147)))
    return scope.Mul(scope.Mul(scope.Sign(x), math.sqrt(2)), scope.Sqrt(scope.Sub(root, middle)))


def _softmax_of_non_zeros(scope: Scope, scores: Edge) -> Any:
    powers = scope.Exp(scope.Sub(scores, scope.ReduceMax(scores, [-1])))
    kept = scope.Where(scope.Greater(scope.Abs(scores), 1e-7), powers, 0)
    return scope.Div(kept, scope.ReduceSum(kept, [-1]))


# In the order of their codes.
TRANSFORMS: dict[bytes, Any] = {
    b"NONE": lambda scope, scores: scores,
    b"SOFTMAX": lambda scope, scores: scope.Softmax(scores),
    b"LOGISTIC": lambda scope, scores: scope.Sigmoid(scores),
    b"SOFTMAX_ZERO": _softmax_of_non_zeros,
    b"PROBIT": _probit,
}


def transformed(scope: Scope, scores: Edge, transform: bytes) -> Any:
    if transform not in TRANSFORMS:
        raise GraphError(f"its post_transform must be among {b', '.join(TRANSFORMS).decode()}")
    return TRANSFORMS[transform](scope, scores)
