"""Decides which sizes a new plan leaves open, from those that its kind of call has had."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class SizeHistory(NamedTuple):
    """Of the calls that needed a plan."""

    first: Sequence[int]
    has_changed: Sequence[bool]
    # For each size, the position of the first that has been equal to it every time.
    equals: Sequence[int]

    @staticmethod
    def of(sizes: Sequence[int], are_open: bool) -> SizeHistory:
        """Before the first call, which has these sizes."""
        return SizeHistory(sizes, [are_open] * len(sizes), [0] * len(sizes))

    def after(self, sizes: Sequence[int]) -> SizeHistory:
        firsts: dict[tuple[int, int], int] = {}
        pairs = enumerate(zip(self.equals, sizes, strict=True))
        changes = zip(self.has_changed, self.first, sizes, strict=True)
        return SizeHistory(
            self.first,
            [has_changed or size != first for has_changed, first, size in changes],
            [firsts.setdefault(pair, position) for position, pair in pairs],
        )

    def leaders(self) -> list[int | None]:
        """For each size, None if it is to be fixed, or else the position of its symbol.

        Sizes that have always been equal, such as the lengths of a model's inputs, share one. Each
        new plan can only open more sizes or part them, so the number of plans is bounded.
        """
        pairs = zip(self.equals, self.has_changed, strict=True)
        return [leader if has_changed else None for leader, has_changed in pairs]
