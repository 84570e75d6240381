import numpy as np

inv: np.ufunc
solve: np.ufunc
det: np.ufunc
slogdet: np.ufunc
cholesky: np.ufunc
