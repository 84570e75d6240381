"""Gives blocks their offsets, so that those that are live together don't overlap."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from functools import reduce

from ge_core import forks, tuning
from ge_core.compiler.blocks import Block
from ge_core.graph.sizes import any_open, example, greatest


class _Allocator:
    """Places each block in the gap that fits it best, and grows the arena if none does."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # (length, start), sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, length: int) -> int:
        position = bisect_left(self._gaps, (length, 0))
        if position < len(self._gaps):
            start = self._gaps[position][1]
        else:
            start = self._start_of.get(self.size, self.size)
        if start in self._end_of:
            end = self._remove_gap(start)
            if start + length < end:
                self._add_gap(start + length, end)
        self.size = max(self.size, start + length)
        return start

    def give_back(self, start: int, length: int) -> None:
        end = start + length
        if end in self._end_of:
            end = self._remove_gap(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove_gap(start)
        self._add_gap(start, end)

    def _add_gap(self, start: int, end: int) -> None:
        self._end_of[start], self._start_of[end] = end, start
        insort(self._gaps, (end - start, start))

    def _remove_gap(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end


def _place_as_they_come(blocks: Sequence[Block]) -> tuple[int, int, int]:
    """Places the blocks in order. Gives the arena's size, the peak of live bytes, and how many
    pairs of blocks are live together."""
    allocator, live_bytes, live, peak, pairs = _Allocator(), 0, 0, 0, 0
    by_last_use = sorted(blocks, key=lambda block: block.last, reverse=True)
    for block in blocks:
        while by_last_use[-1].last < block.first:
            dead = by_last_use.pop()
            allocator.give_back(dead.offset, dead.nbytes)
            live_bytes, live = live_bytes - dead.nbytes, live - 1
        block.offset = allocator.take(block.nbytes)
        live_bytes, live, pairs = live_bytes + block.nbytes, live + 1, pairs + live
        peak = max(peak, live_bytes)
    return allocator.size, peak, pairs


def _neighbours(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    found: dict[Block, list[Block]] = {}
    live: list[Block] = []
    for block in blocks:
        live = [other for other in live if other.last >= block.first]
        for other in live:
            found[other].append(block)
        found[block] = live[:]
        live.append(block)
    return found


def _lowest_fit(order: Sequence[Block], neighbours: dict[Block, list[Block]]) -> dict[Block, int]:
    """Places each block, in this order, at the lowest offset that is free. Gives their ends."""
    spans: dict[Block, tuple[int, int]] = {}
    for block in order:
        offset = 0
        for start, end in sorted(filter(None, map(spans.get, neighbours[block]))):
            if start - offset >= block.nbytes:
                break
            offset = max(offset, end)
        spans[block] = offset, offset + block.nbytes
    return {block: end for block, (_, end) in spans.items()}


def _stack(blocks: Sequence[Block]) -> int:
    """Makes the offsets open. Each block lies on top of those that it was above in the example, and
    that are live with it. So no size can make two of them overlap."""
    # From each of these steps until the next, where the blocks so far end.
    steps, ends = [-1], [0]

    def split_at(step: int) -> int:
        position = bisect_right(steps, step)
        if steps[position - 1] == step:
            return position - 1
        steps.insert(position, step)
        ends.insert(position, ends[position - 1])
        return position

    for block in sorted(blocks, key=lambda block: (block.offset, block.nbytes)):
        first, end = split_at(block.first), split_at(block.last + 1)
        block.offset = _highest_of(ends[first:end])
        steps[first:end], ends[first:end] = [block.first], [block.offset + block.size]
    return _highest_of(ends)


def _highest_of(ends: Sequence[int]) -> int:
    return reduce(greatest, sorted(dict.fromkeys(ends), key=example, reverse=True))


def place(blocks: Sequence[Block]) -> int:
    """Sets the offsets of `blocks`, which are in order of first use, and returns the arena's
    size."""
    size = _pack(blocks)
    return _stack(blocks) if any_open(block.size for block in blocks) else size


def _pack(blocks: Sequence[Block]) -> int:
    """Places the blocks for the example's sizes, and returns the arena's size.

    If placing them in order of use leaves holes, it tries the largest first. Blocks that then end
    above the peak of live bytes are placed earlier in the next try.
    """
    size, peak, pairs = _place_as_they_come(blocks)
    tries = min(tuning.ARENA_SEARCH_PAIRS // max(pairs, 1), tuning.ARENA_SEARCH_TRIES)
    if size <= peak * tuning.ARENA_SLACK or not tries:
        return size
    neighbours, rng = _neighbours(blocks), forks.imported("random").Random(0)
    urgency = {block: float(block.nbytes) for block in blocks}
    for _ in range(tries):
        ends = _lowest_fit(sorted(blocks, key=urgency.__getitem__, reverse=True), neighbours)
        if max(ends.values()) < size:
            size = max(ends.values())
            for block, end in ends.items():
                block.offset = end - block.nbytes
        if size <= peak * tuning.ARENA_SLACK:
            break
        for block, end in ends.items():
            if end > peak * tuning.ARENA_SLACK:
                urgency[block] *= rng.uniform(1, 2)
    return size
