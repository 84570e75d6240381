"""Functions that make, copy and convert arrays, and those that ask about their type."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.sizes import Size, any_open
from ge_core.graph.types import DType, Sizes, is_static, is_tensor_dtype, tensor_dtype
from ge_core.ops.layout import EXPAND, SHAPE
from ge_core.tracing import windows
from ge_core.tracing.dispatch import Gives, keeps_c_order, known, new_tensor, traces
from ge_core.tracing.functions.operands import (
    as_size,
    as_sizes,
    assign,
    cast,
    check_broadcast,
    emit,
    example,
    graph_of,
    packed,
    run_time,
    size_of,
    size_tensor,
    tensor,
    weak_type,
    with_rank,
    zeros,
)
from ge_core.tracing.functions.views import array_value, traced_array, unsure_view
from ge_core.tracing.nesting import is_traced, static
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, TensorValue, array_of


def _in_c_order(source: Any, order: Any) -> bool:
    return order == "C" or (order != "F" and keeps_c_order(source))


@traces(np.array, gives=Gives.AS_IS, of_sizes=True)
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
        dtype, is_cast = _native(dtype), isinstance(object, TensorValue)
        result = cast(object, dtype) if is_cast else packed(object, dtype)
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


@traces(np.asarray, np.asanyarray, gives=Gives.AS_IS, of_sizes=True)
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
    result = _array(value, kind, copy=None)
    return result[()] if result.shape == () else result


for _code in "?bBhHiIlLqQefdFD":
    traces(np.dtype(_code).type, gives=Gives.AS_IS, of_sizes=True)(
        partial(_scalar_type, np.dtype(_code).type)
    )


def filled(graph: Recorder, shape: Sizes, value: Any, dtype: DType) -> Any:
    """A new array full of the value. Its data is known if the value is, unless a size is open."""
    value = run_time(value)
    if is_traced(value):
        array = zeros(graph, shape, dtype)
        assign(array, value if weak_type(value) else cast(value, dtype))
    elif any_open(shape):
        np.copyto(item := np.empty(np.shape(value), dtype), static(value), "unsafe")
        array = emit(EXPAND, [check_broadcast(item, shape), size_tensor(shape)])
    else:
        np.copyto(array := known(graph, np.empty(shape, dtype)), value, "unsafe")
    return array


def _native(dtype: Any) -> DType:
    if not np.dtype(dtype).isnative:
        raise GraphError("traced arrays have native byte order; swap the result outside")
    return tensor_dtype(dtype)


@traces(np.full, gives=Gives.AS_IS, of_sizes=True)
def _full(shape: Any, fill_value: Any, dtype: Any = None, *, like: Any = None) -> Any:
    dtype = tensor(fill_value).dtype if dtype is None else _native(dtype)
    return filled(graph_of(shape, fill_value, like), as_sizes(shape), fill_value, dtype)


@traces(np.full_like, gives=Gives.AS_IS, of_sizes=True)
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    graph, a = graph_of(a, fill_value, shape), tensor(a)
    dtype = a.dtype if dtype is None else tensor_dtype(dtype)
    if shape is None and not is_static(a.shape):
        return emit(EXPAND, [packed(fill_value, dtype), emit(SHAPE, [a], start=0, end=None)])
    result = filled(graph, a.shape if shape is None else as_sizes(shape), fill_value, dtype)
    return result if _in_c_order(a, order) else array_of(graph, result._current(), False)


def _constant_like(
    value: int, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    return _full_like(a, value, dtype, order, shape=shape)


traces(np.zeros_like, np.empty_like, gives=Gives.AS_IS)(partial(_constant_like, 0))
traces(np.ones_like, gives=Gives.AS_IS)(partial(_constant_like, 1))


def _constant(
    function: Any, shape: Any, dtype: Any = None, order: Any = "C", *, like: Any = None, **more: Any
) -> Any:
    graph, shape = graph_of(like, shape), as_sizes(shape)
    if any_open(shape) and order == "C" and not more and is_tensor_dtype(np.dtype(dtype)):
        return filled(graph, shape, int(function is np.ones), _native(dtype))
    return known(graph, function(*static((shape, dtype, order)), **more))


_function: Any
for _function in (np.zeros, np.ones, np.empty):
    traces(_function, gives=Gives.AS_IS, of_sizes=True)(partial(_constant, _function))


@traces(np.eye, gives=Gives.AS_IS, of_sizes=True)
def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, like: Any = None
) -> Any:
    matrix = _constant(np.zeros, (N, N if M is None else M), dtype, order, like=like)
    _set_diagonal(matrix, as_size(k), 1)
    return matrix


@traces(np.identity, gives=Gives.AS_IS, of_sizes=True)
def _identity(n: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return _eye(n, dtype=dtype, like=like)


def _set_diagonal(matrix: Any, k: int, value: Any) -> None:
    if not is_traced(matrix) and not is_traced(value):
        np.fill_diagonal(matrix[max(-k, 0) :, max(k, 0) :], value)
        return
    matrix = traced_array(matrix)
    assign(matrix._through(windows.diagonal(matrix._traced_window(), k)), value)


@traces(np.meshgrid, gives=Gives.ARRAYS, in_c_order=True)
def _meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    # With an axis of size i + 2 for each, NumPy shows where the axes go.
    models = np.meshgrid(*map(np.empty, range(2, len(xi) + 2)), indexing=indexing, sparse=True)  # type: ignore[call-overload]
    return np.broadcast_arrays(
        *(
            np.reshape(tensor(x), [1 if n == 1 else tensor(x).size for n in model.shape])
            for x, model in zip(xi, models, strict=True)
        )
    )


@traces(np.diag, gives=Gives.AS_IS)
def _diag(v: Any, k: Any = 0) -> Any:
    v, k = array_value(v), static(k)
    np.diag(example(v))
    if v.ndim == 2:
        return np.diagonal(v, k)
    matrix = zeros(v._graph, (v._length() + abs(k),) * 2, v.dtype)
    _set_diagonal(matrix, k, v)
    return matrix


@traces(np.shape, gives=Gives.AS_IS)
def _shape(a: Any) -> Any:
    return tuple(_size(a, axis) for axis in range(tensor(a).ndim))


@traces(np.ndim, gives=Gives.AS_IS, of_sizes=True)
def _ndim(a: Any) -> Any:
    return tensor(a).ndim


@traces(np.size, gives=Gives.AS_IS)
def _size(a: Any, axis: Any = None) -> Any:
    return graph_of(a)._shown(size_of(a, axis))


def _ask_example(function: Any, *args: Any) -> Any:
    return function(
        *(example(item) if is_traced(run_time(item)) else static(item) for item in args)
    )


for _function in (np.result_type, np.iscomplexobj, np.isrealobj):
    traces(_function, gives=Gives.AS_IS, of_sizes=True)(partial(_ask_example, _function))


@traces(np.isscalar, gives=Gives.AS_IS, of_sizes=True)
def _isscalar(element: Any) -> bool:
    return type(element) in (ScalarValue, NumberValue, Size)


@traces(np.iterable, gives=Gives.AS_IS)
def _iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, TensorValue) else type(y) is not NumberValue
