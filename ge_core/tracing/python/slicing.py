"""Slices of arrays whose bounds aren't known until the call, such as `ring[at : at + 4]`.

Such a slice is a gather. Its length is taken to be one that calls have had before, so that what
follows has fixed sizes. If there are too many of those, it becomes a size that depends on data.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ge_core.tracing.functions.indexing import follow
from ge_core.tracing.functions.numbers import as_number
from ge_core.tracing.functions.operands import cast, run_time, size_of, tensor
from ge_core.tracing.functions.ranges import positions
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.python import stops
from ge_core.tracing.python.exposure import Exposure
from ge_core.tracing.python.lessons import Site
from ge_core.tracing.python.state import Tracer, interpreted, primitive
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, Value


def _items(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def note_lengths(t: Tracer, key: Any) -> None:
    """Records the lengths of fixed slices. If a loop's first trips all slice the same number of
    elements, its other trips probably do too."""
    for place, item in enumerate(_items(key)):
        if type(item) is slice and item.stop is not None and item.step is None:
            bounds = 0 if item.start is None else item.start, item.stop
            if all(isinstance(x, int | np.integer) and type(x) in (int, np.int64) for x in bounds):
                t.memo.setdefault((note_lengths, t.site, place), set()).add(
                    int(bounds[1] - bounds[0])
                )


def has_run_time_bounds(key: Any) -> bool:
    """Whether the key has a slice with a run-time bound, and no index that is an array."""
    items = _items(key)
    if not any(type(x) is slice and is_traced(x) for x in items):
        return False
    return not any(type(x) in (ArrayValue, list, tuple, bool) for x in items)


def _bound(bound: Any, size: Any, low: int, default: Any) -> Any:
    if bound is None:
        return default
    number = cast(tensor(run_time(bound)), np.int64)
    return np.clip(np.where(number < 0, number + size, number), low, size + low)[()]


@primitive
def _extent(t: Tracer, array: Any, axis: int, item: slice) -> tuple[Any, Any, int]:
    """The first position, the length and the step."""
    for bound in item.start, item.stop:
        stops.check_not_of_sizes(t, bound)
        if isinstance(bound, Value) and not (
            type(bound) in (NumberValue, ScalarValue) and bound._edge.dtype.kind in "biu"
        ):
            raise TypeError("slice indices must be integers or None")
    step = 1 if item.step is None else int(stops.pinned(t, item.step))
    if not step:
        raise ValueError("slice step cannot be zero")
    size = tensor(run_time(size_of(array, axis)))[()]
    low = 0 if step > 0 else -1
    start = _bound(item.start, size, low, 0 if step > 0 else size - 1)
    stop = _bound(item.stop, size, low, size if step > 0 else -1)
    length = stop - start if step == 1 else -((start - stop) // step)
    return (
        start,
        as_number(np.maximum(length, 0)) if is_traced(length) else max(int(length), 0),
        step,
    )


@primitive
def _count_up(t: Tracer, array: Any, axis: int, length: Any, origin: Any) -> Any:
    """`np.arange(length)`. It may fork, so it runs before the view is made, which wouldn't survive
    a merge."""
    site = t.site, origin[1], int
    seen = t.memo.get((note_lengths, *origin), ())
    if len(seen) == 1 and not t.lessons.cases[site] and min(seen) >= 0:
        t.lessons.add_case(site, min(seen))
    if site in t.lessons.crowded or (len(seen) > 1 and t.trials):
        t.needs_unrolling()
        every = positions(t.graph, array._edge.dims[axis])
        return np.flatnonzero(every < tensor(length))
    trials, t.trials = t.trials, [] if len(seen) == 1 else t.trials
    try:
        return range(stops.pinned(t, length, origin[1]))
    finally:
        t.trials = trials


def _key(axis: int, start: Any, counts: Any, step: int) -> tuple[Any, ...]:
    index = np.arange(len(counts)) if type(counts) is range else counts
    return *[slice(None)] * axis, start + (index if step == 1 else index * step)


@primitive
def _part(t: Tracer, array: Any, *place: Any) -> Any:
    return follow(array, key := _key(*place), array[key])


@primitive
def _write_part(t: Tracer, array: Any, value: Any, *place: Any) -> None:
    array[_key(*place)] = Exposure(t, copies=True).of(value)


@primitive
def _plan(t: Tracer, array: Any, key: Any) -> tuple[Any, ...]:
    """The key with those slices left whole, and for each, its axis in the result and its place."""
    items, axis, cuts = _items(key), 0, []
    spare = array.ndim - sum(x is not None and x is not ... for x in items)
    for place, item in enumerate(items):
        if type(item) is slice and is_traced(item):
            cuts.append((axis, item, place))
        axis += spare if item is ... else item is None or type(item) is slice
    whole = tuple(slice(None) if type(x) is slice and is_traced(x) else x for x in items)
    return whole, tuple(cuts)


@interpreted
def _place(array: Any, cut: tuple[Any, ...], site: Site) -> tuple[Any, ...]:
    axis, item, position = cut
    start, length, step = _extent(array, axis, item)
    return axis, start, _count_up(array, axis, length, (site, position)), step


@interpreted
def get_part(array: Any, key: Any, site: Site) -> Any:
    whole, cuts = _plan(array, key)
    array = array[whole]
    for cut in cuts:
        array = _part(array, *_place(array, cut, site))
    return array


@interpreted
def set_part(array: Any, key: Any, value: Any, site: Site) -> None:
    whole, cuts = _plan(array, key)
    array = array[whole]
    for cut in cuts[:-1]:
        array = _part(array, *_place(array, cut, site))
    _write_part(array, value, *_place(array, cuts[-1], site))
