from typing import final

from ge_core.core._plan import Plan

@final
class Family: ...

@final
class Entry: ...

@final
class PlanCache:
    @property
    def nbytes(self) -> int: ...
    def plans(self) -> list[Plan]: ...
