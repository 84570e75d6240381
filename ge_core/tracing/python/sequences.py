"""The built-in functions that go through an iterable, written in Python so that they are traced."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ge_core.tracing.python import containers, shadows
from ge_core.tracing.python.iteration import each, is_done, step
from ge_core.tracing.python.state import Call, Tracer, interpreted, models, primitive, replaces

_MOST_EXCHANGED = 8  # items that are sorted by comparing neighbours


@interpreted
def _zipped(iterators: tuple[Any, ...], is_strict: bool) -> Iterator[Any]:
    while iterators:
        row: tuple[Any, ...] = ()
        for iterator in iterators:
            item = step(iterator)
            if is_done(item):
                if is_strict and (row or not all([is_done(step(x)) for x in iterators[1:]])):  # noqa: C419
                    raise ValueError("zip() arguments have different lengths")
                return
            row += (item,)
        yield row


@replaces(zip)
def _zip(*iterables: Any, strict: bool = False) -> Iterator[Any]:
    return _zipped(tuple([iter(x) for x in iterables]), strict)  # type: ignore[no-any-return]


@interpreted
def _numbered(iterator: Iterator[Any], number: int) -> Iterator[Any]:
    for item in iterator:
        yield number, item
        number += 1


@replaces(enumerate)
def _enumerate(iterable: Iterable[Any], start: int = 0) -> Iterator[Any]:
    return _numbered(iter(iterable), start)  # type: ignore[no-any-return]


@replaces(map)
def _map(function: Callable[..., Any], first: Any, /, *others: Any) -> Iterator[Any]:
    if not others:
        return (function(item) for item in first)
    return (function(*row) for row in zip(first, *others, strict=False))


@replaces(filter)
def _filter(test: Any, iterable: Iterable[Any], /) -> Iterator[Any]:
    return (item for item in iterable if (item if test is None else test(item)))


@replaces(reversed)
def _reversed(sequence: Any, /) -> Any:
    if isinstance(sequence, (range, np.ndarray, list, tuple, str)):
        return iter(sequence[::-1])
    if isinstance(sequence, (dict, deque)):
        return iter(list(sequence)[::-1])
    if hasattr(sequence, "__reversed__"):
        return sequence.__reversed__()
    return (sequence[i] for i in range(len(sequence) - 1, -1, -1))


@replaces(any)
def _any(iterable: Iterable[Any], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@replaces(all)
def _all(iterable: Iterable[Any], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@replaces(functools.reduce)
def _reduce(function: Callable[[Any, Any], Any], iterable: Any, /, *initial: Any) -> Any:
    total = initial[0] if initial else _reduce

    def take(item: Any) -> None:
        nonlocal total
        total = item if total is _reduce else function(total, item)

    each(iterable, take)
    if total is _reduce:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@interpreted
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    return functools.reduce(operator.add, iterable, start)


@interpreted
def _extreme(beats: Any, *items: Any, key: Any = None, **default: Any) -> Any:
    if len(items) == 2 and key is None:
        return items[1] if beats(items[1], items[0]) else items[0]
    best: Any = None

    def take(item: Any) -> None:
        nonlocal best
        score = item if key is None else key(item)
        if best is None or beats(score, best[0]):
            best = score, item

    each(items[0] if len(items) == 1 else items, take)
    if best is None and not default:
        raise ValueError("min() or max() of an empty iterable")
    return default["default"] if best is None else best[1]


@primitive
def _plain_order(t: Tracer, keys: list[Any], reverse: Any) -> Any:
    """The positions in their sorted order, or None if finding that takes tracing."""
    found = shadows.items_of(t, keys)
    if not containers.is_plain(t, *found, reverse):
        return None
    return tuple(sorted(range(len(found)), key=found.__getitem__, reverse=reverse))


@interpreted
def _sorted(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    """`sorted`. Run-time keys go through np.sort if they are many plain numbers, and else through
    an insertion sort."""
    items = [*iterable]
    keys = items if key is None else [key(item) for item in items]
    if (order := _plain_order(keys, reverse)) is not None:
        return [items[i] for i in order]
    kind = type(items[0]) if items else None
    are_alike = key is None and all([type(item) is kind for item in items])  # noqa: C419
    if are_alike and len(items) > _MOST_EXCHANGED and issubclass(kind, (int, float, np.number)):  # type: ignore[arg-type]
        row = np.sort(np.array(items), kind="stable")
        row = row[::-1] if reverse else row
        return list(row) if issubclass(kind, np.number) else row.tolist()  # type: ignore[arg-type]
    pairs = list(zip(keys, items, strict=True))
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            if pairs[i - 1][0] < pairs[i][0] if reverse else pairs[i][0] < pairs[i - 1][0]:
                pairs[i - 1], pairs[i] = pairs[i], pairs[i - 1]
    return [item for _, item in pairs]


def _unless_plain(real: Any, traced: Any, *first: Any) -> None:
    def model(t: Tracer, /, *args: Any, **kwargs: Any) -> Any:
        if not containers.is_plain(t, *args, *kwargs.values()):
            return Call(traced, (*first, *args), kwargs)
        result = real(*args, **kwargs)
        return (
            t.heap.made(result)
            if type(result) is list
            and not t.heap.birth(result)
            and id(result) not in t.outside.known
            else result
        )

    models(real, is_lazy=True)(model)


_unless_plain(sum, _sum)
_unless_plain(min, _extreme, operator.lt)
_unless_plain(max, _extreme, operator.gt)
_unless_plain(sorted, _sorted)


@replaces(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start += step


@replaces(itertools.chain)
def _chain(*iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@replaces(itertools.islice)
def _islice(iterable: Any, *bounds: Any) -> Iterator[Any]:
    start, stop, stride = (None, *bounds, None) if len(bounds) == 1 else (*bounds, None)[:3]
    places = itertools.count() if stop is None else range(stop)
    for place, item in zip(places, iterable, strict=False):
        if place >= (start or 0) and (place - (start or 0)) % (stride or 1) == 0:
            yield item


@replaces(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    if (total := initial) is not None:
        yield total
    for item in iterable:
        total = item if total is None else (func or operator.add)(total, item)
        yield total


@replaces(itertools.starmap)
def _starmap(function: Callable[..., Any], iterable: Any, /) -> Iterator[Any]:
    return (function(*row) for row in iterable)


@replaces(itertools.takewhile)
def _take_while(test: Callable[[Any], Any], iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if not test(item):
            return
        yield item
