"""Context variables for the state of a trace or a call, which no new thread may inherit.

On free-threaded Python a thread starts with a copy of its parent's context. One that traced code or
a kernel had started would then take itself to be in that trace or call for good.
"""

from __future__ import annotations

import sys
import threading
from contextvars import ContextVar, Token
from typing import Any


class _ThreadsOwn:
    """A ContextVar whose value only the thread that set it can see."""

    def __init__(self, name: str) -> None:
        self._variable = ContextVar[tuple[object, Any]](name, default=(None, None))

    def get(self) -> Any:
        thread, value = self._variable.get()
        return value if value is None or thread is threading.current_thread() else None

    def set(self, value: Any) -> Token[Any]:
        return self._variable.set((threading.current_thread(), value))

    def reset(self, token: Token[Any]) -> None:
        self._variable.reset(token)


def new_variable(name: str) -> ContextVar[Any]:
    """Its default is None."""
    if getattr(sys.flags, "thread_inherit_context", False):
        return _ThreadsOwn(name)  # type: ignore[return-value]
    return ContextVar(name, default=None)
