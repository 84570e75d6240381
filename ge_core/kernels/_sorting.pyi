from typing import Any

import numpy as np

KERNELS: dict[str, int]

def extreme_params(dtype: np.dtype[Any], largest: bool, count_from_end: bool) -> bytes: ...
def sort_address(dtype: np.dtype[Any], gives_order: bool, stable: bool) -> int: ...
