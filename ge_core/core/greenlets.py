"""Waits that work under gevent, which is never imported unless the program has done so."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

from ge_core import tuning
from ge_core.core import _pool

if TYPE_CHECKING:
    from concurrent.futures import Future


def let_others_run() -> bool:
    """Pauses this greenlet briefly. False if nothing would switch to another."""
    gevent = sys.modules.get("gevent")
    if gevent is not None:
        gevent.sleep(tuning.GREENLET_PAUSE_S)
    return gevent is not None


def pause_if_patched() -> bool:
    """Pauses briefly if threads are greenlets, which a native wait would all hold up."""
    is_patched = _pool.threads_are_patched()
    if is_patched and not let_others_run():
        time.sleep(tuning.GREENLET_PAUSE_S)  # eventlet's
    return is_patched


def keep_hub_waiting(future: Future[Any]) -> None:
    """gevent doesn't know our workers, and would take a wait for one of them for a deadlock."""
    gevent = sys.modules.get("gevent")
    if gevent is not None and _pool.threads_are_patched():
        watcher = gevent.get_hub().loop.async_()
        watcher.start(watcher.close)
        future.add_done_callback(lambda _: watcher.send())
