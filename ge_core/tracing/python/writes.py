"""Turns what traced code has written to objects from outside into steps for the end of a call."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Sequence
from types import CellType
from typing import Any, NamedTuple

from ge_core import tuning
from ge_core.core._parts import Gap, Part, Result
from ge_core.core._reads import Check, Fetch
from ge_core.errors import Refusal
from ge_core.graph.edge import Edge
from ge_core.graph.sizes import highest
from ge_core.tracing.python import heap, shadows
from ge_core.tracing.python._journal import keep_changes
from ge_core.tracing.python.heap import ABSENT, DELETED
from ge_core.tracing.python.outside import VIEW_REFUSAL, Mirror, Unread
from ge_core.tracing.python.state import Choice, Tracer
from ge_core.tracing.python.templates import Template, Templates, Use, called, fixed, sequence

_MOST_POPS = 8  # of a deque, before it is quicker to fill it anew
_set_cell = vars(CellType)["cell_contents"].__set__


def _put(holder: Any, fetch: Fetch, key: Any, value: Any) -> None:
    """Writes or deletes an entry of any kind, without running any of the user's code."""
    if fetch is Fetch.ENTRY:
        base = heap.base_of(type(holder))
        base.pop(holder, key, None) if value is DELETED else base.__setitem__(holder, key, value)
    elif fetch is Fetch.CELL:
        heap.restore(holder, {} if value is DELETED else {"cell_contents": value})
    else:
        owner: Any = type if fetch is Fetch.LOOKUP else object
        owner.__delattr__(holder, key) if value is DELETED else owner.__setattr__(
            holder, key, value
        )


def _renew(row: Any, count: int, items: list[Any]) -> None:
    """Replaces the first `count` items. Any further items were appended by another thread
    meanwhile."""
    if isinstance(row, list):
        return list.__setitem__(row, slice(count), items)
    for _ in range(count):
        deque.popleft(row)
    return deque.extendleft(row, reversed(items))


def _may_be(item: Any, gap: Gap) -> bool:
    return item is gap or (type(item) is Choice and any(x is gap for x in item.options))


def _is_original(mirror: Mirror, key: Any, item: Any) -> bool:
    if type(item) is Unread:
        return item.mirror is mirror and item.key == key
    return key in mirror.found and mirror.found[key] is item


class _Writer:
    """The steps for one mirror."""

    def __init__(self, templates: Templates, mirror: Mirror) -> None:
        self._mirror, self._of = mirror, templates.of
        self._real = templates.slot(mirror.route) if mirror.is_live else fixed(mirror.real)
        self._base = heap.base_of(type(mirror.real))

    def _call(self, name: str, *arguments: Template) -> Template:
        return called(getattr(self._base, name), self._real, *arguments)

    def _entry(self, key: Any, value: Any) -> Template:
        fetch = self._mirror.fetch
        if fetch is Fetch.ENTRY and self._mirror.is_live and self._base is not OrderedDict:
            return [Part.STORE, (self._real[1], key, self._of(value))]
        if fetch is Fetch.ATTRIBUTE and self._mirror.is_live and not _may_be(value, DELETED):
            return [Part.SET, (self._real[1], key, self._of(value))]
        if fetch is Fetch.CELL and not _may_be(value, DELETED):
            return called(_set_cell, self._real, self._of(value))
        return called(_put, self._real, fixed(fetch), fixed(key), self._of(value))

    def steps(self) -> Iterator[Template]:
        mirror = self._mirror
        if mirror.keys is None and mirror.fetch is Fetch.ITEM:
            yield from (self._call("append", self._of(item)) for item in mirror.pending)
        elif mirror.keys is None:
            yield from (self._entry(key, value) for key, value in mirror.pending.items())
        elif type(now := heap.contents(mirror.shadow)) is set:
            yield self._call("difference_update", fixed(mirror.keys - now))
            yield self._call("update", fixed(now - mirror.keys))
        else:
            yield from self._of_dict(now) if type(now) is dict else self._of_sequence(now)

    def _of_dict(self, now: dict[Any, Any]) -> Iterator[Template]:
        mirror = self._mirror
        staying = [key for key in mirror.keys if key in now]
        if [*now][: len(staying)] != staying:
            entries = [self._entry(key, value) for key, value in now.items()]
            yield from (self._call("clear"), *entries)
            return
        yield from (self._entry(key, DELETED) for key in mirror.keys if key not in now)
        for key, value in now.items():
            if _may_be(value, ABSENT):
                value = Choice(
                    value.selector, [DELETED if x is ABSENT else x for x in value.options]
                )
            if not _is_original(mirror, key, value):
                yield self._entry(key, value)

    def _overlap(self, now: Sequence[Any], shift: int) -> range:
        """The places in `now` that would lie over old items, if those moved `shift` forward."""
        start, end = max(-shift, 0), min(len(now), len(self._mirror.keys) - shift)
        return range(start, next((i for i in range(start, end) if _may_be(now[i], ABSENT)), end))

    def _of_sequence(self, now: list[Any]) -> Iterator[Template]:
        """Yields the steps that turn the real sequence into `now`. A queue's items stay where they
        are, so that a call costs only what it adds and drops."""
        mirror, count = self._mirror, len(self._mirror.keys)

        def matches(shift: int) -> int:
            return sum(_is_original(mirror, i + shift, now[i]) for i in self._overlap(now, shift))

        unread = (x.key - i for i, x in enumerate(now) if type(x) is Unread and x.mirror is mirror)
        shift = max([0, 1, -1, next(unread, 0)], key=matches)
        kept = self._overlap(now, shift)
        front, back = kept.start + shift, count - kept.stop - shift
        if not kept or (self._base is deque and front + back > _MOST_POPS):
            yield called(_renew, self._real, fixed(count), sequence(list, map(self._of, now)))
            return
        for i in kept:
            if not _is_original(mirror, i + shift, now[i]):
                yield self._call("__setitem__", fixed(i + shift), self._of(now[i]))
        if self._base is deque:
            yield from [self._call("pop")] * back + [self._call("popleft")] * front
            yield from (self._call("appendleft", self._of(x)) for x in reversed(now[: kept.start]))
        else:
            if back:
                yield self._call("__delitem__", fixed(slice(count - back, None)))
            if front or kept.start:
                items = sequence(list, map(self._of, now[: kept.start]))
                yield self._call("__setitem__", fixed(slice(front)), items)
        yield from (self._call("append", self._of(item)) for item in now[kept.stop :])


