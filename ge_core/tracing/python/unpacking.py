"""Takes all the items of an iterable at once, for `list`, `tuple` and assignments."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from ge_core.tracing.functions.operands import size_of
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.python import attributes, heap, shadows, stops
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.iteration import SNAPSHOTS, Range, each, list_by_kernel
from ge_core.tracing.python.state import Call, Tracer, interpreted, models, primitive
from ge_core.tracing.value import ArrayValue, ObjectValue


@interpreted
def _collect(iterable: Iterable[Any]) -> list[Any]:
    items: list[Any] = []
    each(iterable, items.append)
    return items


def listed(t: Tracer, item: Any) -> list[Any] | None:
    """The item's elements, some of which may be gaps, or None if getting them takes tracing."""
    kind = type(item)
    if attributes.special(t, item, "__iter__"):
        return None
    if issubclass(kind, (tuple, range, *SNAPSHOTS)):
        return [*item]
    if kind is ArrayValue and type(item._edge.shape and item._edge.shape[0]) is int:
        return [*item]
    if (base := heap.base_of(kind)) in (list, deque):
        return heap.contents(shadows.opened(t, item))  # type: ignore[no-any-return]
    return None if base is None else [*base.__iter__(shadows.settled(t, item))]


@models(list)
def to_list(t: Tracer, item: Any = (), /) -> Any:
    item = item._as_real(t) if type(item) is Range else item
    if type(item) is ObjectValue:
        return list_by_kernel(t, item)
    return Call(_collect, (item,)) if (items := listed(t, item)) is None else t.heap.made(items)


@interpreted
def _after_listing(function: Any, item: Any, *more: Any) -> Any:
    return function(list(item), *more)


def without_gaps(t: Tracer, item: Any) -> list[Any] | None:
    if (items := listed(t, item)) is None:
        return None
    return [x for x in (shadows.present(t, x) for x in items) if x is not ABSENT]


@models(tuple)
def _to_tuple(t: Tracer, item: Any = (), /) -> Any:
    if type(item) is tuple:
        return item
    items = without_gaps(t, item)
    return Call(_after_listing, (tuple, item)) if items is None else tuple(items)


@primitive
def unpack(t: Tracer, item: Any, before: int, after: int | None) -> Any:
    """A tuple with so many items, and with `after`, a list of the rest between them."""
    if type(item) is ArrayValue and item.ndim and after is None:
        count = size_of(item, 0)
        count = int(count) if isinstance(count, int) and not is_traced(count) else count
        items: Any = [item[i] for i in range(min(stops.pinned(t, count), before + 1))]
    elif (items := without_gaps(t, item)) is None:
        return Call(_after_listing, (unpack, item, before, after))
    if len(items) < before + (after or 0):
        raise ValueError(f"not enough values to unpack (expected {before}, got {len(items)})")
    if after is None and len(items) > before:
        raise ValueError(f"too many values to unpack (expected {before})")
    if after is None:
        return tuple(items)
    end = len(items) - after
    return (*items[:before], t.heap.made(items[before:end]), *items[end:])
