"""The solvers and decompositions of scipy.linalg, by those of numpy.linalg."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from ge_core.tracing.substitutes.table import NotNative, substitutes


def _checked(a: Any, check_finite: bool, *ranks: int) -> Any:
    a = np.asarray(a)
    if a.ndim not in ranks or not a.size or a.dtype.char not in "fdFDl":
        raise NotNative
    if check_finite and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


def _square(a: Any, check_finite: bool) -> Any:
    a = _checked(a, check_finite, 2)
    if a.shape[0] != a.shape[1]:
        raise NotNative
    return a


def _from_triangle(a: Any, lower: bool, conjugates: bool = True) -> Any:
    rest = (np.tril(a, -1) if lower else np.triu(a, 1)).T
    return (np.tril(a) if lower else np.triu(a)) + (rest.conj() if conjugates else rest)


@substitutes(linalg.inv)
def _inv(a: Any, overwrite_a: Any = False, check_finite: bool = True) -> Any:
    return np.linalg.inv(_square(a, check_finite))


@substitutes(linalg.det)
def _det(a: Any, overwrite_a: Any = False, check_finite: bool = True) -> Any:
    a = _square(a, check_finite)
    return np.linalg.det(a.astype(np.result_type(a.dtype, np.float64)))


@substitutes(linalg.solve)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = _square(a, check_finite), _checked(b, check_finite, 1, 2)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve((_cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _from_triangle(a, lower, assume_a.startswith("her"))
    elif assume_a not in (None, "gen", "general") or (transposed and a.dtype.kind == "c"):
        raise NotNative
    return np.linalg.solve(a.T if transposed else a, b)


@substitutes(linalg.cholesky)
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: Any = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(_square(a, check_finite), upper=not lower)


@substitutes(linalg.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: Any = False, check_finite: bool = True
) -> Any:
    """As SciPy's, which leaves the input's values in the other triangle, though it doesn't promise
    to."""
    factor = _cholesky(a, lower, check_finite=check_finite)
    return factor + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@substitutes(linalg.solve_triangular)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: Any = False,
    check_finite: bool = True,
) -> Any:
    a, b = _square(a, check_finite), _checked(b, check_finite, 1, 2)
    a = np.tril(a, -int(unit_diagonal)) if lower else np.triu(a, int(unit_diagonal))
    a = a + np.eye(len(a), dtype=a.dtype) if unit_diagonal else a
    is_transposed = trans not in (0, "N")
    a = (a.T if trans in (1, "T") else a.T.conj()) if is_transposed else a
    if bool(lower) == is_transposed:
        return np.linalg.solve(a, b)
    return np.linalg.solve(a[::-1, ::-1], b[::-1])[::-1].copy()  # an upper one needs no pivoting


@substitutes(linalg.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    half = _solve_triangular(factor, b, 0 if lower else 2, lower, check_finite=check_finite)
    return _solve_triangular(factor, half, 2 if lower else 0, lower, check_finite=False)


@substitutes(linalg.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: Any = False, check_finite: bool = True
) -> Any:
    (factors, pivots), b = lu_and_piv, _checked(b, check_finite, 1, 2)
    order = np.arange(len(b))
    for i in range(len(b)):
        order[i], order[pivots[i]] = order[pivots[i]], order[i]
    if not trans:
        half = _solve_triangular(factors, b[order], 0, True, True, check_finite=False)
        return _solve_triangular(factors, half, check_finite=False)
    half = _solve_triangular(factors, b, trans, check_finite=False)
    return _solve_triangular(factors, half, trans, True, True, check_finite=False)[
        np.argsort(order)
    ]


@substitutes(linalg.lu_factor)
def _lu_factor(a: Any, overwrite_a: Any = False, check_finite: bool = True) -> Any:
    a = _square(a, check_finite)
    if a.dtype.kind == "c" or len(a) > 16:
        raise NotNative
    a, pivots = a.astype(np.result_type(a.dtype, 1.0)), np.zeros(len(a), np.int32)
    rows = np.arange(len(a))[:, None]
    for k in [*range(len(a))]:
        pivots[k] = pivot = k + np.argmax(abs(a[k:, k]))
        a = np.where(rows == k, a[pivot].copy(), np.where(rows == pivot, a[k], a))
        a[k + 1 :, k] /= np.where(a[k, k] == 0, 1, a[k, k])
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a, pivots


@substitutes(linalg.pinv)
def _pinv(a: Any, *, check_finite: bool = True) -> Any:
    a = _checked(a, check_finite, 2)
    return np.linalg.pinv(a, max(a.shape) * np.finfo(np.result_type(a.dtype, 1.0)).eps)


@substitutes(linalg.lstsq)
def _lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: bool = True) -> Any:
    if type(linalg.lstsq([[1.0]], [1.0])[2]) is not int:  # SciPy 1.18 gives other results
        raise NotNative
    a, b = _checked(a, check_finite, 2), _checked(b, check_finite, 1, 2)
    cond = np.finfo(np.result_type(a.dtype, b.dtype, 1.0)).eps if cond is None else cond
    x, _, rank, values = np.linalg.lstsq(a, b, cond)
    if rank < a.shape[1] or a.shape[0] <= a.shape[1]:
        return x, np.zeros(0, x.dtype), int(rank), values
    return x, np.sum(abs(b - a @ x) ** 2, axis=0), int(rank), values


@substitutes(linalg.svd)
def _svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: Any = False,
    check_finite: bool = True,
) -> Any:
    result = np.linalg.svd(_checked(a, check_finite, 2), full_matrices, compute_uv)  # type: ignore[call-overload]
    return tuple(result) if compute_uv else result


@substitutes(linalg.svdvals)
def _svdvals(a: Any, overwrite_a: Any = False, check_finite: bool = True) -> Any:
    return _svd(a, compute_uv=False, check_finite=check_finite)


@substitutes(linalg.eigvalsh)
def _eigvalsh(a: Any, *, lower: bool = True, check_finite: bool = True) -> Any:
    return np.linalg.eigvalsh(_square(a, check_finite), "L" if lower else "U")


@substitutes(linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = _checked(a, check_finite, 1, 2)
    result = np.linalg.norm(a, ord, axis, keepdims)
    is_by_blas = a.dtype.kind in "fc" and axis is None and not keepdims
    return float(result) if is_by_blas and a.ndim == 1 and ord in (None, 2) else result


@substitutes(linalg.block_diag)
def _block_diag(*arrs: Any) -> Any:
    blocks = [_checked(np.atleast_2d(x), False, 2) for x in arrs]
    shape = sum([x.shape[0] for x in blocks]), sum([x.shape[1] for x in blocks])
    result, row, column = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for block in blocks:
        result[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return result