def _written(t: Tracer, is_live: bool) -> list[Mirror]:
    return [m for m in t.outside.mirrors.values() if m.has_writes and m.is_live == is_live]


class Writes(NamedTuple):
    steps: Sequence[Template] = ()
    has_arguments: bool = False  # whether an array that is an argument is written
    # By an output's position: the input that a step copies it to, if that is large and in C order.
    large_arrays: Mapping[int, Edge] = {}


def live_writes(t: Tracer, templates: Templates) -> Writes:
    """The steps that make ge.compile's writes at the end of each call, with the guards that they
    need."""
    outside, guards, templates.use = t.outside, t.outside.guards[True], Use.STATE
    written = _written(t, True)
    if not outside.viewed.isdisjoint(id(mirror.real) for mirror in written):
        raise Refusal(VIEW_REFUSAL)
    steps = [step for mirror in written for step in _Writer(templates, mirror).steps()]
    steps += [called(keep_changes)] * bool(outside.restless)
    for fetch in {mirror.fetch for mirror in written}:
        alike = [m for m in outside.mirrors.values() if m.is_live and m.fetch is fetch]
        routes = [mirror.route for mirror in alike if mirror.has_writes]
        guards.require_distinct(routes, [mirror.route for mirror in alike], Check.OTHER)
    arrays, large = outside.inputs.written(), {}
    for entry in arrays:
        position = templates.position(entry.value._buffer.read_all())
        steps.append([Part.COPY, (guards.slot(entry.route), position)])
        assert entry.edge is not None
        if entry.lies_plainly and highest(entry.edge.nbytes) > tuning.COPIED_STATE_BYTES:
            large[position] = entry.edge
    routes = [
        x for e in arrays for x in (e.route.key[1] if e.route.fetch is Fetch.COMPUTE else [e.route])
    ]
    return Writes(steps, any(route.is_argument for route in routes), large)


def apply_side_effects(t: Tracer) -> None:
    """Makes the writes of ge.jit's code now, since they happen once for each trace."""
    guards, steps, written = t.outside.guards[False], list[Any](), _written(t, False)
    for mirror in written:
        name = guards.name_of(mirror.route) or f"a {type(mirror.real).__name__}"
        templates = Templates(t, Use.NOW, lambda name=name: shadows.state_refusal(name))  # type: ignore[misc]
        steps += _Writer(templates, mirror).steps()
        # Filling a cache, or setting something up at the first call, isn't a change to warn of.
        for key, old in mirror.found.items():
            if (
                (old is ABSENT or old is None)
                and type(mirror.pending) is not list
                and key in mirror.pending
            ):
                guards.forget(mirror.route.to(mirror.fetch, key))
    Result(*sequence(tuple, steps)).build(())
    for mirror in written:
        mirror.settle()
