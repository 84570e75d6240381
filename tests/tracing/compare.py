"""The rule of ge.jit, as a check: what NumPy gives, to the type, or an error."""

import warnings

import numpy as np
import pytest

import ge_core as ge


def assert_identical(got, expected, ulps=0):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        got, expected = list(got.values()), list(expected.values())
    if isinstance(expected, tuple | list):
        for got_item, expected_item in zip(got, expected, strict=True):
            assert_identical(got_item, expected_item, ulps)
    elif ulps and np.asarray(expected).dtype.kind in "fc":
        tolerance = ulps * float(np.finfo(np.asarray(expected).dtype).eps)
        scale = np.abs(np.asarray(expected, complex)[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(got, expected, 0, tolerance * scale, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def check(function, *args, ulps=0, may_refuse=False, **kwargs):
    """`ulps` is relative to the largest result. Returns whether results were compared."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = function(*args, **kwargs)
        except Exception as error:
            with pytest.raises((type(error), ge.GraphError)):
                ge.jit(function)(*args, **kwargs)
            return False
        for optimize in (True, False):
            try:
                got = ge.jit(function, optimize=optimize)(*args, **kwargs)
            except ge.GraphError:
                if may_refuse:
                    return False
                raise
            assert_identical(got, expected, ulps)
    return True
