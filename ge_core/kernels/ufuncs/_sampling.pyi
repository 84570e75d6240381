import numpy as np

MOST_TAPS: int
PADDINGS: tuple[str, ...]
sample: np.ufunc
