"""The decompositions of numpy.linalg, by NumPy's own LAPACK loops."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.types import FLOAT64
from ge_core.kernels.ufuncs import _linalg
from ge_core.ops.gufunc import gufunc_operator
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.linalg import in_double
from ge_core.tracing.functions.operands import cast, emit, example, sizes, tensor
from ge_core.tracing.nesting import static


def _like(model: Any, results: Any) -> Any:
    """Gives the results the dtypes, and any named tuple, of `model`, NumPy's result for an
    example."""
    if isinstance(model, np.ndarray):
        return cast(results, model.dtype)
    return model._make(cast(x, like.dtype) for x, like in zip(results, model, strict=True))


def _matrix(a: Any) -> tuple[Any, int, int]:
    a = tensor(a)
    if a.ndim < 2 or 0 in sizes(a):
        raise GraphError("it has a native form only for matrices that aren't empty")
    rows, columns = sizes(a)[-2:]
    return a, rows, columns


@traces(np.linalg.eigh, gives=Gives.ARRAYS, in_c_order=True)
def _eigh(a: Any, UPLO: Any = "L") -> Any:
    model = np.linalg.eigh(example(_matrix(a)[0]), UPLO)
    return _like(model, in_double(_linalg.eigh if UPLO in "Ll" else _linalg.eigh_upper, a))


@traces(np.linalg.eigvalsh, gives=Gives.ARRAYS, in_c_order=True)
def _eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    model = np.linalg.eigvalsh(example(_matrix(a)[0]), UPLO)
    return _like(model, in_double(_linalg.eigvalsh if UPLO in "Ll" else _linalg.eigvalsh_upper, a))


@traces(np.linalg.svd, gives=Gives.ARRAYS, in_c_order=True)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    (a, rows, columns), (is_full, has_vectors) = _matrix(a), static((full_matrices, compute_uv))
    if static(hermitian):
        raise GraphError("np.linalg.svd has no native form with hermitian=True")
    ufunc = _linalg.svd_full if is_full else _linalg.svd_reduced
    results = in_double(ufunc if has_vectors else _linalg.svdvals, a, p=min(rows, columns))
    return _like(np.linalg.svd(example(a), is_full, has_vectors), results)


@traces(np.linalg.qr, gives=Gives.ARRAYS, in_c_order=True)
def _qr(a: Any, mode: str = "reduced") -> Any:
    a, rows, columns = _matrix(a)
    if mode not in ("reduced", "complete", "r"):
        raise GraphError(f"np.linalg.qr has no native form for the mode {mode!r}")
    packed, scales = in_double(_linalg.reflectors, a, p=min(rows, columns))
    is_complete = mode == "complete" and rows > columns
    upper = np.triu(packed if is_complete else packed[..., : min(rows, columns), :])
    model = np.linalg.qr(example(a), mode)  # type: ignore[call-overload]
    if mode == "r":
        return _like(model, upper)
    ufunc = _linalg.qr_complete if is_complete else _linalg.qr_reduced
    return _like(model, [in_double(ufunc, packed, scales), upper])


@traces(np.linalg.lstsq, in_c_order=True)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    (a, rows, columns), b = _matrix(a), tensor(b)
    x, _, _, values = np.linalg.lstsq(example(a), example(b))
    rcond = np.finfo(FLOAT64).eps * max(rows, columns) if rcond is None else rcond
    wide = np.result_type(FLOAT64, a.dtype, b.dtype)
    operands = (
        cast(a, wide),
        cast(_matrix(b[:, None] if b.ndim == 1 else b)[0], wide),
        cast(rcond, FLOAT64),
    )
    solution, sums, rank, singular = emit(
        gufunc_operator(_linalg.lstsq), operands, p=min(rows, columns)
    )
    sums = cast(sums, values.dtype)
    sums = sums[np.broadcast_to(rank == columns, sums.shape)] if rows > columns else sums[:0]
    solution = cast(solution[:, 0] if b.ndim == 1 else solution, x.dtype)
    return solution, sums, rank, cast(singular, values.dtype)
