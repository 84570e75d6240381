from collections.abc import Sequence
from typing import Any

import numpy as np

KERNELS: dict[str, int]
TRUNCATING_DIVISIONS: dict[str, int]

def find_loop(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> tuple[int, int] | None: ...
def loop_params(address: int, data: int) -> bytes: ...
def core_loop_params(address: int, data: int, outer_rank: int, size_count: int) -> bytes: ...
