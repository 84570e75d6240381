"""Random forests of every kind of fork, against a plain walk."""

import operator

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import ge_core as ge
from tests.onnx.models import ml_node
from tests.support import assert_same

MODES = {
    "LEQ": operator.le, "LT": operator.lt, "GTE": operator.ge, "GT": operator.gt,
    "EQ": operator.eq, "NEQ": operator.ne,
}  # fmt: skip
# Some lie between two float32 numbers, or beyond them all.
ODD = [0.0, -0.0, 0.1, float(np.float32(0.1)), -1e-50, 1e-45, 1e300, np.inf, -np.inf, np.nan]
VALUES = np.array([*ODD * 4, *range(-3, 70)])


def grown(rng, nodes, depth):
    """Appends a tree, children first. A fork is (mode, feature, value, takes NaN, false, true)."""
    feature, kind = int(rng.integers(3)), rng.random()
    if not depth or kind < 0.1:
        nodes.append(None)
        return len(nodes) - 1
    false, true = (grown(rng, nodes, depth - 1) for _ in range(2))
    for _ in range(rng.integers(1, 40) if kind > 0.8 else 1):  # a chain, as for categories
        mode = "EQ" if kind > 0.8 and rng.random() < 0.95 else rng.choice([*MODES])
        nodes.append((mode, feature, rng.choice(VALUES), rng.random() < 0.2, false, true))
        false = len(nodes) - 1
        if rng.random() < 0.05:  # a node that two branches share
            true = int(rng.integers(len(nodes)))
    return len(nodes) - 1


def walked(nodes, row):
    at = len(nodes) - 1
    while nodes[at]:
        mode, feature, value, takes_nan, *children = nodes[at]
        x = float(row[feature])
        at = children[bool(MODES[mode](x, value) or (takes_nan and x != x))]
    return at


def regressor(rng, trees, weights, rows, in_order):
    """`weights` has a dict from target to weight for each node of each tree."""
    listed, votes = [], []
    for tree, nodes in enumerate(trees):
        others = range(len(nodes) - 1)[::-1] if in_order else rng.permutation(len(nodes) - 1)
        for at in (len(nodes) - 1, *others):
            mode, *rest = nodes[at] or (None, 0, 0.0, 0, 0, 0)
            listed.append((tree, at, f"BRANCH_{mode}" if mode else "LEAF", *rest))
            votes += [(tree, at, *vote) for vote in weights[tree][at].items() if not mode]
    names = "treeids nodeids modes featureids values missing_value_tracks_true falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "truenodeids")]
    attrs = dict(zip(names, zip(*listed, strict=True), strict=True))
    names = [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    attrs |= zip(names, zip(*votes, strict=True), strict=True)
    attrs["nodes_values_as_tensor"] = from_array(np.array(attrs.pop("nodes_values")))
    attrs["nodes_missing_value_tracks_true"] = [*map(int, attrs["nodes_missing_value_tracks_true"])]
    model, _ = ml_node("TreeEnsembleRegressor", [rows], 3, n_targets=3, **attrs)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("count", "depth", "votes", "in_order"),
    [(1, 0, 1, True), (1, 8, 1, False), (12, 4, 1, True), (12, 4, 3, False), (270, 1, 2, True)],
)
def test_random_trees(isa, tiny_slices, dtype, count, depth, votes, in_order):
    rng, trees = np.random.default_rng([count, votes]), [[] for _ in range(count)]
    for nodes in trees:
        grown(rng, nodes, depth)

    def ballot():
        return {int(t): float(rng.integers(-4, 5)) for t in rng.permutation(3)[:votes]}

    weights = [[ballot() for _ in nodes] for nodes in trees]
    with np.errstate(over="ignore"):
        rows = rng.choice(VALUES, (150, 3)).astype(dtype)
    expected = np.zeros((len(rows), 3), np.float32)
    for row, totals in zip(rows, expected, strict=True):
        for nodes, ballots in zip(trees, weights, strict=True):
            for target, weight in ballots[walked(nodes, row)].items():
                totals[target] += weight
    model = regressor(rng, trees, weights, rows, in_order)
    exe = ge.load_onnx(model)
    for length in (150, 0, 1, 3, 7, 9, 20, 30, 64, 67):
        assert_same(exe(rows[:length]), expected[:length])
    assert_same(ge.load_onnx(model, threads=2, scheduler="parallel")(rows), expected)
