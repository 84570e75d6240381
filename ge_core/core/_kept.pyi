from collections.abc import Sequence
from typing import Any, final

import numpy as np

from ge_core.core._plan import Plan

@final
class Place:
    def __new__(cls, latch: int, dtype: np.dtype[Any], chain: int | None, view: Any) -> Place: ...

@final
class Layout:
    def __new__(
        cls,
        task_latches: Sequence[int],
        latch_count: int,
        places: dict[Any, Place],
        loops: dict[int, int],
    ) -> Layout: ...

@final
class KeptRun:
    @property
    def plan(self) -> Plan: ...
    def write(self, edge: Any, value: Any) -> None: ...
