"""Looks through nested tuples, lists, dicts and slices for Values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ge_core.errors import GraphError
from ge_core.tracing.value import STATIC_ADVICE, Value


class Disguise:
    """Base of what tracing hands out in place of a function, module or object, the `_real` one."""

    __slots__ = ()


def is_named_tuple(item: Any) -> bool:
    return issubclass(type(item), tuple) and hasattr(type(item), "_make")


def sequence_like(model: Any, items: Iterable[Any]) -> Any:
    """A list, tuple or named tuple of the same type as `model`."""
    return getattr(type(model), "_make", type(model))(items)


def leaves(item: Any) -> Iterator[Any]:
    """A list or dict is entered once, so it may hold itself."""
    pending, entered = [item], set()
    while pending:
        item = pending.pop()
        kind = type(item)
        if kind is slice:
            pending += item.step, item.stop, item.start
        elif issubclass(kind, tuple):
            pending += item[::-1]
        elif kind is not dict and kind is not list:
            yield item
        elif id(item) not in entered:
            entered.add(id(item))
            pending += reversed(item.values() if kind is dict else item)


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    kind = type(item)
    if kind is tuple or kind is list or is_named_tuple(item):
        return sequence_like(item, [mapped(function, part) for part in item])
    if kind is dict:
        return {key: mapped(function, part) for key, part in item.items()}
    if kind is slice:
        return slice(*map(function, leaves(item)))
    return function(item)


def is_traced(item: Any) -> bool:
    """Whether anything in it depends on an input."""
    return any(isinstance(leaf, Value) and leaf._data() is None for leaf in leaves(item))


def undisguised(item: Any) -> Any:
    return object.__getattribute__(item, "_real") if isinstance(item, Disguise) else item


def _real(item: Any) -> Any:
    if not isinstance(item, Value):
        return undisguised(item)
    if (data := item._data()) is None:
        raise GraphError(STATIC_ADVICE)
    return data


def static(item: Any) -> Any:
    """With real data in place of Values, which must not depend on any input."""
    return mapped(_real, item)
