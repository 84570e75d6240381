"""np.linalg.eig and eigvals, whose results are real or complex as the data has it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge_core.kernels.ufuncs import _linalg
from ge_core.tracing.substitutes.table import NotNative, substitutes

_RESULT = type(np.linalg.eig(np.eye(1)))
_MAY_BE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"  # before NumPy 2.5


def _decomposed(ufunc: Any, a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not a.size or a.dtype == np.float16:
        raise NotNative
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("Array must not contain infs or NaNs")
    results = ufunc(a.astype(np.result_type(a.dtype, np.float64)))
    results = results if ufunc.nout > 1 else (results,)
    dtype = a.dtype if a.dtype.kind in "fc" else np.dtype(np.float64)
    if _MAY_BE_REAL and dtype.kind == "f" and np.all(results[0].imag == 0):
        return [result.real.astype(dtype) for result in results]
    return [result.astype(np.result_type(dtype, 1j)) for result in results]


@substitutes(np.linalg.eig)
def _eig(a: Any) -> Any:
    return _RESULT(*_decomposed(_linalg.eig, a))


@substitutes(np.linalg.eigvals)
def _eigvals(a: Any) -> Any:
    return _decomposed(_linalg.eigvals, a)[0]
