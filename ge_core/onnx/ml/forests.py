"""Ensembles of decision trees."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, Array
from ge_core.onnx.ml.parts import (
    TRANSFORMS,
    Attrs,
    as_rows,
    class_labels,
    label_at,
    numbers_of,
    transformed,
)
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import tree_tables, trees
from ge_core.ops.trees import EQUAL, GREATER, LESS

# The forks are in the order of their codes.
_TESTS = {
    b"BRANCH_LEQ": LESS | EQUAL,
    b"BRANCH_LT": LESS,
    b"BRANCH_GTE": GREATER | EQUAL,
    b"BRANCH_GT": GREATER,
    b"BRANCH_EQ": EQUAL,
    b"BRANCH_NEQ": LESS | GREATER | trees.MISSING,
    b"LEAF": trees.LEAF,
}
_MEMBER = 6  # the code of a fork that looks for its feature in a set
_AGGREGATES = b"AVERAGE", b"SUM", b"MIN", b"MAX"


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


def _rows(scope: Scope, inputs: Sequence[Edge]) -> Any:
    """The input as a matrix, in the narrower of float32 and float64 that holds it."""
    is_narrow = all(np.can_cast(x.dtype, FLOAT32) for x in inputs)
    return as_rows(scope, inputs, FLOAT32 if is_narrow else FLOAT64)


def _totals(scope: Scope, x: Edge, forest: trees.Forest, targets: int, aggregate: bytes) -> Any:
    """Each row's aggregate of the trees' weights for each target, in float64, without base
    values."""
    forks, roots, votes = forest
    chosen = votes.targets
    if len({*map(len, votes)}) > 1 or targets < 1 or ((chosen < 0) | (chosen >= targets)).any():
        raise GraphError(f"each of its weights must be for a leaf and one of {targets} targets")
    if aggregate not in _AGGREGATES:
        raise GraphError(f"its aggregate_function must be among {b', '.join(_AGGREGATES).decode()}")
    extreme = {b"MIN": -1, b"MAX": 1}.get(aggregate, 0)
    tables = map(scope.constant, tree_tables.tables(forest, x.dtype, keeps_zeros=bool(extreme)))
    features = int(forks.features[forks.tests != trees.LEAF].max(initial=0)) + 1
    totals = scope.emit(
        trees.SUM_TREES, x, *tables, extreme=extreme, features=features, targets=targets
    )
    return scope.Div(totals, len(roots)) if aggregate == b"AVERAGE" else totals


def _forest(attrs: Attrs, prefix: str) -> trees.Forest:
    """Reads the forest from the attributes of TreeEnsembleClassifier or TreeEnsembleRegressor."""
    columns = "treeids", "nodeids", "featureids", "falsenodeids", "truenodeids"
    tree_ids, node_ids, features, *branches = (
        numbers_of(attrs, f"nodes_{column}", INT64) for column in columns
    )
    tracks_true = numbers_of(attrs, "nodes_missing_value_tracks_true", INT64)
    numbers_of(attrs, "nodes_hitrates")  # only a hint about speed
    modes, thresholds = attrs.pop("nodes_modes", []), numbers_of(attrs, "nodes_values", FLOAT64)
    try:
        tests = np.fromiter(map(_TESTS.__getitem__, modes), INT64, len(modes))
    except KeyError:
        raise GraphError(f"its nodes' modes must be among {b', '.join(_TESTS).decode()}") from None
    if len({*map(len, (tree_ids, features, *branches, tests, thresholds))}) > 1:
        raise GraphError("the lists that describe its nodes differ in length")
    if len(tracks_true):
        tests |= (tracks_true != 0) * trees.MISSING
    find, is_fork = _NodeFinder(tree_ids, node_ids), tests != trees.LEAF
    children = np.zeros((len(tests), 2), INT64)
    places = np.flatnonzero(is_fork)
    for side, ids in enumerate(branches):
        children[places, side] = find(tree_ids[places], ids[places])
    changes = np.flatnonzero(np.diff(tree_ids, prepend=-1))
    roots = changes[np.sort(np.unique(tree_ids[changes], return_index=True)[1])]

    *owners, chosen = (
        numbers_of(attrs, f"{prefix}_{x}", INT64) for x in ("treeids", "nodeids", "ids")
    )
    votes = trees.Votes(find(*owners), chosen, numbers_of(attrs, f"{prefix}_weights", FLOAT64))
    return trees.Forest(trees.Forks(tests, features, thresholds, children), roots, votes)


def _with_base(scope: Scope, totals: Edge, base: Array) -> Any:
    if len(base) not in (0, 1, totals.dims[-1] if totals.shape else len(base)):
        raise GraphError(f"it has {len(base)} base values, not one for each target")
    return scope.cast(scope.Add(totals, base) if len(base) else totals, FLOAT32)


def _tree_regressor(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    aggregate = attrs.pop("aggregate_function", b"SUM")
    x, targets = _rows(scope, inputs), operator.index(attrs.pop("n_targets", 1))
    totals = _totals(scope, x, _forest(attrs, "target"), targets, aggregate)
    scores = _with_base(scope, totals, numbers_of(attrs, "base_values", FLOAT64))
    return [transformed(scope, scores, attrs.pop("post_transform", b"NONE"))]


def _tree_classifier(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    labels = class_labels(attrs, "classlabels_int64s")
    base = numbers_of(attrs, "base_values", FLOAT64)
    transform, x = attrs.pop("post_transform", b"NONE"), _rows(scope, inputs)
    if len(labels) != 2 or len(np.unique(attrs.get("class_ids", []))) != 1:
        scores = _with_base(
            scope, _totals(scope, x, _forest(attrs, "class"), len(labels), b"SUM"), base
        )
    else:
        # The one score is for the second class: a probability, or else a margin.
        weights: Any = attrs.get("class_weights_as_tensor", attrs.get("class_weights", []))
        whole = int(transform == b"NONE" and np.min(weights, initial=0) >= 0)
        attrs["class_ids"] = np.zeros_like(attrs["class_ids"])
        score = _with_base(scope, _totals(scope, x, _forest(attrs, "class"), 1, b"SUM"), base[-1:])
        scores = scope.Concat(scope.Sub(whole, score), score, axis=1)
    best = label_at(scope, labels, scope.ArgMax(scores, axis=1, keepdims=False))
    return best, transformed(scope, scores, transform)


def _with_sets(forks: trees.Forks, owners: Array, members: Array) -> trees.Forks:
    """Makes each fork at `owners` a chain of tests for equality. NaN ends each set of members."""
    ends = np.flatnonzero(np.isnan(members))
    if len(ends) != len(owners) or (len(members) and not np.isnan(members[-1])):
        raise GraphError("it needs a set of membership_values for each such node, ended by NaN")
    # Each member gets a fork, and so does the NaN, which equals nothing and so leads on.
    lengths = np.diff(ends, prepend=-1)
    owner, own = np.repeat(owners, lengths), len(forks.tests) + np.arange(len(members))
    onward = np.where(np.isnan(members), forks.children[owner, 0], own + 1)
    children = np.stack([onward, forks.children[owner, 1]], 1)
    chains = np.full(len(members), EQUAL), forks.features[owner], members, children
    forks.tests[owners] &= trees.MISSING
    forks.children[owners, 0] = own[ends - lengths + 1]
    return trees.Forks(*map(np.concatenate, zip(forks, chains, strict=True)))


def _positions(ids: Array, is_leaf: Array, fork_count: int, leaf_count: int) -> Array:
    """The positions of these nodes in one list of all the forks and then all the leaves."""
    if ((ids < 0) | (ids >= np.where(is_leaf, leaf_count, fork_count))).any():
        raise GraphError("it refers to a node that it doesn't have")
    return np.where(is_leaf, ids + fork_count, ids)


def _numbered_forest(attrs: Attrs) -> trees.Forest:
    """Reads the forest from the attributes of TreeEnsemble."""
    columns = "modes", "featureids", "falsenodeids", "falseleafs", "truenodeids", "trueleafs"
    modes, features, *branches = (numbers_of(attrs, f"nodes_{x}", INT64) for x in columns)
    thresholds, weights = (numbers_of(attrs, x, FLOAT64) for x in ("nodes_splits", "leaf_weights"))
    if len({*map(len, (modes, features, *branches, thresholds))}) > 1:
        raise GraphError("the lists that describe its nodes differ in length")
    if ((modes < 0) | (modes > _MEMBER)).any():
        raise GraphError(f"its nodes' modes must be from 0 to {_MEMBER}")
    numbers_of(attrs, "nodes_hitrates")  # only a hint about speed
    tests = np.where(modes == _MEMBER, 0, np.array([*_TESTS.values()])[modes])
    if len(tracks_true := numbers_of(attrs, "nodes_missing_value_tracks_true", INT64)):
        tests |= (tracks_true != 0) * trees.MISSING
    counts = len(modes), len(weights)
    sides = [_positions(ids, is_leaf, *counts) for ids, is_leaf in (branches[:2], branches[2:])]
    leaves = np.arange(len(weights)) + len(modes)
    forks = trees.Forks(
        np.pad(tests, (0, len(leaves)), constant_values=trees.LEAF),
        np.pad(features, (0, len(leaves))),
        np.pad(thresholds, (0, len(leaves))),
        np.pad(np.stack(sides, 1), [(0, len(leaves)), (0, 0)]),
    )
    members = numbers_of(attrs, "membership_values", FLOAT64)
    roots = _positions(numbers_of(attrs, "tree_roots", INT64), np.array(False), *counts)
    votes = trees.Votes(leaves, numbers_of(attrs, "leaf_targetids", INT64), weights)
    return trees.Forest(_with_sets(forks, np.flatnonzero(modes == _MEMBER), members), roots, votes)


def _tree_ensemble(scope: Scope, name: str, inputs: list[Any], attrs: Attrs) -> Sequence[Edge]:
    aggregate = dict(enumerate(_AGGREGATES)).get(attrs.pop("aggregate_function", 1), b"")
    transform = dict(enumerate(TRANSFORMS)).get(attrs.pop("post_transform", 0), b"")
    x, targets = _rows(scope, inputs), operator.index(attrs.pop("n_targets", 1))
    totals = _totals(scope, x, _numbered_forest(attrs), targets, aggregate)
    return [scope.cast(transformed(scope, totals, transform), inputs[0].dtype)]


EXPANSIONS: dict[str, Expansion] = {
    "TreeEnsemble": _tree_ensemble,
    "TreeEnsembleClassifier": _tree_classifier,
    "TreeEnsembleRegressor": _tree_regressor,
}
