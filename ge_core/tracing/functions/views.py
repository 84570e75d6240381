"""Functions that give views. Unless a size depends on data, a view is a new window."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError, Refusal
from ge_core.graph.sizes import any_open
from ge_core.graph.types import Sizes, is_static
from ge_core.graph.view import View
from ge_core.ops import rules
from ge_core.ops.layout import RESHAPE, TRANSPOSE, UNSQUEEZE
from ge_core.tracing import windows
from ge_core.tracing.buffer import CLOSED_OVER
from ge_core.tracing.dispatch import Gives, keeps_c_order, traces
from ge_core.tracing.functions.operands import (
    as_size,
    as_sizes,
    emit,
    graph_of,
    integers,
    size_tensor,
    sizes,
    tensor,
)
from ge_core.tracing.nesting import static
from ge_core.tracing.value import ArrayValue, ScalarValue, array_of


def array_value(item: Any) -> Any:
    """As `tensor`, with a scalar made an array."""
    item = tensor(item)
    return array_of(item._graph, item._current()) if type(item) is ScalarValue else item


def traced_array(item: Any) -> ArrayValue:
    """As `array_value`, but it has a window even if its data is known. A view with an open size
    needs that, since NumPy can't make one."""
    array = array_value(item)
    if type(array) is np.ndarray:
        graph = graph_of(array)
        return array_of(graph, graph._constant(array), False, "an array that it didn't make")
    if (buffer := array._buffer).is_known:
        if buffer.owner == CLOSED_OVER:  # nothing writes it, so a constant can stand for it
            is_plain = array._data().flags.c_contiguous
            constant = array_of(array._graph, array._current(), is_plain, CLOSED_OVER)
            constant._buffer.before_write = buffer.before_write
            return constant
        if buffer.owner:
            raise GraphError(f"a view of {buffer.owner} needs fixed sizes")
        buffer.make_traced()
    return array  # type: ignore[no-any-return]


def unsure_view(array: ArrayValue, result: ArrayValue, owner: str = "") -> ArrayValue:
    """Marks a result that NumPy might give as a view. Writing either makes the other unreadable."""
    result._buffer.may_share(array._buffer)
    result._buffer.owner = array._owner() or owner
    result._buffer.before_write = array._buffer.before_write
    result._buffer.in_c_order = result.shape is not None and result.ndim <= 1
    return result


def _like_source(source: Any, result: Any) -> Any:
    stays_scalar = type(source) is ScalarValue and type(result) is ArrayValue and not result.ndim
    return source if stays_scalar else result


