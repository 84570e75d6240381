"""Calls that the pool runs for `Executor.submit`: in order, up to `threads` of them at once."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from ge_core import _pool


class Submission(Future[Any]):
    """If a kernel waits for one that could be queued behind that very kernel, it runs it."""

    def __init__(self, call: Callable[[], Any], line: _Line) -> None:
        super().__init__()
        self._unclaimed, self._line = [call], line

    def _run(self) -> None:
        try:
            call = self._unclaimed.pop()
        except IndexError:
            return
        if self.set_running_or_notify_cancel():
            try:
                result = call()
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
_changing = threading.RLock()


def _forget_parents_calls() -> None:
    global _changing
    _changing = threading.RLock()
    _lines.clear()


os.register_at_fork(after_in_child=_forget_parents_calls)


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
    return submission


def failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future
