import numpy as np

couple: np.ufunc