def _view(change: Callable[..., View], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Applies `change`, a function of windows.py, to the array's window, and gives that view."""
    args, kwargs = static((args, kwargs))
    array = array_value(a)
    return _like_source(a, array._through(change(array._traced_window(), *args, **kwargs)))


def _permuted(function: Any, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    array = array_value(a)
    if array.shape is None and function is np.transpose and not args and not kwargs:
        return unsure_view(array, emit(TRANSPOSE, [array], perm=None))
    # Permuting an array whose axis i has size i shows the order in the result's shape.
    order = function(np.empty(range(array.ndim)), *static(args), **static(kwargs)).shape
    if is_static(array.shape):
        return _view(View.transposed, a, order)
    return unsure_view(array, emit(TRANSPOSE, [array], perm=order))


_function: Any
for _function in (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose):
    traces(_function, gives=Gives.AS_IS)(partial(_permuted, _function))
traces(np.squeeze, gives=Gives.AS_IS)(partial(_view, windows.squeeze))
traces(np.rot90, gives=Gives.AS_IS)(partial(_view, windows.rot90))
traces(np.flipud, gives=Gives.AS_IS)(lambda m: _view(windows.flip, m, 0))
traces(np.fliplr, gives=Gives.AS_IS)(lambda m: _view(windows.flip, m, 1))


@traces(np.flip, gives=Gives.AS_IS)
def _flip(m: Any, axis: Any = None) -> Any:
    flipped = _view(windows.flip, m, axis)
    return flipped if flipped.ndim else flipped[()]


@traces(np.diagonal, gives=Gives.AS_IS)
def _diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    array = array_value(a)
    window = windows.diagonal(array._traced_window(), as_size(offset), *static((axis1, axis2)))
    return array._through(window, is_locked=True)


@traces(np.broadcast_to, gives=Gives.AS_IS, of_sizes=True)
def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    shape, array = as_sizes(shape), traced_array(array)
    return array._through(windows.broadcast_to(array._traced_window(), shape), is_locked=True)


@traces(np.lib.stride_tricks.sliding_window_view, gives=Gives.AS_IS)
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    lengths, array = as_sizes(window_shape), array_value(x)
    window = windows.sliding(array._traced_window(), lengths, static(axis))
    return array._through(window, is_locked=not writeable)


def _split(is_even: bool, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    cuts, array = indices_or_sections, array_value(ary)
    is_list = type(cuts) in (tuple, list) or np.ndim(static(cuts))
    cuts = as_sizes(cuts) if is_list else int(static(cuts))
    parts = windows.split(array._traced_window(), cuts, static(axis), is_even)
    return [*map(array._through, parts)]


traces(np.split, gives=Gives.AS_IS)(partial(_split, True))
traces(np.array_split, gives=Gives.AS_IS)(partial(_split, False))


@traces(np.hsplit, gives=Gives.AS_IS)
def _hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split(True, ary, indices_or_sections, int(tensor(ary).ndim > 1))


@traces(np.vsplit, gives=Gives.AS_IS)
def _vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if tensor(ary).ndim < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return _split(True, ary, indices_or_sections)


@traces(np.unstack, gives=Gives.AS_IS)
def _unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(tensor(x), axis, 0))


@traces(np.expand_dims, gives=Gives.AS_IS)
def _expand_dims(a: Any, axis: Any) -> Any:
    array = array_value(a)
    if is_static(array.shape):
        return _view(windows.expand_dims, array, axis)
    return unsure_view(array, emit(UNSQUEEZE, [array, integers(axis)]))


def _reshaped(array: ArrayValue, window: View | None, shape: Sizes, is_sure: bool) -> ArrayValue:
    """A reshape's result, as a view or a node. `window` is that of NumPy's view, or None where
    NumPy would copy. `is_sure` says that NumPy would do the same in any layout."""
    if window is not None and is_sure and 0 not in window.shape:
        return array._through(window)
    result = emit(RESHAPE, [array, size_tensor(shape)], allowzero=True)
    return result if is_sure else unsure_view(array, result)


def _check_order(a: Any, order: str) -> None:
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order in "AK" and not keeps_c_order(a):
        raise Refusal(f"order={order!r} depends on layout, which isn't traced; use 'C' or 'F'")


@traces(np.reshape, gives=Gives.AS_IS, of_sizes=True)
def _reshape(a: Any, shape: Any, order: str = "C") -> Any:
    _check_order(a, order)
    shape, array = as_sizes(shape), traced_array(a)
    if order == "F":
        return np.reshape(array.T, shape[::-1]).T
    if not is_static(array.shape):
        return _reshaped(array, None, shape, False)
    shape = windows.resolved_shape(shape, math.prod(array.shape))
    window = array._traced_window().reshaped(shape)
    # Splitting one axis, or adding and dropping unit axes, is a view in any layout.
    before, after = ([size for size in x if size != 1] for x in (array.shape, shape))
    is_sure = array._buffer.in_c_order or len(before) <= 1 or before == after
    return _like_source(a, _reshaped(array, window, shape, is_sure))


def reshape_in_place(array: ArrayValue, shape: Any) -> None:
    """array.shape = shape."""
    view: Any = np.reshape(array, shape)
    if view._buffer is not array._buffer:
        raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()`")
    array._window, array._edge, array._version = view._window, view._edge, None


@traces(np.ravel, gives=Gives.AS_IS)
def _ravel(a: Any, order: str = "C") -> Any:
    _check_order(a, order)
    array = array_value(a).T if order == "F" else array_value(a)
    if not is_static(array.shape):
        if array.shape is not None and array.ndim == 1:
            return unsure_view(array, array_of(array._graph, array._current()))
        return _reshaped(array, None, (-1,), False)
    window = array._traced_window()
    flat = window.flattened(array.size) if window.is_contiguous else None
    return _reshaped(array, flat, (array.size,), array._buffer.in_c_order)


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
    shape = rules.broadcast([sizes(array) for array in arrays])
    return tuple(x if x.shape == shape else stretched(x, shape) for x in arrays)


def stretched(array: Any, shape: Any) -> Any:
    """As np.broadcast_to, which would pin the sizes if it were given a real array."""
    return (_broadcast_to if any_open(shape) else np.broadcast_to)(array, shape)
