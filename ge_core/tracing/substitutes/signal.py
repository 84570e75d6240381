"""The filters of scipy.signal."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from ge_core.kernels.ufuncs import _filters
from ge_core.tracing.substitutes.table import NotNative, substitutes


def _common(*arrays: Any) -> Any:
    dtype = np.result_type(*[np.asarray(x) for x in arrays if x is not None])
    if dtype.char not in "fd":
        raise NotNative
    return [None if x is None else np.asarray(x, dtype) for x in arrays]


@substitutes(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, x, zi = _common(sos, x, zi)
    if sos.ndim != 2 or sos.shape[1] != 6 or not len(sos) or not x.ndim or not x.size:
        raise NotNative
    if not (sos[:, 3] == 1).all():
        raise ValueError("sos[:, 3] should be all ones")
    axis, x = axis % x.ndim, np.moveaxis(x, axis, -1)
    shape = (*x.shape[:-1], len(sos), 2)
    if zi is None:
        return np.moveaxis(_filters.sections(sos, x, np.zeros(shape[-2:], x.dtype))[0], -1, axis)
    if zi.ndim != len(shape) or (state := np.moveaxis(zi, (0, axis + 1), (-2, -1))).shape != shape:
        raise NotNative
    y, state = _filters.sections(sos, x, state)
    return np.moveaxis(y, -1, axis), np.moveaxis(state, (-2, -1), (0, axis + 1))


def _padded(coefficients: Any, length: int) -> Any:
    return np.concatenate([coefficients, np.zeros(length - len(coefficients), coefficients.dtype)])


@substitutes(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """scipy.signal.lfilter, with the coefficients normalised here and the recurrence run
    natively."""
    b, a, x, zi = _common(np.atleast_1d(b), np.atleast_1d(a), x, zi)
    length = max(len(a), len(b))
    if b.ndim != 1 or a.ndim != 1 or length < 2 or not (x.ndim and x.size and a.size and b.size):
        raise NotNative
    if len(a) > 1 and a[0] == 0:
        raise ValueError("BUG: filter coefficient a[0] == 0 not supported yet")
    b, a, x = _padded(b / a[0], length), _padded(a / a[0], length), np.moveaxis(x, axis, -1)
    if zi is None:
        state = np.zeros(length - 1, x.dtype)
    elif zi.ndim != x.ndim or (state := np.moveaxis(zi, axis, -1)).shape != (
        *x.shape[:-1],
        length - 1,
    ):
        raise NotNative
    y, state = _filters.direct(b[1:], a[1:], b[0], x, state)
    return (
        np.moveaxis(y, -1, axis)
        if zi is None
        else (np.moveaxis(y, -1, axis), np.moveaxis(state, -1, axis))
    )
