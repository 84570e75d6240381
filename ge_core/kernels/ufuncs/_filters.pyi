import numpy as np

sections: np.ufunc
direct: np.ufunc
