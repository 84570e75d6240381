"""Reductions and running totals."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ge_core.errors import GraphError
from ge_core.graph.types import BOOL, FLOAT64, INT64
from ge_core.ops.reduce import accumulation, numpy_reduction
from ge_core.ops.registry import built_in
from ge_core.tracing.dispatch import UFUNC_RULES, Gives, Rule, traces
from ge_core.tracing.functions.elementwise import mask
from ge_core.tracing.functions.operands import (
    cast,
    emit,
    example,
    integers,
    packed,
    run_time,
    size_of,
    sizes,
    tensor,
)
from ge_core.tracing.functions.views import stretched
from ge_core.tracing.nesting import is_traced, static


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    if axis is None or not a.ndim:
        return tuple(range(a.ndim))
    return normalize_axis_tuple(axis, a.ndim)


def _count(a: Any, axis: Any) -> Any:
    return run_time(math.prod(size_of(a, i) for i in _axes(a, static(axis))))


def _along_axes(op: Any, a: Any, axis: Any, keepdims: Any, has_initial: bool = False) -> Any:
    axes = None if axis is None or a.shape == () else integers(axis)
    return emit(
        op,
        [a, axes],
        keepdims=bool(keepdims),
        noop_with_empty_axes=axis is not None,
        has_initial=has_initial,
    )


def _probe(a: Any, axis: Any) -> dict[str, Any]:
    """The axis to try on an example, which has one axis if the rank is open."""
    return {"axis": None if a.shape is None else axis}


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """The rule for `ufunc.reduce`, on which sums, products and extremes build."""
    a, axis = tensor(array), static(axis)
    dtype = ufunc.reduce(example(a), dtype=dtype, **_probe(a, axis)).dtype
    a, identity = cast(a, dtype), ufunc.identity
    is_extreme = ufunc in (np.maximum, np.minimum)
    if identity is None and not is_extreme:
        if initial is not None or where is not True:
            raise GraphError(f"{ufunc.__name__}.reduce on a Value takes no initial= or where=")
        return _fold(ufunc, a, _axes(a, axis), keepdims)
    if initial is not None:
        initial = packed(initial, dtype)
        if initial.shape != ():
            raise ValueError("initial= must be a scalar")
    if where is not True:
        if identity is None and initial is None:
            raise ValueError("to use a where mask one has to specify 'initial'")
        neutral = initial if identity is None else np.array(identity).astype(dtype)
        a = np.where(stretched(tensor(mask(where)), sizes(a)), a, neutral)
    if is_traced(a):
        result = _along_axes(numpy_reduction(ufunc), a, axis, keepdims, initial is not None)
    else:
        result = ufunc.reduce(a, axis, dtype, keepdims=keepdims)
    return result if initial is None else ufunc(initial, result)


def _fold(ufunc: np.ufunc, a: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    """Reduces by a ufunc with no identity, by taking the last result of its `accumulate`."""
    for axis in sorted(axes, reverse=True):
        if a.shape[axis] == 0:
            raise ValueError(f"a reduction of nothing by {ufunc.__name__} has no identity")
        last = slice(-1, None) if keepdims else -1
        a = ufunc.accumulate(a, axis, a.dtype)[(*[slice(None)] * axis, last, ...)]
    return a


def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    a, axis = tensor(array), static(axis)
    dtype = ufunc.accumulate(example(a), axis, dtype).dtype
    return emit(accumulation(ufunc), [cast(a, dtype)], axis=normalize_axis_index(axis or 0, a.ndim))


UFUNC_RULES["reduce"] = Rule(_reduce)
UFUNC_RULES["accumulate"] = Rule(_accumulate, Gives.ARRAYS)


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return _reduce(ufunc, a, axis, dtype, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, **options: Any) -> Any:
    return _reduce(ufunc, a, axis, None, **options)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = tensor(a)
    return _accumulate(ufunc, a.ravel() if axis is None or not a.ndim else a, axis or 0, dtype)


def _without_nan(function: Any, neutral: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    a = tensor(a)
    return function(np.where(np.isnan(a), a.dtype.type(neutral), a), *args, **kwargs)


traces(np.sum)(partial(_total, np.add))
traces(np.prod, of_sizes=True)(partial(_total, np.multiply))
traces(np.max, np.amax)(partial(_extreme, np.maximum))
traces(np.min, np.amin)(partial(_extreme, np.minimum))
traces(np.nanmax)(partial(_extreme, np.fmax))
traces(np.nanmin)(partial(_extreme, np.fmin))
traces(np.any)(partial(_extreme, np.logical_or))
traces(np.all)(partial(_extreme, np.logical_and))
traces(np.cumsum)(partial(_running, np.add))
traces(np.cumprod)(partial(_running, np.multiply))
traces(np.nansum)(partial(_without_nan, np.sum, 0))
traces(np.nanprod)(partial(_without_nan, np.prod, 1))


@traces(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
) -> Any:
    a, axis = tensor(a), static(axis)
    dtype = np.mean(example(a), dtype=dtype, **_probe(a, axis)).dtype
    if where is True and dtype.kind in "fc":
        return _along_axes(numpy_reduction(np.add, True), cast(a, dtype), axis, keepdims)
    count = stretched(tensor(where), sizes(a)).sum(axis, keepdims=keepdims)
    wide = np.float32 if dtype == np.float16 else dtype
    return cast(np.sum(a, axis, wide, keepdims=keepdims, where=where) / count, dtype)


@traces(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return _mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(tensor(a)))


def squared_magnitude(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@traces(np.var)
def _var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = tensor(a)
    if tensor(ddof).shape != ():
        raise ValueError("ddof= must be a scalar")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise GraphError("var and std on a Value take only a float as dtype=")
    if dtype is not None and a.dtype.kind == "c":
        raise GraphError("var and std of a complex Value take no dtype=; use .astype()")
    squares = squared_magnitude(a - np.mean(a, axis, dtype, keepdims=True))
    if not is_traced(ddof) and ddof == 0:
        return np.mean(squares, axis, dtype, keepdims=keepdims)
    total = np.sum(squares, axis, dtype, keepdims=keepdims)
    return cast(total / np.maximum(_count(a, axis) - ddof, 0), total.dtype)


@traces(np.std)
def _std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return np.sqrt(_var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@traces(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = tensor(a)
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        return (mean, np.full_like(mean, a.size / mean.size)[()]) if returned else mean
    weights = tensor(weights)
    if weights.shape != a.shape:
        if type(axis) is not int or weights.shape != (a.shape[axis],):
            raise TypeError("weights must have the array's shape, or the length of one given axis")
        weights = np.moveaxis(weights.reshape(-1, *[1] * (a.ndim - 1)), 0, axis)
    dtype = np.result_type(a.dtype, weights.dtype, *[FLOAT64] * (a.dtype.kind in "biu"))
    scale = np.sum(weights, axis, dtype, keepdims=keepdims)
    1 / np.all(scale != 0).item()  # NumPy raises ZeroDivisionError
    mean = np.sum(np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / scale
    return (mean, np.broadcast_to(scale, mean.shape).copy()[()]) if returned else mean


@traces(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.moveaxis(tensor(y), axis, -1)
    if x is None and np.ndim(dx):
        raise GraphError("np.trapezoid's dx is one number; give uneven points as x")
    if x is not None:
        dx = np.diff(x if tensor(x).ndim == 1 else np.moveaxis(tensor(x), axis, -1))
    return np.sum(dx * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


@traces(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@traces(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = np.sum(cast(a, BOOL), axis, INT64, keepdims=keepdims)
    # Before NumPy 2.3, a count of all is a Python int.
    gives_int = axis is None and not keepdims and np.lib.NumpyVersion(np.__version__) < "2.3.0"
    return count.item() if gives_int else count


def _position(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a, axis = tensor(a), static(axis)
    if axis is not None and a.shape != ():
        attrs = {"axis": operator.index(axis), "keepdims": bool(keepdims)}
        return emit(built_in(name), [a], select_last_index=False, **attrs)
    flat = _position(name, a.ravel(), 0)
    return flat.reshape([1] * a.ndim) if keepdims else flat


traces(np.argmax, in_c_order=True)(partial(_position, "ArgMax"))
traces(np.argmin, in_c_order=True)(partial(_position, "ArgMin"))
