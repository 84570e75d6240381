"""Says whether another trace would pay, for a function whose state keeps taking new forms."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

_SAMPLING = 17  # a prime, so that it seldom divides the period of a cycle of states
_MOST_REMEMBERED = 4096
_RESTS_PER_TRACE = 4  # so tracing takes at most a fifth of the time


def _mark(found: Any) -> Hashable:
    if isinstance(found, float | complex | np.inexact | np.ndarray):
        return None  # a new trace would take it as an input
    if isinstance(found, int | str | np.integer):
        return found
    return len(found) if isinstance(found, tuple | frozenset) else id(found)


class Patience:
    """A trace pays only if its state comes again, so one is made for a state that has."""

    def __init__(self) -> None:
        self._calls, self._rest_ends = 0, 0.0
        self._seen = set[int]()

    def allows(self, failures: Callable[[], Sequence[tuple[int, Any]]]) -> bool:
        """`failures` gives the steps of some guards that fail, with what each has found."""
        self._calls += 1
        if self._calls % _SAMPLING or time.monotonic() < self._rest_ends:
            return False
        state = hash(tuple((step, _mark(found)) for step, found in failures()))
        if state in self._seen:
            return True
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.add(state)
        return False

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            end = time.monotonic()
            self._rest_ends = end + _RESTS_PER_TRACE * (end - start)
