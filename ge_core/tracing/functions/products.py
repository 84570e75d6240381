"""Products of vectors, matrices and tensors, in terms of matmul."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ge_core.errors import GraphError
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.correlate import CORRELATE
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.operands import (
    cast,
    emit,
    example,
    run_loop,
    sizes,
    tensor,
    with_rank,
)
from ge_core.tracing.nesting import static


def _conjugate(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


@traces(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = tensor(a), tensor(b)
    if not a.ndim or not b.ndim:
        return np.multiply(a, b)
    return np.matmul(a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


@traces(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    return np.matmul(_conjugate(np.ravel(a)), np.ravel(b))


@traces(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    a, b = tensor(a), tensor(b)
    return np.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else np.multiply(a, b)


@traces(np.outer, in_c_order=True)
def _outer(a: Any, b: Any) -> Any:
    return np.multiply(np.ravel(a)[:, None], np.ravel(b))


@traces(np.tensordot, gives=Gives.ARRAYS, in_c_order=True)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = tensor(a), tensor(b), static(axes)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    summed = [sizes(a)[i] for i in first]
    if summed != [sizes(b)[i] for i in second]:
        raise ValueError(f"shapes {a.shape} and {b.shape} differ along the summed axes")
    a = np.moveaxis(a, first, range(-len(first), 0))
    b = np.moveaxis(b, second, range(len(second)))
    rows, columns, depth = a.shape[: a.ndim - len(first)], b.shape[len(second) :], math.prod(summed)
    product = a.reshape(math.prod(rows), depth) @ b.reshape(depth, math.prod(columns))
    return product.reshape(rows + columns)


@traces(np.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = (np.moveaxis(tensor(x), axis, -1) for x in (x1, x2))
    return (_conjugate(a)[..., None, :] @ b[..., None])[..., 0, 0]


def _matvec(x1: Any, x2: Any, /) -> Any:
    if tensor(x1).ndim < 2:
        raise ValueError("its first operand must have two axes or more")
    return (x1 @ tensor(x2)[..., None])[..., 0]


def _vecmat(x1: Any, x2: Any, /) -> Any:
    if tensor(x2).ndim < 2:
        raise ValueError("its second operand must have two axes or more")
    return (_conjugate(tensor(x1))[..., None, :] @ x2)[..., 0, :]


if hasattr(np, "matvec"):  # from NumPy 2.2
    traces(np.matvec)(_matvec)
    traces(np.vecmat)(_vecmat)


@traces(np.kron, in_c_order=False)
def _kron(a: Any, b: Any) -> Any:
    rank = max(tensor(a).ndim, tensor(b).ndim)
    a, b = with_rank(a, rank), with_rank(b, rank)
    axes = tuple(range(2 * rank))
    product = np.expand_dims(a, axes[1::2]) * np.expand_dims(b, axes[::2])
    return product.reshape([m * n for m, n in zip(sizes(a), sizes(b), strict=True)])


@traces(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    dtype = np.result_type(tensor(a).dtype, tensor(b).dtype)
    a, b = (np.moveaxis(cast(x, dtype), axis, -1) for x in (a, b))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise GraphError("np.cross takes vectors of 3; for 2, write a[0] * b[1] - a[1] * b[0]")
    ahead, behind = np.array([1, 2, 0]), np.array([2, 0, 1])
    product = a[..., ahead] * b[..., behind] - a[..., behind] * b[..., ahead]
    return np.moveaxis(product, -1, axis)


@traces(np.trace)
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def _length(vector: Any) -> int:
    return sizes(vector)[0]


def _sliding_dots(signal: Any, taps: Any, mode: Any) -> Any:
    """The correlation of two vectors of one dtype. `taps` is no longer than `signal`."""
    if signal.dtype.kind == "c":
        (rr, ri), (ir, ii) = (
            [_sliding_dots(x, t, mode) for t in (taps.real, taps.imag)]
            for x in (signal.real, signal.imag)
        )
        return run_loop(_ufuncs.make_complex, rr - ii, ri + ir)
    if not (count := _length(taps)):
        raise ValueError("an operand is empty")
    spare = count - 1
    overhangs = {"valid": (0, 0), "same": (count // 2, spare // 2), "full": (spare, spare)}
    before, after = overhangs[mode] if isinstance(mode, str) else [*overhangs.values()][mode]
    return emit(CORRELATE, [signal, taps], before=before, after=after)


def _vectors(function: Any, a: Any, v: Any, mode: Any) -> list[Any]:
    dtype = function(example(a), example(v), mode).dtype
    return [np.atleast_1d(cast(x, dtype)) for x in (a, v)]


@traces(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, taps = sorted(_vectors(np.convolve, a, v, mode), key=_length, reverse=True)
    return _sliding_dots(signal, taps[::-1], mode)


@traces(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _vectors(np.correlate, a, v, mode)
    if _length(a) < _length(v):
        return _sliding_dots(_conjugate(v), a, mode)[::-1]
    return _sliding_dots(a, _conjugate(v), mode)
