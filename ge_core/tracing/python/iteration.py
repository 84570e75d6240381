"""Iterators whose state is ordinary attributes, so that paths and loops can carry it."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, KeysView
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ge_core.core._reads import Check
from ge_core.errors import Refusal
from ge_core.tracing.functions.numbers import as_number
from ge_core.tracing.functions.operands import run_time, size_of, tensor
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.open_sizes import SizeValue
from ge_core.tracing.python import attributes, heap, kernels, kinds, shadows, stops
from ge_core.tracing.python.exposure import received
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.state import (
    Call,
    Choice,
    Frame,
    Thrown,
    Tracer,
    interpreted,
    lazy_primitive,
    models,
    primitive,
    replaces,
)
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue

_MOST_OPEN_TRIPS = 4  # more than are traced before a loop is rolled
SNAPSHOTS: tuple[type, ...] = (
    str,
    bytes,
    frozenset,
    KeysView,
    type({}.values()),
    type({}.items()),
)


class Done(NamedTuple):
    """In place of an item, when there are no more."""

    value: Any  # what a generator returned


DONE = Done(None)


class OwnIterator:
    def __iter__(self) -> OwnIterator:
        return self

    def __next__(self) -> NoReturn:
        raise Refusal("code that isn't traced can't use this iterator; give it a list")


class Cursor(OwnIterator):
    """An iterator over a tuple, list or deque, or else over `more`.

    `passed` is a range, and not a count, so that merging leaves it a Choice of known positions.
    """

    __slots__ = ("more", "passed", "sequence")

    def __init__(self, sequence: Any, more: Any = None) -> None:
        self.sequence, self.passed, self.more = sequence, range(0), more


class Counter(OwnIterator):
    """An iterator over a range, or if it has an array, over the rows at that range."""

    __slots__ = ("array", "next", "site", "step", "stop")

    def __init__(
        self, start: Any, stop: Any, step: int, array: Any = None, site: Any = None
    ) -> None:
        self.next, self.stop, self.step, self.array, self.site = start, stop, step, array, site


class Generator(OwnIterator):
    __slots__ = ("frame",)  # None while it runs, and when it has ended

    def __init__(self, frame: Frame | None) -> None:
        self.frame = frame

    @interpreted
    def send(self, value: Any) -> Any:
        return _item_or_stop(step(self, value))

    @interpreted
    def throw(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        return _item_or_stop(_resume_raising(self, kind if error is None else error))

    @interpreted
    def close(self) -> None:
        try:  # noqa: SIM105 (contextlib would be traced too)
            _resume_raising(self, GeneratorExit())
        except GeneratorExit:
            pass


class Resumed(NamedTuple):
    """What a primitive returns to have a generator's frame resumed."""

    frame: Frame
    exception: Any = None


