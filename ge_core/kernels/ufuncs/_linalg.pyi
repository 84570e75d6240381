import numpy as np

inv: np.ufunc
solve: np.ufunc
det: np.ufunc
slogdet: np.ufunc
cholesky: np.ufunc
eig: np.ufunc
eigvals: np.ufunc
eigh: np.ufunc
eigvalsh: np.ufunc
eigh_upper: np.ufunc
eigvalsh_upper: np.ufunc
svdvals: np.ufunc
svd_reduced: np.ufunc
svd_full: np.ufunc
lstsq: np.ufunc
qr_reduced: np.ufunc
qr_complete: np.ufunc
reflectors: np.ufunc
