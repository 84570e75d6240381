"""What a Python kernel can reach.

A call reads its state before its kernels run, and writes it after them. So a kernel must neither
look at what the call writes, nor change what it reads.
"""

from __future__ import annotations

import gc
import itertools
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ge_core import tuning
from ge_core.core._reads import Check, Fetch, are_alike, fetch_from, is_frozen, overlap
from ge_core.errors import Refusal
from ge_core.graph.source import current_depth
from ge_core.graph.types import Array
from ge_core.tracing.python import kinds
from ge_core.tracing.python.routes import constant
from ge_core.tracing.python.state import Tracer


def _parts(item: Any) -> list[Any]:
    """The objects that the item refers to, including those that the garbage collector doesn't
    see."""
    kind, parts = type(item), gc.get_referents(item)
    if kind is np.flatiter:
        return [item.base]
    if kind is np.nditer:
        return [*item.operands]
    if kind is weakref.ref:
        return [item()]
    # Python 3.13 lists an instance's attributes, but not the `__dict__` that has them.
    if not issubclass(kind, type) and type(own := fetch_from(item, Fetch.VARS, None)) is dict:
        parts.append(own)
    return [*parts, *item.flat] if kind is np.ndarray and item.dtype == object else parts


def _may_have_parts(item: Any) -> bool:
    return type(item) not in kinds.ATOMS and not isinstance(item, type)


def may_hold(holder: Any, array: Array) -> bool:
    """Whether the array is, or is a view of, a part of that object."""
    parts = [holder]
    for _ in range(2):  # its attributes, or its `__dict__` and then those
        parts += [x for part in parts for x in _parts(part) if _may_have_parts(x)]
    return any(isinstance(x, np.ndarray) and np.may_share_memory(x, array) for x in parts)


def reachable(objects: Sequence[Any]) -> dict[int, Any]:
    """What code may read if it is given these objects, by id. From a function, it follows only the
    globals that the function names. Each such name gets a key too, with None."""
    pending, seen = [*objects], dict[int, Any]()
    for item in pending:
        if (
            id(item) in seen
            or isinstance(item, ModuleType)
            or len(seen) > tuning.MOST_MEASURED_OBJECTS
        ):
            continue
        seen[id(item)] = item
        if type(item) is not FunctionType:
            pending += _parts(item)
            continue
        codes = [item.__code__]
        for code in codes:
            codes += (x for x in code.co_consts if type(x) is CodeType)
            pending += (item.__globals__[x] for x in code.co_names if x in item.__globals__)
            seen |= {hash((id(item.__globals__), name)): None for name in code.co_names}
        pending += item.__closure__, item.__defaults__
    return seen


def _arrays_among(seen: Mapping[int, Any]) -> list[Array]:
    return [x for x in seen.values() if issubclass(type(x), np.ndarray) and not is_frozen(x)]


def check_sees_no_write(t: Tracer, passed: Sequence[Any], name: str) -> None:
    """Refuses a kernel that could reach something that the call has written, since writes are made
    only after the kernels have run."""
    mirrors = [m for m in t.outside.mirrors.values() if m.is_live and m.has_writes]
    arrays = [x for x in t.outside.inputs.by_buffer.values() if x.value._buffer.is_written]
    if not (passed and (mirrors or arrays)):
        return
    seen = reachable(passed)
    keys = [
        hash((id(m.real), key)) for m in mirrors if type(m.pending) is not list for key in m.pending
    ]
    pairs = itertools.product(arrays, _arrays_among(seen))
    if not seen.keys().isdisjoint([*(id(m.real) for m in mirrors), *keys]) or any(
        overlap(written.real, other) for written, other in pairs
    ):
        raise Refusal(
            f"{name} runs as a Python kernel, and wouldn't see what this call has already "
            "written; call it before the write, or give it the values as arguments"
        )
    # A later call may write an array that a function names. Guards keep these alive, so they leave
    # out the parts of other objects.
    named = _arrays_among(reachable([x for x in passed if type(x) is FunctionType]))
    for written in arrays:
        t.outside.guards[True].require(written.route, Check.APART, (*map(constant, named),))


class Watched(NamedTuple):
    """An entry that traced code reads, and that a kernel could change."""

    name: str
    slot: int  # of its holder, among what the guards have read
    fetch: Fetch
    key: Any

    def check(self, before: tuple[Any, bytes], after: tuple[Any, bytes]) -> None:
        """Raises or warns if the entry has changed. Each state is the object, and its bytes if it
        is a small array."""
        (old, old_bytes), (new, new_bytes) = before, after
        if old_bytes == new_bytes and (old is new or (kinds.is_atom(old) and are_alike(old, new))):
            return
        problem = f"has changed {self.name}, which traced code also reads"
        if threading.active_count() == 1:
            raise Refusal(f"a Python kernel {problem}; have the kernel return the new value")
        text = f"a Python kernel, or another thread, {problem}; this call uses the old value"
        warnings.warn(text, RuntimeWarning, current_depth())


def watched(t: Tracer) -> tuple[Watched, ...]:
    guards, seen = t.outside.guards[True], reachable(t.given_to_kernels)
    found = []
    for mirror in (m for m in t.outside.mirrors.values() if m.is_live and seen):
        is_counted = mirror.keys is not None or mirror.count is not None
        for key in (*mirror.found, *[Fetch.LENGTH] * is_counted):
            is_reached = id(mirror.real) in seen or hash((id(mirror.real), key)) in seen
            if is_reached and not callable(mirror.fetched(key)):
                route = mirror.route if key is Fetch.LENGTH else mirror.route.to(mirror.fetch, key)
                name = guards.name_of(route)
                fetch = key if key is Fetch.LENGTH else mirror.fetch
                found.append(Watched(name, guards.slot(mirror.route), fetch, key))
    return tuple(found)
