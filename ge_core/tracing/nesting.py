"""Looks through nested tuples, lists, dicts and slices for Values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ge_core.errors import NeedsData
from ge_core.graph.sizes import Size
from ge_core.tracing.value import STATIC_ADVICE, ArrayValue, Value

_IMMUTABLE, _CONTAINERS = (tuple, slice), (tuple, slice, list, dict)


class Disguise:
    """Base of what traced code gets in place of a plain number, which is `_real`."""

    __slots__ = ()


def is_named_tuple(item: Any) -> bool:
    return issubclass(type(item), tuple) and hasattr(type(item), "_make")


def sequence_like(model: Any, items: Iterable[Any]) -> Any:
    """A list, tuple or named tuple of the same type as `model`."""
    return getattr(type(model), "_make", type(model))(items)


def leaves(*items: Any) -> list[Any]:
    """All that isn't a container, in order. A list or dict is entered once, so may hold itself."""
    found, pending, entered = [], [iter(items)], set()
    while pending:
        for item in pending[-1]:
            kind: Any = type(item)
            is_mutable = kind is list or kind is dict
            if not is_mutable and not issubclass(kind, _IMMUTABLE):
                found.append(item)
            elif not is_mutable or id(item) not in entered:
                entered.add(id(item))
                parts = (item.start, item.stop, item.step) if type(item) is slice else item
                pending.append(iter(item.values() if type(item) is dict else parts))
                break
        else:
            pending.pop()
    return found


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    """A copy of the containers, with `function(leaf)` in place of each leaf."""
    kind = type(item)
    if not issubclass(kind, _CONTAINERS):
        return function(item)
    if kind is tuple or kind is list or is_named_tuple(item):
        return sequence_like(item, [mapped(function, part) for part in item])
    if kind is dict:
        return {key: mapped(function, part) for key, part in item.items()}
    if kind is slice:
        return slice(*map(function, leaves(item)))
    return function(item)


def is_traced(item: Any) -> bool:
    """Whether the item is or holds a Value that depends on an input."""
    if issubclass(type(item), _CONTAINERS):
        return any(isinstance(leaf, Value) and leaf._data() is None for leaf in leaves(item))
    return isinstance(item, Value) and item._data() is None


def undisguised(item: Any) -> Any:
    return object.__getattribute__(item, "_real") if isinstance(item, Disguise) else item


def _real(item: Any) -> Any:
    if not isinstance(item, Value):
        return int(item) if type(item) is Size else undisguised(item)
    if (data := item._data()) is None:
        raise NeedsData(STATIC_ADVICE, item)
    if type(item) is ArrayValue and data.flags.writeable:
        item._buffer.expect_write()
    return data


def static(item: Any) -> Any:
    """The item with real data in place of Values, and with its open sizes pinned.
    No Value may depend on an input."""
    return mapped(_real, item)
