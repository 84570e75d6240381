import numpy as np

roi_align: np.ufunc
roi_pool: np.ufunc
suppress_overlaps: np.ufunc
