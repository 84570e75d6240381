from enum import IntEnum
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from ge_core._chain import ChainOwner

ARENA: int
ADDRESS: int
WORDS: int
ALIGNMENT: int

class Schedule(IntEnum):
    SEQUENTIAL = 0
    TOPOLOGICAL = 1
    PRIORITY = 2
    PARALLEL = 3
    MEASURED = 4

def firing_order(
    watcher_starts: NDArray[np.int32], watchers: NDArray[np.int32]
) -> NDArray[np.int32]: ...

@final
class Blueprint:
    def __new__(cls, tables: Any, latch_count: int = 0) -> Blueprint: ...
    @property
    def latch_count(self) -> int: ...
    @property
    def schedule(self) -> Schedule: ...
    @property
    def block_bytes(self) -> int: ...

@disjoint_base
class TopologicalResourceGuard(ChainOwner):
    def __init__(self, chain_count: int) -> None: ...
