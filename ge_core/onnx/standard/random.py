"""The random operators. Each node has a stream of its own, which goes on from call to call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, DType
from ge_core.kernels._random import RandomStream
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.onnx.operands import check_rank, number, positive, unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import registry, rules
from ge_core.ops.composite import Builder, sizes
from ge_core.ops.gufunc import gufunc_operator
from ge_core.ops.random import DRAW

# (scope, shape, dtype, attrs) -> numbers
Distribution = Callable[[Scope, Edge, DType, dict[str, Any]], Edge]


def _drawn(scope: Scope, shape: Edge, attrs: dict[str, Any], is_normal: bool = False) -> Any:
    seed = attrs.pop("seed", None)
    stream = RandomStream(None if seed is None else int(seed))
    return scope.emit(DRAW, shape, stream=stream, is_normal=is_normal)


def _dtype(attrs: dict[str, Any], default: DType, kinds: str) -> DType:
    dtype = rules.element_type(attrs.pop("dtype")) if "dtype" in attrs else default
    if dtype.kind not in kinds:
        raise GraphError(f"it can't give {dtype} tensors")
    return dtype


def _normal(scope: Scope, shape: Edge, dtype: DType, attrs: dict[str, Any]) -> Any:
    x = scope.Mul(_drawn(scope, shape, attrs, is_normal=True), number(attrs, "scale", 1))
    return scope.cast(scope.Add(x, number(attrs, "mean", 0)), dtype)


def _uniform(scope: Scope, shape: Edge, dtype: DType, attrs: dict[str, Any]) -> Any:
    low, high = number(attrs, "low", 0), number(attrs, "high", 1)
    x = scope.cast(scope.Add(scope.Mul(_drawn(scope, shape, attrs), high - low), low), dtype)
    if low >= high:
        return x
    with np.errstate(over="ignore"):  # the cast may round up to `high`, which is excluded
        return scope.Min(x, np.nextafter(dtype.type(high), dtype.type(low)))


def _of_shape(
    distribution: Distribution, scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    unpacked(inputs, "")
    if "shape" not in attrs:
        raise GraphError("attribute 'shape' is missing")
    shape = scope.constant(rules.integers(attrs.pop("shape")), INT64)
    return [distribution(scope, shape, _dtype(attrs, FLOAT32, rules.FLOAT), attrs)]


def _like(
    distribution: Distribution, scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    (x,) = unpacked(inputs, "input")
    return [distribution(scope, scope.Shape(x), _dtype(attrs, x.dtype, rules.FLOAT), attrs)]


def _bernoulli(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    (x,) = unpacked(inputs, "input")
    is_one = scope.Less(_drawn(scope, scope.Shape(x), attrs), scope.cast(x, FLOAT64))
    return [scope.cast(is_one, _dtype(attrs, x.dtype, "biuf"))]


def _chosen_classes(b: Builder, fractions: Edge, logits: Edge) -> Any:
    """Inverts each row's cumulative distribution. As in onnxruntime, a class whose logit isn't
    finite is never chosen."""
    check_rank(logits, "input", 2)
    if sizes(logits)[1] == 0:
        raise GraphError("it needs at least one class")
    x = b.cast(logits, FLOAT64)
    x = b.Where(b.Less(b.Abs(x), math.inf), x, -math.inf)
    totals = b.Unsqueeze(b.CumSum(b.Softmax(x), 1), [1])
    bounds, total = b.Slice(totals, [0], [-1], [2]), b.Gather(totals, -1, axis=2)
    found = b.emit(gufunc_operator(_ufuncs.search_right), bounds, b.Mul(fractions, total))
    return b.cast(found, FLOAT64)


def _multinomial(
    scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    (x,), count = unpacked(inputs, "input"), positive(attrs, "sample_size", 1)
    fractions = _drawn(scope, scope.Concat(scope.Shape(x, end=1), [count], axis=0), attrs)
    classes = scope.defer(_chosen_classes, fractions, x)
    return [scope.cast(classes, _dtype(attrs, np.dtype(np.int32), "i"))]


def _dropout(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    x, ratio, training = unpacked(inputs, "data ratio? training_mode?")
    if training is None or (training.data is not None and not training.data.any()):
        op, given = registry.built_in("Dropout"), {**attrs, "num_outputs": 2}
        attrs.clear()
        return registry.add_operation(scope.dag, op, inputs, given, scope.opsets[""], name).outputs
    ratio = scope.constant(0.5) if ratio is None else scope.cast(scope.reshape(ratio), FLOAT64)
    ratio = scope.Where(scope.reshape(training), ratio, 0)
    is_kept = scope.GreaterOrEqual(_drawn(scope, scope.Shape(x), attrs), ratio)
    scale = scope.cast(scope.Reciprocal(scope.Sub(1, ratio)), x.dtype)
    return [scope.Where(is_kept, scope.Mul(x, scale), 0), is_kept]


EXPANSIONS: dict[str, Expansion] = {
    "RandomNormal": partial(_of_shape, _normal),
    "RandomUniform": partial(_of_shape, _uniform),
    "RandomNormalLike": partial(_like, _normal),
    "RandomUniformLike": partial(_like, _uniform),
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "Dropout": _dropout,
}
