"""Checks a forest, and packs it into the tables that kernels/simd/trees.hpp reads.

The kernel turns each row into integer keys, one for each *column*, and every fork tests
`(key & mask) > threshold`. A column's key is either in the order of a feature's values, with NaN at
one end, or has a bit for each of some values that the feature may equal. So one fork does the work
of a chain of tests for equality, which is how converters write a split by category.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.types import INT64, Array, DType
from ge_core.ops.trees import EQUAL, GREATER, LEAF, LESS, MISSING, Forest, Forks, Votes

MAX_FEATURES = 1 << 28

_MEMBER_BITS = 30  # of a key. The next is for NaN.
_MEMBERS = 2  # the kind of such a column. The other kinds have NaN lowest (0) or highest (1).
_MOST_ENTRIES = (1 << 31) - 1


class _Tests(NamedTuple):
    """Forks in the kernel's form. A child is a fork's position, or the complement of a leaf's."""

    masks: Array
    thresholds: Array
    columns: Array
    children: Array  # [forks, 2] for a key up to the threshold, and above it


def _parents_first(forks: Forks) -> Array:
    """The positions of the forks, each before its children, and with each tree's together."""
    is_fork = forks.tests != LEAF
    positions = np.flatnonzero(is_fork)
    children = forks.children[positions]
    if ((children > positions[:, None]) | ~is_fork[children]).all():
        return positions
    # Takes away the forks that nothing leads to, until there are none.
    parents = np.bincount(children.ravel(), minlength=len(is_fork))
    levels, trees = [positions[parents[positions] == 0]], np.zeros(len(is_fork), INT64)
    trees[levels[0]] = levels[0]
    while len(free := levels[-1]):
        np.maximum.at(trees, forks.children[free], trees[free, None])
        reached, counts = np.unique(forks.children[free], return_counts=True)
        parents[reached] -= counts
        levels.append(reached[(parents[reached] == 0) & is_fork[reached]])
    if parents.any():
        raise GraphError("its trees have a cycle")
    order = np.concatenate(levels)
    return order[np.argsort(trees[order], kind="stable")]


