"""Functions that give views. With fixed sizes NumPy makes them itself, on the buffer's shadow."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.types import Array, is_static
from ge_core.ops.layout import RESHAPE, TRANSPOSE, UNSQUEEZE
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.operands import emit, integers, tensor
from ge_core.tracing.nesting import mapped, static
from ge_core.tracing.value import ArrayValue, ScalarValue, array_of


def array_value(item: Any) -> Any:
    """As `tensor`, with a scalar made an array."""
    item = tensor(item)
    return array_of(item._graph, item._current()) if type(item) is ScalarValue else item


def _through(array: ArrayValue, window: Array) -> ArrayValue:
    """The view of the array that matches `window`, a view of its shadow."""
    return array if window is array._shadow() else ArrayValue(array._buffer, array.dtype, window)


def unsure_view(array: ArrayValue, result: ArrayValue, owner: str = "") -> ArrayValue:
    """Marks a result that NumPy might give as a view. Writing either makes the other unreadable."""
    result._buffer.may_share(array._buffer)
    result._buffer.owner = array._owner() or owner
    result._buffer.in_c_order = result.shape is not None and result.ndim <= 1
    return result


def _like_source(source: Any, result: Any) -> Any:
    stays_scalar = type(source) is ScalarValue and type(result) is ArrayValue and not result.ndim
    return source if stays_scalar else result


def _view(function: Any, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = static((args, kwargs))
    array = array_value(a)
    windows = function(array._shadow(), *args, **kwargs)
    if isinstance(windows, np.generic):
        return ScalarValue(array._graph, array._current())
    result = mapped(partial(_through, array), windows)
    return result if function is np.broadcast_to else _like_source(a, result)


def _permuted(function: Any, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    array = array_value(a)
    if is_static(array.shape):
        return _view(function, a, *args, **kwargs)
    if function is np.transpose and not args and not kwargs:
        return unsure_view(array, emit(TRANSPOSE, [array], perm=None))
    # Permuting an array whose axis i has size i shows the order in the result's shape.
    order = function(np.empty(range(array.ndim)), *static(args), **static(kwargs)).shape
    return unsure_view(array, emit(TRANSPOSE, [array], perm=order))


_function: Any
for _function in (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose):
    traces(_function, gives=Gives.AS_IS)(partial(_permuted, _function))
for _function in (
    np.squeeze, np.flip, np.fliplr, np.flipud, np.rot90, np.diagonal, np.broadcast_to, np.split,
    np.array_split, np.hsplit, np.vsplit, np.lib.stride_tricks.sliding_window_view,
):  # fmt: skip
    traces(_function, gives=Gives.AS_IS)(partial(_view, _function))


@traces(np.unstack, gives=Gives.AS_IS)
def _unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(tensor(x), axis, 0))


@traces(np.expand_dims, gives=Gives.AS_IS)
def _expand_dims(a: Any, axis: Any) -> Any:
    array = array_value(a)
    if is_static(array.shape):
        return _view(np.expand_dims, array, axis)
    return unsure_view(array, emit(UNSQUEEZE, [array, integers(axis)]))


def _reshaped(array: ArrayValue, window: Array | None, shape: Any, is_sure: bool) -> ArrayValue:
    """`window` is NumPy's view of the shadow, or None where it would copy."""
    if window is not None and is_sure and window.size:
        return ArrayValue(array._buffer, array.dtype, window)
    result = emit(RESHAPE, [array, integers(shape)], allowzero=True)
    return result if is_sure else unsure_view(array, result)


def _check_order(order: str) -> None:
    if order not in ("C", "F"):
        raise GraphError(f"order={order!r} depends on layout, which isn't traced; use 'C' or 'F'")


@traces(np.reshape, gives=Gives.AS_IS)
def _reshape(a: Any, shape: Any, order: str = "C") -> Any:
    _check_order(order)
    shape = integers(shape)
    array = array_value(a)
    if order == "F":
        return np.reshape(array.T, shape[::-1]).T
    if not is_static(array.shape):
        return _reshaped(array, None, shape, False)
    # NumPy checks the shape and fills in a -1, on an array that takes no memory.
    shape = np.ndarray(array.shape, bool, b"0", 0, (0,) * array.ndim).reshape(shape).shape
    try:
        window = array._shadow().reshape(shape, copy=False)
    except ValueError:
        window = None
    # Splitting one axis, or adding and dropping unit axes, is a view in any layout.
    before, after = ([size for size in x if size != 1] for x in (array.shape, shape))
    is_sure = array._buffer.in_c_order or len(before) <= 1 or before == after
    return _like_source(a, _reshaped(array, window, shape, is_sure))


@traces(np.ravel, gives=Gives.AS_IS)
def _ravel(a: Any, order: str = "C") -> Any:
    _check_order(order)
    array = array_value(a) if order == "C" else array_value(a).T
    if not is_static(array.shape):
        if array.shape is not None and array.ndim == 1:
            return unsure_view(array, array_of(array._graph, array._current()))
        return _reshaped(array, None, -1, False)
    window = array._shadow().ravel() if array._shadow().flags.c_contiguous else None
    return _reshaped(array, window, array.size, array._buffer.in_c_order)


def _at_least(rank: int, *arys: Any) -> Any:
    results = []
    for item in arys:
        array = array_value(item)
        keys: dict[int, Any] = {
            0: (None,) * rank,
            1: (None, slice(None), None)[:rank],
            2: (..., None),
        }
        results.append(array if array.ndim >= rank else array[keys[array.ndim]])
    return results[0] if len(results) == 1 else tuple(results)


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    traces(_function, gives=Gives.AS_IS)(partial(_at_least, _rank))


@traces(np.broadcast_arrays, gives=Gives.AS_IS)
def _broadcast_arrays(*args: Any) -> Any:
    arrays = [*map(array_value, args)]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)
