"""Chooses the order in which several tensors are multiplied, two at a time, for the least work."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence, Set
from functools import cache
from itertools import combinations
from typing import TypeVar

from ge_core import tuning

Label = TypeVar("Label", bound=Hashable)
# The positions of two terms. Their product takes the first's place, and the second is removed.
Pair = tuple[int, int]


def einsum_order(
    terms: Sequence[Set[Label]], output: Set[Label], lengths: Mapping[Label, int]
) -> list[Pair]:
    """Each term is the labels of its axes. Among equal orders, the written one wins."""

    def size(labels: Set[Label]) -> int:
        return math.prod(map(lengths.__getitem__, labels))

    def product(terms: Sequence[Set[Label]], pair: Pair) -> tuple[Set[Label], int]:
        """The labels that it keeps, and its work: the multiplications, and the elements written."""
        others = (term for position, term in enumerate(terms) if position not in pair)
        left, right, needed = terms[pair[0]], terms[pair[1]], set(output).union(*others)
        kept = (left | right) & needed
        return kept, size(kept | (left & right)) + size(kept)

    def shrinks_most(terms: Sequence[Set[Label]], pairs: Sequence[Pair]) -> Pair:
        def growth(pair: Pair) -> tuple[int, int]:
            kept, work = product(terms, pair)
            return size(kept) - size(terms[pair[0]]) - size(terms[pair[1]]), work

        return min([(i, j) for i, j in pairs if terms[i] & terms[j]] or pairs, key=growth)

    def after(terms: Sequence[Set[Label]], pair: Pair) -> list[Set[Label]]:
        i, j = pair
        return [*terms[:i], product(terms, pair)[0], *terms[i + 1 : j], *terms[j + 1 :]]

    def search(terms: Sequence[Set[Label]]) -> tuple[int, list[Pair]]:
        options = []
        for pair in combinations(range(len(terms)), 2):
            work, order = search(after(terms, pair))
            options.append((product(terms, pair)[1] + work, [pair, *order]))
        return min(options, default=(0, []))

    order = []
    while len(terms) > tuning.SEARCHED_OPERANDS:
        nearest = range(min(len(terms), tuning.COMPARED_OPERANDS))
        order.append(shrinks_most(terms, [*combinations(nearest, 2)]))
        terms = after(terms, order[-1])
    return order + search(terms)[1]


def chain_order(sizes: Sequence[int]) -> list[int]:
    """For matrices of which the nth is sizes[n] by sizes[n + 1]. At each position in the result,
    that matrix and the next are replaced by their product."""

    @cache
    def cheapest(first: int, last: int) -> tuple[int, int]:
        """The work of that run of matrices, and where its left factor ends."""
        outer = sizes[first] * sizes[last + 1]
        options = (
            (cheapest(first, k)[0] + cheapest(k + 1, last)[0] + outer * sizes[k + 1], k)
            for k in range(first, last)
        )
        return min(options, default=(0, first))

    count = len(sizes) - 1
    for length in range(1, count):  # short runs first, so that the recursion stays shallow
        for first in range(count - length):
            cheapest(first, first + length)
    backwards, pending = [], [(0, count - 1)]
    while pending:
        first, last = pending.pop()
        if first < last:
            k = cheapest(first, last)[1]
            backwards.append(first)
            pending += (k + 1, last), (first, k)
    return backwards[::-1]
