"""A sum over decision trees, and the tables that _trees.pyx walks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Operator
from ge_core.graph.types import FLOAT64, INT64, Array, Shape
from ge_core.kernels._trees import GROUP

# Bits for a feature that is less than, equal to and greater than the threshold.
LESS, EQUAL, GREATER, MISSING = 1, 2, 4, 8
LEAF = -1
MAX_FEATURES = 1 << 28

_FORK = np.dtype([("threshold", "f8"), ("first_child", "i4"), ("test", "u4")])
_VOTE = np.dtype([("weight", "f8"), ("target", "i8")])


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


def _level_by_level(forks: Forks, roots: Array) -> Array:
    """Each level lists the children of the forks that first appear in the one before, in pairs."""
    levels, is_closed = [roots], forks.tests == LEAF
    while len(level := levels[-1]):
        opened = level[~is_closed[level]]
        opened = opened[np.sort(np.unique(opened, return_index=True)[1])]
        is_closed[opened] = True
        levels.append(forks.children[opened].ravel())
    return np.concatenate(levels)


def _check_no_cycle(forks: Forks) -> None:
    """Takes away the nodes that nothing leads to, until there are none."""
    is_fork = forks.tests != LEAF
    parents = np.bincount(forks.children[is_fork].ravel(), minlength=len(is_fork))
    free = np.flatnonzero(parents == 0)
    while len(free):
        children, counts = np.unique(forks.children[free[is_fork[free]]], return_counts=True)
        parents[children] -= counts
        free = children[parents[children] == 0]
    if parents.any():
        raise GraphError("its trees have a cycle")


def tables(forest: Forest, keeps_zeros: bool) -> Sequence[Array]:
    """The forks, where each one's votes start, and the votes. A node that several branches share,
    as in a test for one of several categories, lies in one place, and the others lead there."""
    forks, roots, votes = forest
    order, spare = _level_by_level(forks, roots), -len(roots) % GROUP
    # The spare roots are copies of one more node: a leaf with no vote.
    order = np.insert(order, len(roots), np.full(spare, len(forks.tests)))
    homes, places = np.full(len(forks.tests) + 1, len(order)), np.arange(len(order))
    np.minimum.at(homes, order, places)
    is_home = homes[order] == places
    if (~is_home).sum() >= max(spare, 1):
        _check_no_cycle(forks)
    tests, features, thresholds = (
        np.append(column, last)[order] for column, last in zip(forks, (LEAF, 0, 0), strict=False)
    )
    is_fork = (tests != LEAF) & is_home
    if not ((features >= 0) & (features < MAX_FEATURES))[is_fork].all():
        raise GraphError(f"a feature's number must be from 0 to {MAX_FEATURES - 1}")
    # A NaN threshold would make every feature count as greater, where only "not equal" is true.
    unequal = (tests & (LESS | GREATER)) == (LESS | GREATER)
    tests = np.where(np.isnan(thresholds), tests & MISSING | unequal * GREATER, tests)
    packed = np.zeros(len(order), _FORK)
    packed["threshold"], packed["test"] = thresholds, np.where(is_fork, features << 4 | tests, 0)
    children = len(roots) + spare + 2 * (np.cumsum(is_fork) - 1)
    packed["first_child"] = np.where(is_fork, children, homes[order])

    cast = np.flatnonzero((votes.weights != 0) | keeps_zeros)
    cast = cast[np.argsort(votes.leaves[cast], kind="stable")]
    bounds = np.searchsorted(votes.leaves[cast], np.arange(len(forks.tests) + 2))
    counts = np.diff(bounds)[order] * (is_home & ~is_fork)
    starts = np.concatenate([[0], np.cumsum(counts)])
    chosen = cast[np.arange(starts[-1]) + np.repeat(bounds[order] - starts[:-1], counts)]
    ballots = np.zeros(len(chosen), _VOTE)
    ballots["weight"], ballots["target"] = votes.weights[chosen], votes.targets[chosen]
    return packed.view(INT64), starts.astype(np.int32), ballots.view(INT64)


def _totals(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    dims, needed = inputs[0].dims, attrs["features"]
    if len(dims) != 2 or (isinstance(dims[1], int) and dims[1] < needed):
        raise GraphError(f"it needs rows of at least {needed} features")
    return [(dims[0], attrs["targets"])]


# For float64 rows, the total weight of each of attrs["targets"], over attrs["trees"] trees that
# read attrs["features"] features. With attrs["extreme"] 1 or -1, the greatest or least weight.
SUM_TREES = Operator(
    "sum_trees", ("X", "forks", "vote_starts", "votes"), lambda *_: [FLOAT64], _totals, ("vector",)
)
