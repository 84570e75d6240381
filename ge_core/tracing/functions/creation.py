"""Functions that make, copy and convert arrays, and those that ask about their type."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.types import is_static, tensor_dtype
from ge_core.ops.layout import EXPAND, SHAPE, SIZE
from ge_core.tracing import windows
from ge_core.tracing.dispatch import Gives, keeps_c_order, known, new_tensor, traces
from ge_core.tracing.functions.operands import (
    assign,
    cast,
    emit,
    example,
    graph_of,
    packed,
    sizes,
    tensor,
    weak_type,
    with_rank,
)
from ge_core.tracing.functions.views import array_value, unsure_view
from ge_core.tracing.nesting import is_traced, static
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, TensorValue, array_of


def _in_c_order(source: Any, order: Any) -> bool:
    return order == "C" or (order != "F" and keeps_c_order(source))


@traces(np.array, gives=Gives.AS_IS)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    graph = graph_of(object, like)
    result = tensor(object) if dtype is None else object
    if dtype is not None:
        if not np.dtype(dtype).isnative:
            raise GraphError("traced arrays have native byte order; swap the result outside")
        is_cast = isinstance(object, TensorValue)
        result = cast(object, dtype) if is_cast else packed(object, tensor_dtype(dtype))
    if copy or result is not object or type(result) is not ArrayValue:
        if copy is False:
            raise ValueError("unable to avoid a copy")
        result = new_tensor(graph, result, False, _in_c_order(object, order))
    elif order in ("C", "F") and not _is_laid_out(result, order):
        result = unsure_view(result, array_of(graph, result._current()))
    return with_rank(result, ndmin) if ndmin else result


def _is_laid_out(array: ArrayValue, order: str) -> bool:
    if (data := array._data()) is not None:
        return bool(data.flags[order])  # type: ignore[index]
    if not (array._buffer.in_c_order and is_static(array.shape)):
        return False
    return windows.is_c_order((array if order == "C" else array.T)._traced_window())


@traces(np.asarray, np.asanyarray, gives=Gives.AS_IS)
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, like: Any = None
) -> Any:
    return _array(a, dtype, copy=copy, order=order, like=like)


@traces(np.ascontiguousarray, gives=Gives.AS_IS)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@traces(np.copy, gives=Gives.AS_IS)
def _copy(a: Any, order: Any = "K") -> Any:
    return _array(a, order=order)


@traces(np.astype, gives=Gives.AS_IS)
def astype(
    x: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"can't cast {x.dtype} to {np.dtype(dtype)} by the rule {casting!r}")
    result = _array(x, dtype, copy=copy or None, order=order)
    return result[()] if type(x) is ScalarValue else result


def _scalar_type(kind: type, value: Any, /) -> Any:
    result = _array(value, kind)
    return result[()] if result.shape == () else result


for _code in "?bBhHiIlLqQefdFD":
    traces(np.dtype(_code).type, gives=Gives.AS_IS)(partial(_scalar_type, np.dtype(_code).type))


def _filled(graph: Any, array: Any, value: Any) -> Any:
    array = known(graph, array)
    if is_traced(value):
        assign(array, value if weak_type(value) else cast(value, array.dtype))
    else:
        np.copyto(array, value, "unsafe")
    return array


@traces(np.full, gives=Gives.AS_IS)
def _full(shape: Any, fill_value: Any, dtype: Any = None, *, like: Any = None) -> Any:
    dtype = tensor(fill_value).dtype if dtype is None else tensor_dtype(dtype)
    return _filled(graph_of(shape, fill_value, like), np.empty(static(shape), dtype), fill_value)


@traces(np.full_like, gives=Gives.AS_IS)
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    graph, a = graph_of(a, fill_value, shape), tensor(a)
    dtype = a.dtype if dtype is None else tensor_dtype(dtype)
    if shape is None and not is_static(a.shape):
        return emit(EXPAND, [packed(fill_value, dtype), emit(SHAPE, [a], start=0, end=None)])
    result = _filled(
        graph, np.empty(a.shape if shape is None else static(shape), dtype), fill_value
    )
    return result if _in_c_order(a, order) else array_of(graph, result._current(), False)


def _constant_like(
    value: int, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    return _full_like(a, value, dtype, order, shape=shape)


traces(np.zeros_like, np.empty_like, gives=Gives.AS_IS)(partial(_constant_like, 0))
traces(np.ones_like, gives=Gives.AS_IS)(partial(_constant_like, 1))


def _from_static(function: Any, *args: Any, like: Any = None, **kwargs: Any) -> Any:
    data = function(*static(args), **static(kwargs))
    return known(graph_of(like), data)


_function: Any
for _function in (np.zeros, np.ones, np.empty, np.eye, np.identity, np.arange):
    traces(_function, gives=Gives.AS_IS)(partial(_from_static, _function))


@traces(np.linspace)
def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    num, dtype = static(num), np.linspace(example(start), example(stop), 0).dtype
    if tensor(start).shape != () or tensor(stop).shape != ():
        raise GraphError(
            "np.linspace between traced arrays isn't supported; scale np.linspace(0, 1)"
        )
    start, stop, steps = cast(start, dtype), cast(stop, dtype), np.arange(num, dtype=dtype)
    points = steps * ((stop - start) / max(num - bool(endpoint), 1)) + start
    if endpoint and num > 1:
        points[-1] = stop
    return points


@traces(np.meshgrid, gives=Gives.ARRAYS, in_c_order=True)
def _meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    models = np.meshgrid(*(np.empty(np.size(x)) for x in xi), indexing=indexing, sparse=True)  # type: ignore[call-overload]
    return np.broadcast_arrays(
        *(np.reshape(tensor(x), m.shape) for x, m in zip(xi, models, strict=True))
    )


@traces(np.diag, gives=Gives.AS_IS)
def _diag(v: Any, k: Any = 0) -> Any:
    v, k = array_value(v), static(k)
    np.diag(example(v))
    if v.ndim == 2:
        return np.diagonal(v, k)
    order = len(v) + abs(k)
    matrix = known(v._graph, np.zeros((order, order), v.dtype))
    matrix.reshape(-1)[k if k >= 0 else -k * order :: order + 1][: len(v)] = v
    return matrix


def _triangle(function: Any, m: Any, k: Any = 0) -> Any:
    m = tensor(m)
    return np.where(function(np.ones(sizes(m)[-2:], bool), static(k)), m, m.dtype.type(0))


traces(np.tril)(partial(_triangle, np.tril))
traces(np.triu)(partial(_triangle, np.triu))


@traces(np.shape, gives=Gives.AS_IS)
def _shape(a: Any) -> Any:
    return tuple(_size(a, axis) for axis in range(tensor(a).ndim))


@traces(np.ndim, gives=Gives.AS_IS)
def _ndim(a: Any) -> Any:
    return tensor(a).ndim


@traces(np.size, gives=Gives.AS_IS)
def _size(a: Any, axis: Any = None) -> Any:
    a = tensor(a)
    size = a.size if axis is None else a.shape[axis]
    if type(size) is int:
        return size
    return (emit(SIZE, [a]) if axis is None else emit(SHAPE, [a], start=0, end=None)[axis]).item()


def _ask_example(function: Any, *args: Any) -> Any:
    return function(*(example(item) if is_traced(item) else static(item) for item in args))


for _function in (np.result_type, np.iscomplexobj, np.isrealobj):
    traces(_function, gives=Gives.AS_IS)(partial(_ask_example, _function))


@traces(np.isscalar, gives=Gives.AS_IS)
def _isscalar(element: Any) -> bool:
    return type(element) in (ScalarValue, NumberValue)


@traces(np.iterable, gives=Gives.AS_IS)
def _iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, TensorValue) else type(y) is not NumberValue
