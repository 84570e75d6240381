"""Chains as Python sees them, and the guard that owns some on their own."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ge_core import _sched
from ge_core._chain import ChainOwner

Deleter = Callable[[Any], object] | None


class Chain:
    """One slot: a value, and the deleter that releases it. It keeps its owner alive."""

    def __init__(self, owner: ChainOwner, slot: int) -> None:
        self._owner = owner
        self._slot = slot

    def get(self) -> Any:
        return self._owner._get(self._slot)

    def set(self, value: Any, deleter: Deleter = None) -> None:
        """Stores both, and runs the old deleter on the old value, even if it is the same one."""
        self._owner._set(self._slot, value, deleter)


def chain_of(owner: ChainOwner, what: str, index: int, count: int, start: int = 0) -> Chain:
    owner._check_open()
    if not 0 <= operator.index(index) < count:
        raise IndexError(f"there are {count} {what}s, so no {what} {index}")
    return Chain(owner, start + index)


class TopologicalResourceGuard(_sched.TopologicalResourceGuard):
    """Owns chains. On close() or collection it releases them, last first, then their memory."""

    def chain(self, index: int) -> Chain:
        return chain_of(self, "chain", index, self.chain_count)
