from typing import Any

import numpy as np
from numpy.typing import NDArray

def count_grams(
    rows: list[list[Any]],
    trie: dict[Any, Any],
    most_skipped: int,
    is_binary: bool,
    out: NDArray[np.float32],
) -> None: ...
