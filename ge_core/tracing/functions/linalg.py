"""numpy.linalg."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ge_core.graph.types import FLOAT64
from ge_core.kernels.ufuncs import _linalg
from ge_core.ops.contraction import chain_order
from ge_core.ops.gufunc import gufunc_operator
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.operands import cast, emit, example, tensor
from ge_core.tracing.functions.reductions import squared_magnitude
from ge_core.tracing.nesting import static


def in_double(ufunc: np.ufunc, *operands: Any, **sizes: int) -> Any:
    wide = np.result_type(FLOAT64, *(tensor(x).dtype for x in operands))
    return emit(gufunc_operator(ufunc), [cast(x, wide) for x in operands], **sizes)


def _single(name: str, *operands: Any) -> Any:
    dtype = getattr(np.linalg, name)(*map(example, operands)).dtype
    return cast(in_double(getattr(_linalg, name), *operands), dtype)


@traces(np.linalg.inv)
def _inv(a: Any) -> Any:
    return _single("inv", a)


@traces(np.linalg.det)
def _det(a: Any) -> Any:
    return _single("det", a)


@traces(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    b = tensor(b)
    return _single("solve", a, b[:, None])[..., 0] if b.ndim == 1 else _single("solve", a, b)


@traces(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    if upper:
        return np.matrix_transpose(_single("cholesky", np.matrix_transpose(tensor(a))))
    return _single("cholesky", a)


@traces(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    model: Any = np.linalg.slogdet(example(a))
    results = in_double(_linalg.slogdet, a)
    return model._make(cast(x, like.dtype) for x, like in zip(results, model, strict=True))


@traces(np.linalg.matrix_power, gives=Gives.AS_IS)
def _matrix_power(a: Any, n: Any) -> Any:
    a, n = tensor(a), operator.index(static(n))
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("it takes square matrices")
    if n == 0:
        return np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype, like=a)
    squares = [np.linalg.inv(a) if n < 0 else a]
    while 2 ** len(squares) <= abs(n):
        squares.append(squares[-1] @ squares[-1])
    return reduce(np.matmul, (x for bit, x in enumerate(squares) if abs(n) >> bit & 1))


@traces(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    np.linalg.multi_dot([*map(example, arrays)])
    factors = [*map(tensor, arrays)]
    first, last = factors[0], factors[-1]
    if len(factors) == 2:
        return np.dot(first, last)
    dims = [first.shape[0] if first.ndim == 2 else 1, *(x.shape[0] for x in factors[1:])]
    dims.append(last.shape[1] if last.ndim == 2 else 1)
    # A size that is known only at run time is taken to be the largest.
    largest = max((n for n in dims if isinstance(n, int)), default=1)
    for i in chain_order([n if isinstance(n, int) else largest for n in dims]):
        factors[i : i + 2] = [factors[i] @ factors[i + 1]]
    return factors[0]


def _vector_norm(x: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    if ord is None or ord == 2:
        if x.dtype.kind == "f" and x.ndim == 1 and not keepdims:
            return np.sqrt(x @ x)
        return np.sqrt(np.sum(squared_magnitude(x), axis, keepdims=keepdims))
    if ord == np.inf:
        return np.max(abs(x), axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return np.min(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, x.real.dtype, keepdims=keepdims)
    total = np.sum(
        abs(x) if ord == 1 else cast(abs(x) ** ord, x.real.dtype), axis, keepdims=keepdims
    )
    return total if ord == 1 else total ** np.reciprocal(ord, dtype=total.dtype)


@traces(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, (ord, axis) = tensor(x), static((ord, axis))
    x = x if x.dtype.kind in "fc" else cast(x, FLOAT64)
    np.linalg.norm(example(x), ord, axis)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord in (None, "fro", "f") or len(axes) == 1:
        return _vector_norm(x, None if isinstance(ord, str) else ord, axes, keepdims)
    if ord not in (1, -1, np.inf, -np.inf):
        values = np.linalg.svd(np.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        folds: dict[Any, Any] = {2: np.max, -2: np.min, "nuc": np.sum}
        result = folds[ord](values, -1)
        return np.expand_dims(result, axes) if keepdims else result
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = np.sum(abs(x), summed, keepdims=True)
    result = _vector_norm(sums, np.inf if ord > 0 else -np.inf, compared, True)
    return result if keepdims else np.squeeze(result, axes)
