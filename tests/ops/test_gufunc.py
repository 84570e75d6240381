import numba
import numpy as np

import ge_core as ge
from tests.support import assert_same, sample


def test_any_number_of_core_axes():
    cube = numba.float64[:, :, :, :, :]

    @numba.guvectorize([(cube, cube, numba.float64[:])], "(a,b,c,d,e),(f,g,h,i,j)->(j)")
    def corners(x, y, out):
        out[:] = x[-1, -1, -1, -1, -1] + y[-1, -1, -1, -1] * x.size + y.size

    x, y = sample((3, 1, 2, 3, 4, 5), np.float64), sample((2, 3, 1, 2, 6), np.float64)
    assert_same(ge.jit(lambda x, y: corners.ufunc(x, y))(x, y), corners(x, y))
