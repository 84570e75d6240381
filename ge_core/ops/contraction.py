"""Chooses the order in which several tensors are multiplied, two at a time, for the least work."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from functools import cache
from itertools import combinations
from typing import TypeVar

from ge_core import tuning
from ge_core.graph.sizes import example

Label = TypeVar("Label", bound=Hashable)
Choice = TypeVar("Choice")
# The positions of two terms. Their product takes the first's place, and the second is removed.
Pair = tuple[int, int]


def _cheapest(options: Sequence[tuple[int, Choice]]) -> tuple[int, Choice]:
    """The first of those with the least work. For open sizes it guards only that this one wins,
    where `min` would also guard how the losers compare."""
    best = min(range(len(options)), key=lambda position: example(options[position][0]))
    for position, (work, _) in enumerate(options):
        bool(options[best][0] + (position < best) <= work)
    return options[best]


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

    def every_order(terms: Sequence[Set[Label]]) -> Iterator[tuple[int, list[Pair]]]:
        """Each with its work."""
        if len(terms) < 2:
            yield 0, []
        for pair in combinations(range(len(terms)), 2):
            first = product(terms, pair)[1]
            for work, order in every_order(after(terms, pair)):
                yield first + work, [pair, *order]

    order = []
    while len(terms) > tuning.SEARCHED_OPERANDS:
        nearest = range(min(len(terms), tuning.COMPARED_OPERANDS))
        order.append(shrinks_most(terms, [*combinations(nearest, 2)]))
        terms = after(terms, order[-1])
    return order + _cheapest([*every_order(terms)])[1]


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
        return _cheapest([*options] or [(0, first)])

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
