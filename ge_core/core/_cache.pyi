from collections.abc import Callable, Hashable, Iterable
from typing import Any, final

from ge_core.core._plan import Plan

@final
class Entry: ...

@final
class PlanCache:
    @property
    def nbytes(self) -> int: ...
    def plans(self) -> list[Plan]: ...
    def call(
        self,
        owner: object,
        static: Hashable,
        arrays: Iterable[Any],
        make: Callable[[], tuple[Plan, set[tuple[int, int]]]],
    ) -> tuple[Any, ...]: ...
