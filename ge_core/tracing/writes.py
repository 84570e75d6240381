"""The writes to a buffer that no node has made yet, and which of them a read would see.

Overlaps are found with no guard. Where open sizes leave it in doubt whether two places overlap,
they are taken to, which costs only a copy.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

from ge_core import tuning
from ge_core.graph.edge import Edge
from ge_core.graph.sizes import Size, example, greatest, highest, is_surely, key_of, least
from ge_core.ops.memory import Place


class _Span(NamedTuple):
    """The lowest and the highest position of some elements."""

    low: int
    high: int

    def is_apart_from(self, other: _Span) -> bool:
        return highest(self.high - other.low) < 0 or highest(other.high - self.low) < 0


def _span(place: Place, period: int = 0) -> _Span:
    """With a `period`, it leaves out the axes whose steps are multiples of that."""
    low = high = place.offset
    for size, stride in zip(place.shape, place.strides, strict=True):
        if not (period and is_surely(stride % period, 0)):
            reach = (size - 1) * stride
            low, high = low + least(reach, 0), high + greatest(reach, 0)
    return _Span(low, high)


def _joined(a: _Span, b: _Span) -> _Span:
    return _Span(least(a.low, b.low), greatest(a.high, b.high))


def _periods(place: Place) -> set[int]:
    return {abs(stride) for stride in place.strides if type(stride) is not Size} - {0, 1}


def _phase(place: Place, period: int) -> _Span:
    """The part of each period that the elements lie in, as a column does in a matrix's rows."""
    low, high = _span(place, period)
    start = low % period
    end = start + high - low
    return _Span(start, end) if highest(end) < period else _Span(0, period - 1)


def _interleave(a: Place, b: Place) -> bool:
    """Whether they surely take different parts of some period."""
    return any(_phase(a, n).is_apart_from(_phase(b, n)) for n in _periods(a) | _periods(b))


class Write(NamedTuple):
    number: int  # later writes have higher numbers
    place: Place
    value: Edge
    span: _Span

    def gives(self, place: Place) -> bool:
        """Whether its value is just what a read of this place, which it may overlap, would see."""
        if place.shape or self.value.shape:
            return bool(key_of((self.place, self.value.shape)) == key_of((place, place.shape)))
        low, high = self.span
        has_no_gaps = is_surely(math.prod(self.place.shape), high - low + 1)
        has_no_gaps = has_no_gaps and not _may_repeat(self.place)
        return has_no_gaps and highest(low - place.offset) <= 0 >= highest(place.offset - high)


class PendingWrites:
    def __init__(self) -> None:
        self._count = 0
        # In the order of writing. Single elements are apart, so that finding one takes no search.
        self._elements: dict[object, Write] = {}  # by their fixed offset
        self._blocks: dict[object, Write] = {}
        self._hull: _Span | None = None  # of all those whose spans are fixed
        self._has_open_span = False
        self._phases: dict[int, _Span] = {}  # of them all, for each period of the first

    def add(self, place: Place, value: Edge) -> None:
        if 0 in place.shape:
            return
        self._count += 1
        if self._count == 1:
            self._phases = {period: _phase(place, period) for period in _periods(place)}
        for period, phase in self._phases.items():
            self._phases[period] = _joined(phase, _phase(place, period))
        write = Write(self._count, place, value, span := _span(place))
        writes = self._blocks
        if Size in map(type, span):
            self._has_open_span = True
        else:
            self._hull = _joined(self._hull or span, span)
            writes = self._elements if span.low == span.high else writes
        key = key_of(place) if writes is self._blocks else span.low
        writes.pop(key, None)  # it is hidden now
        writes[key] = write

    def latest_at(self, place: Place) -> Write | None:
        """The last write that may overlap the place."""
        span = _span(place)
        if not self._has_open_span and (self._hull is None or self._hull.is_apart_from(span)):
            return None
        if any(phase.is_apart_from(_phase(place, n)) for n, phase in self._phases.items()):
            return None
        if type(span.low) is int and is_surely(*span):
            element = self._elements.get(span.low)
        else:
            element = _last_overlap(self._elements, place, span)
        block = _last_overlap(self._blocks, place, span)
        return max(element, block) if element and block else element or block

    def in_order(self) -> list[Write]:
        return sorted([*self._elements.values(), *self._blocks.values()])

    def cover(self, count: int) -> bool:
        """Whether they surely leave none of a buffer's elements as it was."""
        writes = sorted(self.in_order(), key=lambda write: example(write.span.low))
        if not is_surely(sum(math.prod(write.place.shape) for write in writes), count):
            return False
        near: list[Write] = []  # the earlier ones that may reach this far
        for write in writes:
            near = [other for other in near if highest(other.span.high - write.span.low) >= 0]
            if len(near) > tuning.MOST_INTERLEAVED_WRITES or not all(
                _interleave(other.place, write.place) for other in near
            ):
                return False
            near.append(write)
        # Spans were compared only with their neighbours, in the order that they have in this call.
        starts = [write.span.low for write in writes]
        is_ordered = all(highest(a - b) <= 0 for a, b in pairwise(starts))
        return is_ordered and not any(_may_repeat(write.place) for write in writes)


def _may_repeat(place: Place) -> bool:
    """Whether it may take an element twice, as a writable sliding window does."""
    reach = 0
    for size, stride in sorted(
        zip(place.shape, place.strides, strict=True), key=lambda axis: abs(example(axis[1]))
    ):
        if not is_surely(size, 1):
            stride = greatest(stride, -stride)
            if highest(reach - stride) >= 0:
                return True
            reach += (size - 1) * stride
    return False


def _last_overlap(writes: dict[object, Write], place: Place, span: _Span) -> Write | None:
    patience = tuning.MOST_INTERLEAVED_WRITES
    for write in reversed(writes.values()):
        if not write.span.is_apart_from(span):
            patience -= 1
            if patience < 0 or not _interleave(write.place, place):
                return write
    return None