class Range:
    """A range with a bound that isn't known while tracing."""

    __slots__ = ("site", "start", "step", "stop")

    def __init__(self, start: Any, stop: Any, step: int, site: Any) -> None:
        self.start, self.stop, self.step, self.site = start, stop, step, site

    def _as_real(self, t: Tracer) -> range:
        return range(stops.pinned(t, self.start, 0), stops.pinned(t, self.stop, 1), self.step)

    @interpreted
    def __len__(self) -> int:
        return max(-((self.start - self.stop) // self.step), 0)

    @interpreted
    def __reversed__(self) -> Iterator[int]:
        last = self.start + (len(self) - 1) * self.step
        return iter(range(last, self.start - self.step, -self.step))

    @interpreted
    def __contains__(self, n: Any) -> bool:
        return (n - self.start) % self.step == 0 and 0 <= (n - self.start) // self.step < len(self)  # type: ignore[no-any-return]

    @interpreted
    def __getitem__(self, key: Any) -> Any:
        return _real_range(self)[key]


@primitive
def _real_range(t: Tracer, numbers: Range) -> range:
    return numbers._as_real(t)


def _as_int(item: Any) -> Any:
    if type(item) is SizeValue:
        return item
    if not is_traced(item):
        return operator.index(item)
    if type(item) is ObjectValue or item._edge.dtype.kind not in "biu" or item._edge.shape != ():
        raise TypeError(f"{item.__class__.__name__!r} object cannot be interpreted as an integer")
    return item + 0 if item.__class__ is bool else as_number(tensor(item))


@models(range)
def _range(t: Tracer, *bounds: Any) -> Any:
    bounds = tuple(map(_as_int, bounds))
    if t.site in t.lessons.fixed_ranges or not 0 < len(bounds) <= 3:
        bounds = tuple(stops.pinned(t, bound, i) for i, bound in enumerate(bounds))
    if all(type(bound) is int for bound in bounds):
        return range(*bounds)
    start, stop, stride = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not (stride := stops.pinned(t, stride, 2)):
        raise ValueError("range() arg 3 must not be zero")
    return t.heap.made(Range(start, stop, stride, t.site))


@primitive
def _counted_rows(t: Tracer, array: ArrayValue, count: Any, site: Any) -> Any:
    return t.heap.made(Counter(0, stops.pinned(t, count), 1, array, site))


@interpreted
def _counted_rows_later(array: Any, count: Any, site: Any) -> Any:
    """Calls `_counted_rows` in an instruction of its own. An instruction that forks is run again,
    so it must not also make the count."""
    return _counted_rows(array, count, site)


def _rows(t: Tracer, array: ArrayValue) -> Any:
    if not array.ndim:
        raise TypeError("iteration over a 0-d array")
    count = t.graph._shown(size_of(array, 0))
    if t.site in t.lessons.fixed_ranges:
        if type(count) is NumberValue:  # a shadow handles a trace for each length better
            t.outside.shadow_again(*t.outside.restless)
            return Call(_counted_rows_later, (array, count, t.site))
        count = stops.pinned(t, count)
    return t.heap.made(Counter(0, count, 1, array, t.site))


@interpreted
def _by_index(item: Any) -> Iterator[Any]:
    index = 0
    while True:
        try:
            yield item[index]
        except IndexError:
            return
        index += 1


@interpreted
def _until(function: Callable[[], Any], sentinel: Any) -> Iterator[Any]:
    while (item := function()) != sentinel:
        yield item


def plain_iterator(t: Tracer, item: Any) -> Any:
    """As iter, with no `__iter__` of a user's."""
    kind, made = type(item), t.heap.made
    if kind is range or kind is Range:
        return made(Counter(item.start, item.stop, item.step, None, getattr(item, "site", None)))
    if kind is ArrayValue:
        return _rows(t, item)
    if kind in (NumberValue, ScalarValue, SizeValue):
        raise TypeError(f"{item.__class__.__name__!r} object is not iterable")
    if issubclass(kind, OwnIterator):
        return item
    base = heap.base_of(kind)
    if issubclass(kind, tuple) or base in (list, deque):
        return made(Cursor(item if base is None else shadows.opened(t, item)))
    if base is not None:
        return made(Cursor(tuple(base.__iter__(shadows.settled(t, item)))))
    if issubclass(kind, SNAPSHOTS):
        return made(Cursor(tuple(item)))
    is_outside = not t.heap.birth(item) and id(item) in t.outside.known
    if kinds.is_iterator(item) and is_outside:
        return item
    if kind is ObjectValue or (
        is_outside and t.is_live and not isinstance(item, type) and not kinds.is_atom(item)
    ):
        return Call(_iter_of_list, (item,))
    return _buffered(t, iter(item))


@interpreted
def _iter_of_list(item: Any) -> Any:
    return iter(list_by_kernel(item))


@primitive
def list_by_kernel(t: Tracer, item: Any) -> Any:
    return kernels.run_as_kernel(t, list, (item,), {}, "list")


class _Buffer:
    """The items that a native iterator has given, which every path may need again."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator, self.items = iterator, list[Any]()


def _buffered(t: Tracer, iterator: Iterator[Any]) -> Cursor:
    if (key := (_buffered, id(iterator))) not in t.memo:
        t.memo[key] = t.heap.made(Cursor(None, _Buffer(iterator)))
    cursor: Cursor = t.memo[key]
    return cursor


@models(iter)
def iterator_of(t: Tracer, item: Any, *sentinel: Any) -> Any:
    if sentinel:
        return Call(_until, (item, *sentinel))
    if not isinstance(item, OwnIterator) and (method := attributes.special(t, item, "__iter__")):
        return Call(method, ())
    if (
        type(item) is not Range
        and not hasattr(type(item), "__iter__")
        and attributes.special(t, item, "__getitem__")
    ):
        return Call(_by_index, (item,))
    return plain_iterator(t, item)


def _next_of_cursor(t: Tracer, cursor: Cursor, gives_gaps: bool = False) -> Any:
    index, sequence = len(t.force(cursor.passed)), t.force(cursor.sequence)
    if (buffer := t.force(cursor.more)) is not None:
        sequence = buffer.items
        if index == len(sequence) and (item := next(buffer.iterator, ABSENT)) is not ABSENT:
            sequence.append(received(t, item))
    base = heap.base_of(type(sequence)) or tuple
    while index < base.__len__(sequence):
        item, index = base.__getitem__(sequence, index), index + 1
        item = item if gives_gaps and type(item) is Choice else shadows.present(t, item)
        if item is not ABSENT:
            t.heap.touch(cursor).passed = range(index)
            return item
    return DONE


def _count_open_trip(t: Tracer, site: Any, array: ArrayValue) -> None:
    """Counts the unrolled trips over a restless container, each of which forks. After a few it
    restarts with a shadow, whose length is known."""
    if t.outside.restless and not t.trials:
        key = _count_open_trip, site, array._buffer
        t.memo[key] = t.memo.get(key, 0) + 1
        if t.memo[key] > _MOST_OPEN_TRIPS:
            t.outside.shadow_again(*t.outside.restless)


def _next_of_counter(t: Tracer, counter: Counter) -> Any:
    """Steps a Counter. With run-time bounds, the result is a Choice of the item and DONE."""
    number, stop, stride, array = map(
        t.force, (counter.next, counter.stop, counter.step, counter.array)
    )
    stride = stops.pinned(t, stride)
    if is_traced((number, stop)) or SizeValue in (type(number), type(stop)):
        number, stop = run_time(number), run_time(stop)
        has_more = (np.less if stride > 0 else np.greater)(tensor(number), tensor(stop))
        after = tensor(number) + np.int64(stride)  # it can't overflow before it passes `stop`
        if not is_traced(number):  # a known index could be refused in a trip that is never taken
            after = (np.minimum if stride > 0 else np.maximum)(after, tensor(stop))
        t.heap.touch(counter).next = as_number(after)
        if array is not None:
            _count_open_trip(t, counter.site, array)
            return Call(_row_if, (array, number, as_number(has_more)))
        return Choice(as_number(has_more), (number, DONE))
    if not (number < stop if stride > 0 else number > stop):
        return DONE
    t.heap.touch(counter).next = number + stride
    return number if array is None else array[number]


@interpreted
def _row_if(array: Any, number: Any, has_more: Any) -> Any:
    return array[number] if has_more else DONE


@interpreted
def _next_by_method(method: Callable[[], Any]) -> Any:
    try:
        return method()
    except StopIteration:
        return DONE


def _resumed(t: Tracer, generator: Generator, sent: Any, sink: Any = None) -> Any:
    if (saved := t.force(generator.frame)) is None:
        return DONE
    frame, t.heap.touch(generator).frame = saved.copy(), None
    frame.generator, frame.sink = generator, sink
    if frame.pc:
        frame.stack.append(sent)
    return Resumed(frame)


@primitive
def _resume_raising(t: Tracer, generator: Generator, exception: Any) -> Any:
    exception = t.heap.made(exception()) if isinstance(exception, type) else exception
    if (resumed := _resumed(t, generator, None)) is DONE:
        raise Thrown(exception)
    return resumed._replace(exception=exception)


@lazy_primitive
def step(t: Tracer, iterator: Any, sent: Any = None) -> Any:
    """The next item, or a Done."""
    kind = type(iterator := t.force(iterator))
    if kind is Counter:
        return _next_of_counter(t, iterator)
    if kind is Cursor:
        return _next_of_cursor(t, iterator)
    if kind is Generator:
        return _resumed(t, iterator, sent)
    if method := attributes.special(t, iterator, "__next__"):
        return Call(_next_by_method, (method,))
    if not kinds.is_iterator(iterator):
        raise TypeError(f"{iterator.__class__.__name__!r} object is not an iterator")
    if t.heap.birth(iterator) or id(iterator) not in t.outside.known:
        return _next_of_cursor(t, _buffered(t, iterator))
    if t.is_live:
        return kernels.run_as_kernel(t, next, (iterator, DONE), {}, "next", has_effects=True)
    t.needs_unrolling()
    # It will have moved on by the next call, so this guard is one that must fail.
    t.outside.guards[False].require(t.outside.route_of(iterator), Check.IDENTITY, DONE)
    item = next(iterator, DONE)
    return item if item is DONE else t.outside.adopt_constant(item, False)


@primitive
def step_of_for(t: Tracer, iterator: Any) -> Any:
    """As `step`, but the item may be a gap, for which the loop skips its body."""
    return _next_of_cursor(t, iterator, True) if type(iterator) is Cursor else step(t, iterator)


@lazy_primitive
def is_gap(t: Tracer, item: Any) -> Any:
    return shadows.may_be_gap(item) and Choice(item.selector, [x is ABSENT for x in item.options])


@lazy_primitive
def is_done(t: Tracer, item: Any) -> Any:
    if type(item) is Choice and item.selector._edge not in t.facts:
        answers = [type(option) is Done for option in item.options]
        return any(answers) and Choice(item.selector, answers)
    return type(t.force(item) if type(item) is Choice else item) is Done


@primitive
def result_of(t: Tracer, done: Done) -> Any:
    return done.value


@interpreted
def _item_or_stop(item: Any) -> Any:
    if is_done(item):
        raise StopIteration if item.value is None else StopIteration(item.value)
    return item


@replaces(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    item = step(iterator)
    return default[0] if default and is_done(item) else _item_or_stop(item)


@interpreted
def _each(iterable: Iterable[Any], action: Callable[[Any], None]) -> None:
    for item in iterable:
        action(item)


@primitive
def each(t: Tracer, iterable: Any, action: Any) -> Any:
    """Calls `action` on each item. A generator calls it where it would yield, so that paths which
    skip different items meet again."""
    if type(iterable) is Generator:
        return _resumed(t, iterable, None, action)
    return Call(_each, (iterable, action))
