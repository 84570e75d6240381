"""Calls that the pool runs for `Executor.submit`: in order, up to `threads` of them at once."""

from __future__ import annotations

import os
import threading
from _thread import RLock
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from ge_core import forks
from ge_core.core import _pool, greenlets


class _Outcome(Future[Any]):
    """A future that workers can finish under gevent, and that asyncio can wrap."""

    def __init__(self) -> None:
        super().__init__()
        if _pool.threads_are_patched():
            self._condition = threading.Condition(RLock())

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if not isinstance(error, StopIteration):
            return error
        # asyncio asks this way. It would hang on a StopIteration, or take it for the result.
        wrapper = RuntimeError(f"the call raised {error!r}")
        wrapper.__cause__ = error
        return wrapper


class Submission(_Outcome):
    """If a kernel waits for one that could be queued behind that very kernel, it runs it."""

    def __init__(self, call: Callable[[], Any], line: _Line) -> None:
        super().__init__()
        self._unclaimed, self._line = [call], line
        self._float_mode = _pool.float_mode()

    def _run(self) -> None:
        try:
            call = self._unclaimed.pop()
        except IndexError:
            return
        if self.set_running_or_notify_cancel():
            try:
                result = _pool.call_in_float_mode(self._float_mode, call)
            except BaseException as error:
                self.set_exception(error)
                del self  # the traceback holds this frame
            else:
                self.set_result(result)

    def _help(self, timeout: float | None) -> None:
        # With several threads, any worker may be running a kernel for one of the servers.
        may_be_helper = self._line.threads > 1 and timeout is None and _pool.is_worker()
        if may_be_helper or threading.get_ident() in self._line.serving:
            _pool.call_apart(self._run)

    def result(self, timeout: float | None = None) -> Any:
        self._help(timeout)
        try:
            return super().result(timeout)
        finally:
            del self  # the traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._help(timeout)
        return super().exception(timeout)


class _Line:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.waiting: deque[Submission] = deque()
        self.servers = 0  # posted, whether or not they have begun
        self.serving: set[int] = set()  # the threads of those that have


_lines: dict[object, _Line] = {}  # of the Executors that have calls under way
_changing = forks.new_lock()

os.register_at_fork(after_in_child=_lines.clear)


def _next_in(line: _Line, owner: object) -> Submission | None:
    with _changing:
        if line.waiting:
            return line.waiting.popleft()
        line.servers -= 1
        line.serving.discard(threading.get_ident())
        if not line.servers:
            _lines.pop(owner, None)
        return None


def _serve(line: _Line, owner: object) -> None:
    line.serving.add(threading.get_ident())
    while (submission := _next_in(line, owner)) is not None:
        try:
            if _pool.must_stop():
                submission.cancel()
            submission._run()
        except BaseException as error:  # from a callback; the calls behind it must still run
            details = type(error), error, error.__traceback__, threading.current_thread()
            threading.excepthook(threading.ExceptHookArgs(details))


def submit(owner: object, threads: int, call: Callable[[], Any]) -> Future[Any]:
    with _changing:
        line = _lines.get(owner) or _lines.setdefault(owner, _Line(threads))
        line.waiting.append(submission := Submission(call, line))
        needs_server = line.servers < threads
        line.servers += needs_server
    if needs_server and not _pool.post(partial(_serve, line, owner)):
        _serve(line, owner)  # no thread can be started, as at exit
    greenlets.keep_hub_waiting(submission)
    return submission


def failed(error: Exception) -> Future[Any]:
    future = _Outcome()
    future.set_exception(error)
    return future
