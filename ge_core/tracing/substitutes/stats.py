"""The distributions of scipy.stats.

Only the checks and the support are handled here. Each distribution's own formula, such as its
`_logpdf`, is traced, and is worked out for every element.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from ge_core.tracing.substitutes.table import NotNative, substitutes

# The value of each method below and above the support.
_OUTSIDE = {
    "pdf": (0.0, 0.0), "logpdf": (-np.inf, -np.inf), "cdf": (0.0, 1.0), "logcdf": (-np.inf, 0.0),
    "sf": (1.0, 0.0), "logsf": (0.0, -np.inf),
}  # fmt: skip


def _parameters(dist: Any, args: Any, named: Any, others: dict[str, int]) -> Any:
    """The shape parameters, and then the others, as arrays."""
    names = [*(dist.shapes or "").replace(",", " ").split(), *others]
    given = {**others, **dict(zip(names, args, strict=False)), **named}
    if len(args) > len(names) or set(given) != set(names) or set(named) & set(names[: len(args)]):
        raise NotNative
    return [np.asarray(given[name]) for name in names]


def _continuous(name: str) -> Callable[..., Any]:
    def substitute(dist: Any, x: Any, *args: Any, **named: Any) -> Any:
        *shapes, loc, scale = _parameters(dist, args, named, {"loc": 0, "scale": 1})
        z = np.asarray((np.asarray(x) - loc) / scale, np.float64)
        value, (low, high) = getattr(dist, f"_{name}")(z, *shapes), dist._get_support(*shapes)
        below, above = _OUTSIDE[name]
        if name in ("pdf", "logpdf"):
            value = value / scale if name == "pdf" else value - np.log(scale)
            value = np.where(dist._support_mask(z, *shapes), value, below)
        else:
            value = np.where(z <= low, below, np.where(z >= high, above, value))
        is_valid = dist._argcheck(*shapes) & (scale > 0) & ~np.isnan(z)
        return np.where(is_valid, value, np.nan)[()]

    return substitute


@substitutes(stats.rv_continuous.ppf)
def _ppf(dist: Any, q: Any, *args: Any, **named: Any) -> Any:
    *shapes, loc, scale = _parameters(dist, args, named, {"loc": 0, "scale": 1})
    q, (low, high) = np.asarray(q, np.float64), dist._get_support(*shapes)
    value = np.where(q == 0, low, np.where(q == 1, high, dist._ppf(q, *shapes))) * scale + loc
    return np.where(dist._argcheck(*shapes) & (scale > 0) & (q >= 0) & (q <= 1), value, np.nan)[()]


def _discrete(name: str, outside: float) -> Callable[..., Any]:
    def substitute(dist: Any, k: Any, *args: Any, **named: Any) -> Any:
        *shapes, loc = _parameters(dist, args, named, {"loc": 0})
        k, (low, high) = np.asarray(np.asarray(k) - loc), dist._get_support(*shapes)
        is_inside = (k >= low) & (k <= high) & (np.floor(k) == k)
        value = getattr(dist, f"_{name}")(k, *shapes)
        value = np.where(is_inside, np.clip(value, 0, 1) if name == "pmf" else value, outside)
        return np.where(dist._argcheck(*shapes) & ~np.isnan(k), value, np.nan)[()]

    return substitute


for _name in _OUTSIDE:
    substitutes(getattr(stats.rv_continuous, _name))(_continuous(_name))
substitutes(stats.rv_discrete.pmf)(_discrete("pmf", 0.0))
substitutes(stats.rv_discrete.logpmf)(_discrete("logpmf", -np.inf))


class _Frozen:
    """A distribution with parameters that aren't known while tracing."""

    def __init__(self, dist: Any, args: Any, named: Any) -> None:
        self.dist, self.args, self.kwds = dist, args, named

    def __getattr__(self, name: str) -> Any:
        return lambda *given, **more: getattr(self.dist, name)(
            *given, *self.args, **more, **self.kwds
        )


_MULTIVARIATE = type(stats.multivariate_normal)


@substitutes(stats.rv_continuous.__call__, stats.rv_continuous.freeze, _MULTIVARIATE.__call__)
def _freeze(dist: Any, *args: Any, **named: Any) -> Any:
    return _Frozen(dist, args, named)


# SciPy's formulas work on parts of their arguments through these.
@substitutes(getattr(getattr(stats._continuous_distns, "xpx", None), "apply_where", None))
def _apply_where(
    mask: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None
) -> Any:
    args = args if isinstance(args, tuple) else (args,)
    return np.where(mask, f1(*args), fill_value if f2 is None else f2(*args))


@substitutes(getattr(stats._continuous_distns, "_lazywhere", None))
def _lazy_where(mask: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    return _apply_where(mask, tuple(arrays), f, f2, fill_value=fillvalue)


@substitutes(_MULTIVARIATE.logpdf)
def _normal_logpdf(
    dist: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False
) -> Any:
    """multivariate_normal.logpdf, by the covariance's eigenvalues, with SciPy's checks."""
    x, cov = np.asarray(x, float), np.asarray(cov, float)
    count = np.size(mean) if mean is not None else cov.shape[0] if cov.ndim == 2 else 1
    cov = cov * np.eye(count) if cov.ndim == 0 else np.diag(cov) if cov.ndim == 1 else cov
    x = x.reshape(-1, 1) if count == 1 and x.ndim < 2 else x
    if cov.shape != (count, count) or x.shape[-1:] != (count,) or np.ndim(mean) > 1:
        raise NotNative
    if not np.isfinite(cov).all():
        raise ValueError("array must not contain infs or NaNs")
    values, vectors = np.linalg.eigh(cov)
    least = 1e6 * np.finfo(float).eps * np.max(abs(values))
    if np.min(values) < -least:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    is_kept = values > least
    if not allow_singular and not is_kept.all():
        raise np.linalg.LinAlgError(
            "When `allow_singular is False`, the input matrix must be symmetric positive definite."
        )
    along, kept = (
        (x if mean is None else x - np.asarray(mean, float)) @ vectors,
        np.where(is_kept, values, 1),
    )
    distance = np.sum(np.where(is_kept, along * along / kept, 0), -1)
    result = -0.5 * (np.sum(is_kept) * math.log(2 * math.pi) + np.sum(np.log(kept)) + distance)
    if allow_singular:
        is_off = np.linalg.norm(np.where(is_kept, 0, along), axis=-1) >= 1e3 * least
        result = np.where(is_off & ~is_kept.all(), -np.inf, result)
    return np.squeeze(result)[()]


@substitutes(_MULTIVARIATE.pdf)
def _normal_pdf(
    dist: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False
) -> Any:
    return np.exp(_normal_logpdf(dist, x, mean, cov, allow_singular))
