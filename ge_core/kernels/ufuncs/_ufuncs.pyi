import numpy as np

where: np.ufunc
checked_index: np.ufunc
mask_length: np.ufunc
written_size: np.ufunc
scalar_power: np.ufunc
make_complex: np.ufunc
nearest_bfloat16: np.ufunc
search_left: np.ufunc
search_right: np.ufunc
interp: np.ufunc
MADE: dict[str, list[np.ufunc]]
