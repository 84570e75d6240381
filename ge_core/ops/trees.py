"""Decision trees as a front end describes them, and the operator that adds up their votes."""

from __future__ import annotations

from typing import NamedTuple

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Operator
from ge_core.graph.types import FLOAT64, Array, Shape
from ge_core.ops.batching import on_fold

# Bits for a feature that is less than, equal to and greater than the threshold, and that is NaN.
LESS, EQUAL, GREATER, MISSING = 1, 2, 4, 8
LEAF = -1


class Forks(NamedTuple):
    """A column for each field of the nodes of all the trees."""

    tests: Array  # LEAF, or the outcomes that lead to the true child
    features: Array
    thresholds: Array
    children: Array  # [nodes, 2] positions of the false child and the true one


class Votes(NamedTuple):
    leaves: Array
    targets: Array
    weights: Array


class Forest(NamedTuple):
    forks: Forks
    roots: Array
    votes: Votes


def _totals(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims, needed = inputs[0].dims, attrs["features"]
    if len(dims) != 2 or (isinstance(dims[1], int) and dims[1] < needed):
        raise GraphError(f"it needs rows of at least {needed} features")
    return [(dims[0], attrs["targets"])]


# For float32 or float64 rows and the tables of tree_tables.py, the total weight of each of
# attrs["targets"]. The trees read attrs["features"] features. With attrs["extreme"] 1 or -1, the
# greatest or least weight.
SUM_TREES = Operator(
    "sum_trees",
    ("X", "columns", "members", "trees", "forks", "vote_starts", "votes"),
    lambda *_: [FLOAT64],
    _totals,
    ("vector",),
    batch=on_fold,
)
