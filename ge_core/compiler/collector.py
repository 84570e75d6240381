"""Pauses the garbage collector, which is the one setting of the process that planning changes."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: set[object] = set()  # the pauses under way, for a forked child to end


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the collector. Planning makes many objects and no cycles. Scanning them would double
    its time."""
    if not gc.isenabled():  # by the user, or by another thread that may resume it at any moment
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    """Resumes the collector in a forked child, which lacks the thread that paused it."""
    if _pauses:
        gc.enable()
        _pauses.clear()


os.register_at_fork(after_in_child=_resume_in_child)
