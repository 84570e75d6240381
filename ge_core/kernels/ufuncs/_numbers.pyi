import numpy as np

INTEGER: dict[str, np.ufunc]
MATH: dict[str, np.ufunc]
divisor: np.ufunc
in_range: np.ufunc
float_power: np.ufunc
to_int: np.ufunc
