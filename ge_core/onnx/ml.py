"""The models of ai.onnx.ml."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError, Unsupported
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, Array
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import trees
from ge_core.ops.labels import ZIP_MAP
from ge_core.ops.statistics import divided_by_norm
from ge_core.ops.trees import EQUAL, GREATER, LESS

Attrs = dict[str, Any]

_TESTS = {
    b"BRANCH_LEQ": LESS | EQUAL,
    b"BRANCH_LT": LESS,
    b"BRANCH_GTE": GREATER | EQUAL,
    b"BRANCH_GT": GREATER,
    b"BRANCH_EQ": EQUAL,
    b"BRANCH_NEQ": LESS | GREATER | trees.MISSING,
    b"LEAF": trees.LEAF,
}


def _numbers(attrs: Attrs, name: str, dtype: Any = FLOAT32) -> Array:
    return np.array(attrs.pop(f"{name}_as_tensor", attrs.pop(name, [])), dtype).ravel()


def _rows(scope: Scope, inputs: Sequence[Edge], dtype: Any = FLOAT32) -> Any:
    """The one input, as a matrix."""
    (x,) = inputs
    if x.shape is not None and len(x.shape) == 2:
        return scope.cast(x, dtype)
    return scope.Flatten(scope.cast(x, dtype), axis=-1)


def _class_labels(attrs: Attrs, integers: str) -> Array:
    strings = [text.decode() for text in attrs.pop("classlabels_strings", [])]
    numbers = _numbers(attrs, integers, INT64)
    if bool(strings) == bool(len(numbers)):
        raise GraphError("it needs class labels, either strings or integers")
    return np.array(strings, object) if strings else numbers


def _label_at(scope: Scope, labels: Array, position: Edge) -> Any:
    if labels.dtype == INT64:
        is_counting = np.array_equal(labels, range(len(labels)))
        return position if is_counting else scope.Gather(labels, position)
    scope.labels.tables[position] = labels
    return position


def _transformed(scope: Scope, scores: Edge, transform: bytes) -> Any:
    if transform not in (b"NONE", b"SOFTMAX", b"LOGISTIC"):
        raise Unsupported(f"post_transform {transform!r} is not supported")
    if transform == b"SOFTMAX":
        return scope.Softmax(scores)
    return scope.Sigmoid(scores) if transform == b"LOGISTIC" else scores


def _scaler(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), offset, scale = inputs, _numbers(attrs, "offset"), _numbers(attrs, "scale")
    wide = scope.cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    scaled = scope.Mul(scope.Sub(wide, offset.astype(wide.dtype)), scale.astype(wide.dtype))
    return [scope.cast(scaled, FLOAT32)]


def _normalizer(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (x,), norm = inputs, attrs.pop("norm", b"MAX")
    if norm not in (b"MAX", b"L1", b"L2"):
        raise GraphError(f"its norm is MAX, L1 or L2, not {norm!r}")
    x = scope.cast(x, FLOAT32)
    measure = getattr(scope, "ReduceMax" if norm == b"MAX" else f"Reduce{norm.decode()}")
    return [divided_by_norm(scope, x, measure(x, [-1]))]


def _linear(scope: Scope, x: Edge, attrs: Attrs, count: int) -> Any:
    weights, intercepts = _numbers(attrs, "coefficients"), _numbers(attrs, "intercepts")
    bias = intercepts if len(intercepts) else None
    return scope.Gemm(x, weights.reshape(max(count, 0), -1), bias, transB=True)


def _linear_classifier(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    labels = _class_labels(attrs, "classlabels_ints")
    attrs.pop("multi_class", None)  # it says how the model was trained
    if len(attrs.get("intercepts", labels)) != len(labels) or len(labels) == 1:
        raise Unsupported("it needs a score for each class")
    scores = _linear(scope, _rows(scope, inputs), attrs, len(labels))
    best = _label_at(scope, labels, scope.ArgMax(scores, axis=1, keepdims=False))
    return best, _transformed(scope, scores, attrs.pop("post_transform", b"NONE"))


def _linear_regressor(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    scores = _linear(scope, _rows(scope, inputs), attrs, attrs.pop("targets", 1))
    return [_transformed(scope, scores, attrs.pop("post_transform", b"NONE"))]


class _NodeFinder:
    """Maps pairs of a tree's id and a node's id to positions in the `nodes_*` attributes."""

    def __init__(self, tree_ids: Array, node_ids: Array) -> None:
        keys = self._keys(tree_ids, node_ids)
        self._order = np.argsort(keys, kind="stable")
        self._sorted = keys[self._order]
        if not len(keys) or (np.diff(self._sorted) == 0).any():
            raise GraphError("it needs nodes, each with an id of its own")

    @staticmethod
    def _keys(tree_ids: Array, node_ids: Array) -> Array:
        if len(tree_ids) != len(node_ids) or ((tree_ids | node_ids) >> 31).any():
            raise GraphError("its ids must come in pairs, and be from 0 to 2^31 - 1")
        return np.asarray(tree_ids << 32 | node_ids)

    def __call__(self, tree_ids: Array, node_ids: Array) -> Array:
        keys = self._keys(tree_ids, node_ids)
        places = np.minimum(np.searchsorted(self._sorted, keys), len(self._sorted) - 1)
        if (self._sorted[places] != keys).any():
            raise GraphError("it refers to a node that it doesn't have")
        return self._order[places]


def _forest(scope: Scope, x: Edge, attrs: Attrs, prefix: str, targets: int) -> tuple[Any, int]:
    """Adds a tree ensemble. Returns its float64 totals, without base values, and its tree count."""
    columns = "treeids", "nodeids", "featureids", "falsenodeids", "truenodeids"
    tree_ids, node_ids, features, *branches = (
        _numbers(attrs, f"nodes_{column}", INT64) for column in columns
    )
    tracks_true = _numbers(attrs, "nodes_missing_value_tracks_true", INT64)
    _numbers(attrs, "nodes_hitrates")  # only a hint about speed
    modes, thresholds = attrs.pop("nodes_modes", []), _numbers(attrs, "nodes_values", FLOAT64)
    if not _TESTS.keys() >= {*modes}:
        raise GraphError(f"its nodes' modes must be among {b', '.join(_TESTS).decode()}")
    tests = np.array([*map(_TESTS.__getitem__, modes)], INT64)
    if len({*map(len, (tree_ids, features, *branches, tests, thresholds))}) > 1:
        raise GraphError("the lists that describe its nodes differ in length")
    if len(tracks_true):
        tests |= (tracks_true != 0) * trees.MISSING
    find, is_fork = _NodeFinder(tree_ids, node_ids), tests != trees.LEAF
    children = np.zeros((len(tests), 2), INT64)
    for side, ids in enumerate(branches):
        children[is_fork, side] = find(tree_ids[is_fork], ids[is_fork])
    roots = np.sort(np.unique(tree_ids, return_index=True)[1])

    *owners, chosen = (
        _numbers(attrs, f"{prefix}_{x}", INT64) for x in ("treeids", "nodeids", "ids")
    )
    votes = trees.Votes(find(*owners), chosen, _numbers(attrs, f"{prefix}_weights", FLOAT64))
    if len({*map(len, votes)}) > 1 or targets < 1 or ((chosen < 0) | (chosen >= targets)).any():
        raise GraphError(f"each of its weights must be for a leaf and one of {targets} targets")
    tables = trees.tables(trees.Forks(tests, features, thresholds, children), roots, votes)
    counts = {"trees": len(roots), "features": int(features[is_fork].max(initial=0)) + 1}
    totals = scope.emit(trees.SUM_TREES, x, *map(scope.constant, tables), targets=targets, **counts)
    return totals, len(roots)


def _with_base(scope: Scope, totals: Edge, base: Array) -> Any:
    if len(base) not in (0, 1, totals.dims[-1] if totals.shape else len(base)):
        raise GraphError(f"it has {len(base)} base values, not one for each target")
    return scope.cast(scope.Add(totals, base) if len(base) else totals, FLOAT32)


def _tree_regressor(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    aggregate = attrs.pop("aggregate_function", b"SUM")
    if aggregate not in (b"SUM", b"AVERAGE"):
        raise Unsupported(f"aggregate_function {aggregate!r} is not supported")
    x, targets = _rows(scope, inputs, FLOAT64), operator.index(attrs.pop("n_targets", 1))
    totals, count = _forest(scope, x, attrs, "target", targets)
    totals = scope.Div(totals, count) if aggregate == b"AVERAGE" else totals
    scores = _with_base(scope, totals, _numbers(attrs, "base_values", FLOAT64))
    return [_transformed(scope, scores, attrs.pop("post_transform", b"NONE"))]


def _tree_classifier(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    labels = _class_labels(attrs, "classlabels_int64s")
    base = _numbers(attrs, "base_values", FLOAT64)
    transform, x = attrs.pop("post_transform", b"NONE"), _rows(scope, inputs, FLOAT64)
    if len(labels) != 2 or len({*attrs.get("class_ids", [])}) != 1:
        scores = _with_base(scope, _forest(scope, x, attrs, "class", len(labels))[0], base)
    else:
        # The one score is for the second class: a probability, or else a margin.
        weights: Any = attrs.get("class_weights_as_tensor", attrs.get("class_weights", []))
        whole = int(transform == b"NONE" and np.min(weights, initial=0) >= 0)
        attrs["class_ids"] = [0] * len(attrs["class_ids"])
        score = _with_base(scope, _forest(scope, x, attrs, "class", 1)[0], base[-1:])
        scores = scope.Concat(scope.Sub(whole, score), score, axis=1)
    best = _label_at(scope, labels, scope.ArgMax(scores, axis=1, keepdims=False))
    return best, _transformed(scope, scores, transform)


def _zip_map(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    (scores,), labels = inputs, _class_labels(attrs, "classlabels_int64s")
    if len(keys := dict.fromkeys(labels.tolist())) < len(labels):
        raise GraphError("its labels must differ")
    return [scope.emit(ZIP_MAP, scope.cast(scores, FLOAT32), labels=keys)]


EXPANSIONS: dict[str, Expansion] = {
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "Normalizer": _normalizer,
    "Scaler": _scaler,
    "TreeEnsembleClassifier": _tree_classifier,
    "TreeEnsembleRegressor": _tree_regressor,
    "ZipMap": _zip_map,
}