def _keys(values: Array) -> Array:
    """Integers in the order of the values, with one for both zeros."""
    bits = (values + 0).view(f"i{values.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _ordering_tests(forks: Forks, values: Array) -> tuple[_Tests, Array]:
    """Each fork as a comparison of order, and the table of their columns. `values` are the
    thresholds, rounded to the rows' dtype."""
    is_true_high = forks.tests & GREATER != 0
    is_equal_high = is_true_high == (forks.tests & EQUAL != 0)
    is_above = (values > forks.thresholds) | (is_equal_high & (values == forks.thresholds))
    wanted = 2 * forks.features + (is_true_high == (forks.tests & MISSING != 0))
    if wanted.max(initial=0) < 8 * len(wanted):  # counting is quicker than sorting
        is_used = np.bincount(wanted) > 0
        used, columns = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[wanted]
    else:
        used, columns = np.unique(wanted, return_inverse=True)
    children = np.where(is_true_high[:, None], forks.children, forks.children[:, ::-1])
    table = np.zeros((len(used), 4), INT64)
    table[:, 0], table[:, 1] = used >> 1, used & 1
    return _Tests(np.full(len(values), -1), _keys(values) - is_above, columns, children), table


def _member_columns(features: Array, values: Array) -> tuple[Array, Array, Array, Array]:
    """Each value's column and bit, the table of those columns, and their members."""
    distinct, ranks = np.unique(values, return_inverse=True)
    pairs, pair_of = np.unique(features * len(distinct) + ranks, return_inverse=True)
    owners, ranks = np.divmod(pairs, len(distinct))
    bits = (np.arange(len(pairs)) - np.searchsorted(owners, owners)) % _MEMBER_BITS
    firsts = np.flatnonzero(bits == 0)
    counts = np.diff(firsts, append=len(pairs))
    table = np.stack([owners[firsts], np.full(len(firsts), _MEMBERS), firsts, counts], 1)
    return (np.cumsum(bits == 0) - 1)[pair_of], bits[pair_of], table, distinct[ranks]


def _chain_heads(places: Array, features: Array, children: Array, parents: Array) -> Array:
    """For each test of equality, the first of its chain. A chain goes on to a test that nothing
    else leads to, of the same feature and with the same child for a match. `places` are the
    tests' positions among the forks, whose counts of `parents` include being a root."""
    onward = np.minimum(np.searchsorted(places, children[:, 0]), len(places) - 1)
    goes_on = (places[onward] == children[:, 0]) & (parents[places[onward]] == 1)
    goes_on &= (features[onward] == features) & (children[onward, 1] == children[:, 1])
    heads = np.arange(len(places))
    heads[onward[goes_on]] = np.flatnonzero(goes_on)
    while ((further := heads[heads]) != heads).any():
        heads = further
    return heads


def _set_tests(
    forks: Forks, values: Array, places: Array, parents: Array
) -> tuple[Array, _Tests, Array, Array]:
    """Makes each chain of tests for equality one fork for each column that holds its values.
    Gives the places that those take, the forks, the table of their columns, and its members."""
    is_negated = forks.tests & (LESS | GREATER) == LESS | GREATER
    children = np.where(is_negated[:, None], forks.children[:, ::-1], forks.children)
    can_match = (values == forks.thresholds) & (is_negated | (forks.tests & EQUAL != 0))
    takes_missing = is_negated != (forks.tests & MISSING != 0)
    columns, bits, table, members = _member_columns(forks.features, np.where(can_match, values, 0))
    heads = _chain_heads(places, forks.features, children, parents)

    groups, group_of = np.unique(heads * len(table) + columns, return_inverse=True)
    chains, columns = np.divmod(groups, len(table))
    masks = np.zeros(len(groups), INT64)
    np.bitwise_or.at(masks, group_of, can_match << bits | takes_missing << _MEMBER_BITS)
    # A chain's forks take the places of its first links, and the last leads where the chain did.
    links = np.argsort(heads, kind="stable")
    start, end = (np.searchsorted(heads[links], chains, side) for side in ("left", "right"))
    taken = places[links[start + np.arange(len(groups)) - np.searchsorted(chains, chains)]]
    is_last = np.diff(chains, append=-1) != 0
    onward = np.where(is_last, children[links[end - 1], 0], np.roll(taken, -1))
    tests = _Tests(masks, np.zeros_like(masks), columns, np.stack([onward, children[chains, 1]], 1))
    return taken, tests, table, members


def _tests(forks: Forks, roots: Array, dtype: DType) -> tuple[_Tests, Array, Array, Array]:
    """The forks in the kernel's form, the roots among those, the columns and their members."""
    with np.errstate(over="ignore"):
        values = forks.thresholds.astype(dtype)
    # Nothing is less or greater than NaN.
    is_ordering = ((forks.tests & LESS != 0) != (forks.tests & GREATER != 0)) & (values == values)
    if is_ordering.all():
        tests, table = _ordering_tests(forks, values)
        return tests, roots, table, values[:0]
    kept, places = np.flatnonzero(is_ordering), np.flatnonzero(~is_ordering)
    tests, table = _ordering_tests(Forks(*(x[kept] for x in forks)), values[kept])
    reached = np.append(forks.children, roots)
    parents = np.bincount(reached[reached >= 0], minlength=len(values))
    taken, sets, set_table, members = _set_tests(
        Forks(*(x[places] for x in forks)), values[places], places, parents
    )
    sets.columns[:] += len(table)
    kept = np.append(kept, taken)
    order = np.argsort(kept)
    tests = _Tests(*(np.concatenate(pair)[order] for pair in zip(tests, sets, strict=True)))
    children, roots = (
        np.where(x < 0, x, np.searchsorted(kept[order], x)) for x in (tests.children, roots)
    )
    return tests._replace(children=children), roots, np.concatenate([table, set_table]), members


def _fork_counts(children: Array, roots: Array) -> Array:
    """How many forks, from each root on, take in all that it leads to."""
    furthest = np.maximum.accumulate(np.maximum(children[:, 0], children[:, 1]))
    ends = np.append(np.flatnonzero(furthest <= np.arange(len(children))), -1)
    return np.where(roots < 0, 0, ends[np.searchsorted(ends[:-1], roots)] + 1 - roots)


def _vote_tables(votes: Votes, leaf_count: int, keeps_zeros: bool) -> tuple[Array, Array]:
    """Where each leaf's votes start, and the votes. With no starts, each leaf has one vote."""
    is_cast = (votes.weights != 0) | keeps_zeros
    counts = np.bincount(votes.leaves[is_cast], minlength=leaf_count)
    if not keeps_zeros and counts.max(initial=0) <= 1:
        cast, places, starts = is_cast, votes.leaves[is_cast], counts[:0]
        table = np.zeros((leaf_count, 2), INT64)
    else:
        # A few zeros cost less than loops whose lengths can't be predicted.
        cast = np.flatnonzero(is_cast | (2 * is_cast.sum() > len(is_cast)))
        cast, places = cast[np.argsort(votes.leaves[cast], kind="stable")], np.arange(len(cast))
        starts = np.searchsorted(votes.leaves[cast], np.arange(leaf_count + 1))
        table = np.zeros((len(cast), 2), INT64)
    table[places, 0], table[places, 1] = votes.weights[cast].view(INT64), votes.targets[cast]
    return starts.astype(np.int32), table


def tables(forest: Forest, dtype: DType, keeps_zeros: bool) -> Sequence[Array]:
    """The operands of SUM_TREES after its rows, which have this dtype."""
    forks, roots, votes = forest
    if max(len(forks.tests), len(votes.leaves)) > _MOST_ENTRIES:
        raise GraphError(f"it has more than {_MOST_ENTRIES} nodes or weights")
    order, is_leaf = _parents_first(forks), forks.tests == LEAF
    numbers = -np.cumsum(is_leaf)
    numbers[order] = np.arange(len(order))
    forks = Forks(*(column[order] for column in forks))
    if ((forks.features < 0) | (forks.features >= MAX_FEATURES)).any():
        raise GraphError(f"a feature's number must be from 0 to {MAX_FEATURES - 1}")
    forks = forks._replace(children=numbers[forks.children])
    tests, roots, columns, members = _tests(forks, numbers[roots], dtype)

    keys = np.stack(tests[:3], 1).astype(f"i{dtype.itemsize}")
    packed = np.concatenate([keys.view(np.int32), tests.children], 1, dtype=np.int32)
    trees = np.stack([roots, _fork_counts(tests.children, roots)], 1).astype(np.int32)
    votes = Votes(*(column[is_leaf[votes.leaves]] for column in votes))
    votes = votes._replace(leaves=~numbers[votes.leaves])
    ballots = _vote_tables(votes, int(is_leaf.sum()), keeps_zeros)
    return columns.astype(np.int32), members, trees, packed.view(keys.dtype), *ballots
