"""Weak references, also to objects that allow none, such as those of a class with `__slots__`.

Such an object is kept in a holder, which is freed once nothing else refers to the object. That is
checked at each full garbage collection, and before each plan is made.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any


class _Holder:
    def __init__(self, item: object) -> None:
        self.item = item

    def reference_count(self) -> int:
        return sys.getrefcount(self.item)


_ALONE = _Holder(object()).reference_count()
_holders: dict[int, _Holder] = {}  # by the id of the object


def reference(item: object, on_death: Callable[[Any], object]) -> weakref.ref[Any]:
    """A weak reference that is cleared before another object can have this one's address."""
    if type(item).__weakrefoffset__:
        return weakref.ref(item, on_death)
    if _after_collection not in gc.callbacks:
        gc.callbacks.append(_after_collection)
    return weakref.ref(_holders.setdefault(id(item), _Holder(item)), on_death)


def release_unused() -> None:
    for address, holder in _holders.copy().items():
        if holder.reference_count() <= _ALONE or not weakref.getweakrefcount(holder):
            _holders.pop(address, None)


def _after_collection(phase: str, info: Mapping[str, int]) -> None:
    if phase == "stop" and info["generation"] == 2:
        release_unused()
