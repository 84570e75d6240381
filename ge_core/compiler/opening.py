"""Puts symbols in place of the sizes of a call that its plan leaves open."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ge_core import tuning
from ge_core.graph.source import current_depth
from ge_core.graph.symbols import LEAST_OPEN, Symbols
from ge_core.graph.types import Sizes


class CallSizes:
    """Hands out a call's sizes, array by array, in the order in which its signature lists them.

    `leaders` are as core/history.py gives them. `symbols` is None if no size is open.
    """

    def __init__(self, sizes: Sequence[int], leaders: Sequence[int | None]) -> None:
        pairs = zip(sizes, leaders, strict=True)
        is_open = any(leader is not None and size >= LEAST_OPEN for size, leader in pairs)
        self.symbols = Symbols(sizes, leaders) if is_open else None
        self._sizes = enumerate(sizes if self.symbols is None else self.symbols.sizes)

    def _take(self, names: Iterable[str]) -> Sizes:
        taken = []
        for name, (position, size) in zip(names, self._sizes, strict=False):
            taken.append(size)
            if self.symbols is not None:
                self.symbols.names[position] = name
        return tuple(taken)

    def shape(self, name: str, rank: int) -> Sizes:
        return self._take(f"{name}.shape[{axis}]" for axis in range(rank))

    def strides(self, name: str, given: Sizes | None, itemsize: int) -> Sizes | None:
        """The array's strides, with symbols for those that are open. Call it after taking the
        array's shape. `given` is None for an array in C order."""
        if given is None:
            return None
        lengths = self._take(f"{name}.step[{axis}]" for axis in range(len(given)))
        pairs = zip(lengths, given, strict=True)
        return tuple(length * (-itemsize if step < 0 else itemsize) for length, step in pairs)


class Pin(NamedTuple):
    """A guard that allows only one value of a size, and the node or line that needs it."""

    guard: str
    reader: str

    def __str__(self) -> str:
        return f"{self.guard}, for {self.reader}" if self.reader else self.guard


def pins_of(symbols: Symbols) -> list[Pin]:
    return [Pin(symbols.guard_text(guard), symbols.guards[guard]) for guard in symbols.pins()]


class Replanning:
    """Counts an Executor's plans, and warns once if there are many."""

    def __init__(self) -> None:
        self._fixed = self._open = self._pinned = 0
        self._has_warned = False

    def note(self, symbols: Symbols | None) -> None:
        if symbols is None:  # as a rule, the first plan for a kind of call
            self._fixed += 1
        elif pins := pins_of(symbols):
            self._pinned += 1
            if self._pinned == tuning.PINNED_PLANS:
                self._warn(f"for each new size, because a plan needs {pins[0]}")
        else:
            self._open += 1
            if self._open == tuning.OPEN_PLANS * max(self._fixed, 1):
                names = ", ".join(name for _, name in symbols.open_names()[:3])
                self._warn(f"and again, because many sizes are small at times, such as {names}")

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            text = f"this graph is planned again {cause}; `explain` shows all of a plan's guards"
            warnings.warn(text, RuntimeWarning, current_depth())
