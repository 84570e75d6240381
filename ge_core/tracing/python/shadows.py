"""Reads and writes the entries of objects from outside, and of containers that may have gaps.

Where paths have put different items in one container, some are a Choice that may be ABSENT.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ge_core.core._parts import Gap
from ge_core.core._reads import Fetch
from ge_core.errors import Refusal
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.python import heap
from ge_core.tracing.python.heap import ABSENT, DELETED
from ge_core.tracing.python.lessons import Restart
from ge_core.tracing.python.outside import Mirror, Unread
from ge_core.tracing.python.state import Choice, Tracer


def state_refusal(name: str) -> Refusal:
    return Refusal(
        f"ge.jit can't keep state in {name}; use ge.compile, or pass the state in and return it"
    )


def may_be_gap(item: Any) -> bool:
    return type(item) is Choice and Gap in map(type, item.options)


def present(t: Tracer, item: Any) -> Any:
    """Resolves whether the item is there, and returns it or a Gap. A Choice among real values is
    left for the code that uses it."""
    return t.force(item) if type(item) is Unread or may_be_gap(item) else item


def entry(t: Tracer, mirror: Mirror, key: Any) -> Any:
    """The entry as traced code now sees it, or ABSENT."""
    if mirror.keys is not None:
        return present(t, dict.get(mirror.shadow, key, ABSENT))
    value = present(t, mirror.pending.get(key, ABSENT))
    return mirror.read(key) if value is ABSENT else ABSENT if value is DELETED else value


def note_write(t: Tracer, mirror: Mirror, key: Any = None) -> None:
    mirror.has_writes = True
    t.outside.write_counts[mirror.is_live] += 1
    if mirror.is_live:
        t.lessons.written.add(mirror.route.to(mirror.fetch, key).family)
        if mirror.fetch is Fetch.ITEM:
            t.lessons.written.add(mirror.route.to(Fetch.LENGTH).family)


def set_entry(t: Tracer, mirror: Mirror, key: Any, value: Any, name: str | None = None) -> None:
    """Writes an entry, or deletes it if the value is ABSENT. `name` is for an error message."""
    if not mirror.is_live:
        check_side_effect(mirror, key, value, name or f"a {type(mirror.real).__name__}")
    note_write(t, mirror, key)
    if mirror.keys is None:
        t.heap.touch(mirror.pending)[key] = DELETED if value is ABSENT else value
    elif value is ABSENT:
        heap.base_of(type(mirror.shadow)).__delitem__(t.heap.touch(mirror.shadow), key)
    else:
        heap.base_of(type(mirror.shadow)).__setitem__(t.heap.touch(mirror.shadow), key, value)


def check_side_effect(mirror: Mirror, key: Any, value: Any, name: str) -> None:
    """Refuses, under ge.jit, a write of a traced value or over an array. It would happen only once,
    which can't be what was meant."""
    if is_traced(value) or isinstance(mirror.fetched(key), np.ndarray):
        raise state_refusal(name)


def closed_mirror(t: Tracer, container: Any) -> Mirror | None:
    """The container's mirror, if it is a shadow that doesn't yet hold its entries. Otherwise
    None."""
    mirror = t.outside.shadows.get(id(container))
    return mirror if mirror is not None and mirror.keys is None else None


def opened(t: Tracer, container: Any) -> Any:
    """Fills the container with all its entries if it is a shadow, and returns it."""
    if (mirror := closed_mirror(t, container)) is None:
        return container
    pending = mirror.pending
    values = pending if type(pending) is list else pending.values()
    if mirror.has_writes and (t.depth or Choice in map(type, values)):
        t.check_can_retrace("this container is changed on some paths and then looked through")
        t.lessons.opened.add(mirror.route)
        raise Restart
    mirror.open()
    base = heap.base_of(type(t.heap.touch(container) if pending else container))
    if type(pending) is list:
        base.extend(container, pending) if pending else None
    else:
        for key, value in pending.items():
            if value is DELETED:
                base.pop(container, key, None)
            else:
                base.__setitem__(container, key, value)
    pending.clear()
    return container


def changing(t: Tracer, container: Any) -> Any:
    """Prepares the container for a change other than by `set_entry`, and returns it."""
    if (mirror := t.outside.shadows.get(id(opened(t, container)))) is not None:
        note_write(t, mirror)
    return t.heap.touch(container)


def settled(t: Tracer, container: Any) -> Any:
    """As `opened`, and with no gaps."""
    items = heap.contents(opened(t, container))
    if type(items) is dict and Choice in map(type, items.values()):
        kept = {key: present(t, x) if may_be_gap(x) else x for key, x in items.items()}
        heap.restore(t.heap.touch(container), {k: x for k, x in kept.items() if x is not ABSENT})
    elif type(items) is list and Choice in map(type, items):
        row = [present(t, x) if may_be_gap(x) else x for x in items]
        heap.restore(t.heap.touch(container), [x for x in row if x is not ABSENT])
    return container


def items_of(t: Tracer, container: Any) -> Any:
    """The container's contents, with every entry read and no gaps."""
    items = heap.contents(settled(t, container))
    if type(items) is dict:
        return {key: present(t, item) for key, item in items.items()}
    return items if type(items) is set else [present(t, item) for item in items]
