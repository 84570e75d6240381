"""The functions of scipy.special that aren't ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ge_core.tracing.substitutes.table import NotNative, substitutes


def _real(x: Any) -> Any:
    x = np.asarray(x)
    if x.dtype.kind == "c" or not x.size:
        raise NotNative
    return x if x.dtype.kind == "f" else x.astype(float)


def _finite_max(x: Any, axis: Any) -> Any:
    top = np.max(x, axis, keepdims=True)
    return np.where(np.isfinite(top), top, 0)


@substitutes(special.logsumexp)
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """The largest terms are kept out of the sum, so that a result near 0 keeps its digits."""
    a = np.atleast_1d(_real(a))
    if b is not None:
        a, b = np.broadcast_arrays(a, _real(b))
        a = np.where(b == 0, -np.inf, a).astype(np.result_type(a, b))
    top = np.max(a, axis, keepdims=True)
    is_top, shift = a == top, np.where(np.isfinite(top), top, 0)
    terms = np.exp(a - shift) if b is None else b * np.exp(a - shift)
    lead = np.sum(np.where(is_top, terms, 0), axis, keepdims=True)
    rest = np.sum(np.where(is_top, 0, terms), axis, keepdims=True)
    is_usual = (lead > 0) & np.isfinite(top)
    result = np.where(is_usual, np.log1p(rest / lead) + np.log(lead), np.log(lead + rest)) + shift
    return result if keepdims else np.squeeze(result, axis)[()]


@substitutes(special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    powers = np.exp(x - np.max(x, axis, keepdims=True))
    return powers / np.sum(powers, axis, keepdims=True)


@substitutes(special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    shifted = x - _finite_max(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
