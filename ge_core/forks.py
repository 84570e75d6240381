"""Locks and imports that a fork can't leave held or half done.

A child has only the thread that forked, so it would wait for ever for what another had begun.
The locks are the system's even under gevent, whose own would have workers wait for its event loop.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import weakref
from _thread import RLock
from typing import TYPE_CHECKING, Any

# A fork waits for this. Hold it for work that takes other people's locks, such as an import.
delayed = RLock()
_locks: weakref.WeakSet[Any] = weakref.WeakSet([delayed])


def new_lock() -> RLock:
    """A reentrant lock that a child finds free, unless the thread that forked holds it."""
    _locks.add(lock := RLock())
    return lock


@functools.cache
def imported(name: str) -> Any:
    """The module, for an import that is put off until it is needed."""
    with delayed:
        return importlib.import_module(name)


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's holds one lock for all instances while it computes."""

        def __init__(self, function: Any) -> None:
            super().__init__(function)
            self.lock = new_lock()


def _logging_lock() -> Any:
    return getattr(sys.modules.get("logging"), "_lock", None)


def _before_fork() -> None:
    if delayed.acquire(blocking=False):
        return
    # logging holds its lock across a fork, and may have taken it already. Imports often need it.
    lock = _logging_lock()
    is_lent = lock is not None and lock._is_owned()
    if is_lent:
        lock.release()
    try:
        delayed.acquire()
    finally:
        # If logging was imported meanwhile, it will release a lock that it had no chance to take.
        if (is_lent or lock is None) and _logging_lock() is not None:
            _logging_lock().acquire()


def _free_locks() -> None:
    for lock in _locks:
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_locks)
os.register_at_fork(
    before=_before_fork, after_in_parent=delayed.release, after_in_child=delayed.release
)
