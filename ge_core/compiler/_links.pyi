from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

def find_links(
    nodes: Sequence[Any], owners: Sequence[Any]
) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...
def by_source(
    sources: NDArray[np.int32], targets: NDArray[np.int32], count: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...
def longest_path(
    watcher_starts: NDArray[np.int32], watchers: NDArray[np.int32], costs: NDArray[np.float64]
) -> float: ...
