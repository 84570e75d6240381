import numba
import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, sample


def test_any_number_of_core_axes():
    cube = numba.float64[:, :, :, :, :]

    @numba.guvectorize([(cube, cube, numba.float64[:])], "(a,b,c,d,e),(f,g,h,i,j)->(j)")
    def corners(x, y, out):
        out[:] = x[-1, -1, -1, -1, -1] + y[-1, -1, -1, -1] * x.size + y.size

    x, y = sample((3, 1, 2, 3, 4, 5), np.float64), sample((2, 3, 1, 2, 6), np.float64)
    assert_same(ge.jit(lambda x, y: corners.ufunc(x, y))(x, y), corners(x, y))


@pytest.mark.parametrize(
    "name", ["Size", "Shape", "mean", "put", "Gather", "NonZero", "Relu", "Div"]
)
@pytest.mark.parametrize("signature", ["(n)->()", "()->()"])
def test_a_users_ufunc_is_not_taken_for_our_operator_of_that_name(name, signature):
    def kernel(x, out):
        out[0] = x.sum() + 0.5

    kernel.__name__ = name
    theirs = numba.guvectorize([(numba.float64[:], numba.float64[:])], signature)(kernel).ufunc
    assert theirs.__name__ == name

    def function(x):
        return theirs(x[x > 0]), theirs(x * 2) + 1

    x = sample(20, np.float64)
    assert_same(ge.jit(function)(x), function(x))
