"""Reading and writing by index."""

from __future__ import annotations

import math
import operator
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.sizes import Size, holds_open_size, least
from ge_core.graph.types import BOOL, INT64, DType, Sizes, is_static, shapes_agree
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.indexing import INDEX, NONZERO, POSITIONS, TAKE
from ge_core.ops.memory import PUT
from ge_core.tracing import windows
from ge_core.tracing.buffer import Origin
from ge_core.tracing.dispatch import (
    UFUNC_RULES,
    Gives,
    Rule,
    check_target,
    keeps_c_order,
    known,
    new_tensor,
    traces,
)
from ge_core.tracing.functions.operands import (
    as_size,
    assign,
    cast,
    check_broadcast,
    emit,
    example,
    graph_of,
    packed,
    run_loop,
    run_time,
    size_of,
    sizes,
    tensor,
)
from ge_core.tracing.functions.ranges import positions
from ge_core.tracing.functions.views import array_value, stretched, traced_array, unsure_view
from ge_core.tracing.nesting import is_traced, static
from ge_core.tracing.value import ArrayValue, ScalarValue, Value, array_of

COMBINING = np.add, np.subtract, np.multiply, np.maximum, np.minimum


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or type(item) in (int, Size, slice)


def _item(item: Any) -> Any:
    """One item of a key, as an int, a slice, None, an ellipsis, or a tensor of ints or bools."""
    if type(item) is slice:
        bounds = item.start, item.stop, item.step
        return slice(*[n if n is None else as_size(n) for n in bounds])
    if _is_basic(item):
        return item
    if not isinstance(item, Value | np.ndarray | bool | np.bool_) and hasattr(item, "__index__"):
        return operator.index(item)
    index = tensor(item)
    if type(item) in (list, tuple) and not index.size:
        index = index.astype(INT64)
    if index.dtype.kind not in "biu":
        raise IndexError(f"an index must be integers or bools, not {index.dtype}")
    return index


def _items(key: Any) -> list[Any]:
    items = [*map(_item, key if type(key) is tuple else (key,))]
    if len(items) > 1 and sum(item is ... for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    return items


def _is_mask(item: Any) -> bool:
    return not _is_basic(item) and item.dtype == BOOL


def _axes_taken(item: Any) -> int:
    return item.ndim if _is_mask(item) else item is not None and item is not ...


def _with_ellipsis(items: list[Any]) -> tuple[Any, ...]:
    """The key with an ellipsis in it, so that NumPy gives a view and never a scalar."""
    return tuple(items) if any(item is ... for item in items) else (*items, ...)


def _basic_view(array: Any, items: list[Any]) -> Any:
    if not is_traced(array):
        if not holds_open_size(items):
            key = _with_ellipsis(items)
            is_value = type(array) is ArrayValue
            return known(array._graph, array._data()[key]) if is_value else array[key]
        array = traced_array(array)
    if is_static(array.shape):
        return array._through(windows.indexed(array._traced_window(), items))
    if all(item == slice(None) for item in items) and len(items) <= array.ndim:
        return array
    if any(type(item) is slice and item.step == 0 for item in items):
        raise ValueError("slice step cannot be zero")
    return unsure_view(array, emit(INDEX, [array], key=tuple(items)))


def _is_integer(item: Any) -> bool:
    return type(item) in (int, Size) or not (_is_basic(item) or _is_mask(item) or item.ndim)


def _is_element(array: Any, items: list[Any]) -> bool:
    """Whether the key selects one element, which NumPy gives as a scalar."""
    return all(map(_is_integer, items)) and array.shape is not None and len(items) == array.ndim


def _in_one_step(array: Any, items: list[Any]) -> tuple[Any, list[Any]]:
    """Makes `a[i][j]` into `a[i, j]`, which copies no row."""
    is_whole = type(array) is ArrayValue and array._window is None
    origin = array._buffer.origin if is_whole else None
    if origin is None or not origin.is_exact or not _is_element(array, items):
        return array, items
    is_row = all(map(_is_integer, origin.key))
    return _in_one_step(origin.array, [*origin.key, *items]) if is_row else (array, items)


def _checked(index: Any, length: Any) -> Any:
    """The index, checked against the length, and counted from the start of its axis."""
    if is_traced((index, length)):
        return run_loop(_ufuncs.checked_index, index, tensor(length))
    return np.asarray(_ufuncs.checked_index(static(index), length))


class _Selection(NamedTuple):
    """An advanced index: after the basic items give `view`, `indices` pick along its `axes`."""

    view: Any
    axes: list[int]
    indices: list[Any]
    place: int  # of the indices' axes in the result
    lone_mask: Any = None  # if the indices all come from it

    def others(self) -> list[int]:
        return [axis for axis in range(self.view.ndim) if axis not in self.axes]

    def flat_index(self) -> Any:
        """A checked index into `axes`, flattened. The kernel checks a lone traced one itself."""
        if self.lone_mask is not None and len(self.axes) > 1:
            return np.flatnonzero(self.lone_mask)
        lengths = [size_of(self.view, axis) for axis in self.axes]
        if len(lengths) == 1 and self.view.size != 0 and is_traced(self.indices):
            return self.indices[0]
        flat: Any = None
        for index, length in zip(self.indices, map(run_time, lengths), strict=True):
            index = _checked(index, length)
            flat = index if flat is None else flat * length + index
        return flat

    def by_elements(self, always: bool = False) -> _Selection | None:
        """The same selection, as indices into the whole buffer as a vector, or None.

        That is used only if the elements are few, and either merging `axes` would take a copy or
        `always` is set.
        """
        view = self.view
        if (
            not (always or len(self.axes) > 1)
            or type(view) is not ArrayValue
            or not is_traced(view)
        ):
            return None
        shapes = view.shape, view._buffer.shape, *(index.shape for index in self.indices)
        if not all(map(is_static, shapes)):
            return None
        offset, shape, strides = windows.place_of(view._traced_window())
        if holds_open_size([offset, *strides, *(n for sizes in shapes for n in sizes)]):
            return None
        count = math.prod(np.broadcast_shapes(*shapes[2:]))
        can_merge = all(strides[a] == strides[b] * shape[b] for a, b in pairwise(self.axes))
        is_few = 4 * count < math.prod(shape[axis] for axis in self.axes)
        if is_few and view._buffer.before_reordering is not None:
            view._buffer.before_reordering()
        if (can_merge and not always) or not (is_few and view._buffer.in_c_order):
            return None
        pairs = zip(self.indices, self.axes, strict=True)
        first: Any = sum(_checked(index, shape[axis]) * strides[axis] for index, axis in pairs)
        steps: Any = (np.arange(shape[axis]) * strides[axis] for axis in self.others())
        rest = np.asarray(reduce(np.add.outer, steps, offset))
        before, after = rest.shape[: self.place], rest.shape[self.place :]
        index = first.reshape(first.shape + (1,) * len(after))
        index = index + rest.reshape(before + (1,) * first.ndim + after)
        return _Selection(view._through(view._buffer.whole()).reshape(-1), [0], [index], 0)

    def result_shape(self, index_shape: Sizes) -> Sizes:
        rest = [self.view.shape[axis] for axis in self.others()]
        return (*rest[: self.place], *index_shape, *rest[self.place :])


def _select(array: Any, items: list[Any]) -> _Selection:
    """Splits an advanced index into a basic view and integer indices. Masks become indices."""
    if len(items) == 1 and _is_mask(items[0]) and not items[0].ndim:  # a mask of a new axis
        array, items = _basic_view(array, [None]), [np.reshape(items[0], 1)]
    spare = array.ndim - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {array.ndim} axes")
    basic: list[Any] = []
    axes: list[int] = []
    indices: list[Any] = []
    masks: list[tuple[int, Any]] = []
    rank = 0  # of the view so far
    for item in items:
        if type(item) in (int, Size) and is_static(array.shape):
            basic.append(item)
            continue
        kept = [slice(None)] * spare if item is ... else [item]
        if not (item is ... or item is None or type(item) is slice):
            parts = [item]
            if _is_mask(item):
                if not item.ndim:
                    raise GraphError("a bool must be the whole index; use np.where")
                parts = [*np.nonzero(item)]
                masks.append((rank, item))
            axes += range(rank, rank + len(parts))
            indices += [cast(part, INT64) for part in parts]
            kept = [slice(None)] * len(parts)
        basic += kept
        rank += len(kept)
    view = _basic_view(array, basic)
    for start, mask in masks:
        _check_mask(mask, view, start)
    advanced = [
        i for i, item in enumerate(items) if type(item) in (int, Size) or not _is_basic(item)
    ]
    are_neighbours = advanced[-1] - advanced[0] < len(advanced)
    lone_mask = masks[0][1] if masks and masks[0][1].ndim == len(axes) else None
    return _Selection(view, axes, indices, axes[0] if are_neighbours else 0, lone_mask)


def _check_mask(mask: Any, array: Any, start: int) -> None:
    shape = array.shape[start : start + mask.ndim]
    if not shapes_agree(mask.shape, shape):
        raise IndexError(f"a boolean index of shape {mask.shape} doesn't match axes of {shape}")
    for axis in range(mask.ndim):
        if is_traced(lengths := (size_of(mask, axis), size_of(array, start + axis))):
            run_loop(_ufuncs.mask_length, *map(tensor, lengths))


def _gather(selection: _Selection) -> Any:
    view, axes, indices, place, _ = selection = selection.by_elements() or selection
    if len(axes) == 1 and place == axes[0] and not (is_static(view.shape) and view.size == 0):
        return emit(TAKE, [view, indices[0]], axis=place)
    others = selection.others()
    moved = view.transpose([*others[:place], *axes, *others[place:]])
    length = math.prod(sizes(view)[axis] for axis in axes) if others else -1
    merged = moved.reshape(selection.result_shape((length,)))
    return emit(TAKE, [merged, selection.flat_index()], axis=place)


def origin_at(array: ArrayValue, key: tuple[Any, ...], is_exact: bool) -> Origin:
    def write(edge: Edge) -> None:
        array[key] = array_of(array._graph, edge)

    return Origin(array._buffer, lambda: array[key]._current(), write, array, key, is_exact)


def follow(array: ArrayValue, key: tuple[Any, ...], result: Any, is_exact: bool = False) -> Any:
    """Makes `result`, which is a gather of `array[key]`, act as a view."""
    result._buffer.follow(origin_at(array, key, is_exact))
    result._buffer.owner, result._buffer.before_write = array._owner(), array._buffer.before_write
    return result


@traces(operator.getitem, gives=Gives.AS_IS, of_sizes=True)
def _getitem(a: Any, key: Any, /) -> Any:
    array, items = _in_one_step(array_value(a), _items(key))
    is_basic = all(map(_is_basic, items))
    result = _basic_view(array, items) if is_basic else _gather(_select(array, items))
    if _is_element(array, items):
        return new_tensor(array._graph, result, True, True)
    if not is_basic:
        # A run-time integer is a basic index to NumPy, and so gives a view.
        is_view = all(_is_basic(x) or (type(x) is ScalarValue and _is_integer(x)) for x in items)
        is_leading = not _is_basic(items[0]) and all(map(keeps_c_order, [array, *items]))
        result._buffer.in_c_order = not is_view and (result.ndim <= 1 or is_leading)
        if is_view:
            follow(array, tuple(items), result, is_exact=True)
    return result


@traces(operator.setitem, gives=Gives.AS_IS, of_sizes=True)
def _setitem(array: Any, key: Any, value: Any, /) -> None:
    check_target(array)
    array, items = _in_one_step(array, _items(key))
    if _is_element(array, items) and tensor(value).shape != ():
        raise ValueError("setting an array element with a sequence")
    if all(map(_is_basic, items)):
        is_whole = all(item is ... or item == slice(None) for item in items)
        if not is_whole or len(items) > 1 or not array.shape:
            sizes(array)
            array = _basic_view(array, items)
        assign(array, value)
    elif not _fill_masked(array, items, value := packed(value, array.dtype)):
        _scatter(_select(array, items), value)


def _fill_masked(array: Any, items: list[Any], value: Any) -> bool:
    """Does `array[mask] = number` by np.where, so no size depends on data. False in other cases."""
    mask = items[0]
    if len(items) > 1 or not _is_mask(mask) or not is_traced(mask) or value.shape != ():
        return False
    _check_mask(mask, array, 0)
    rest = array.ndim - mask.ndim
    assign(array, np.where(mask[(..., *[None] * rest)] if rest else mask, value, array))
    return True


def _scatter(selection: _Selection, value: Any, **attrs: Any) -> None:
    """Writes the value to the selected elements. `attrs` are for PUT."""
    is_part = bool(attrs) and selection.view._window is not None  # combining needs whole rows
    view, axes, _, place, _ = selection = selection.by_elements(is_part) or selection
    index, rest = selection.flat_index(), selection.others()
    value = check_broadcast(value, selection.result_shape(index.shape))
    if is_static(index.shape) and is_static(view.shape):
        value = stretched(value, selection.result_shape(index.shape))
    else:
        value = np.where(True, value, _gather(selection))  # stretches it at run time
    if place:
        value = np.moveaxis(value, range(place, place + index.ndim), range(index.ndim))
    moved = view if axes == [0] else view.transpose([*axes, *rest])
    if is_static(moved.shape) and 0 not in moved.shape:
        shape = math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]
        moved._prepare_write()
        window = moved._traced_window().reshaped(shape)
        if window and (not attrs or windows.is_c_order(window)):
            # A node that gives the whole buffer can write where that lies, and copy nothing.
            whole = moved._through(moved._buffer.whole())
            attrs["place"] = windows.place_of(window)
            return assign(whole, emit(PUT, [whole, index, value], **attrs))
    rows = moved
    if len(axes) > 1:
        rows = moved.reshape(math.prod(sizes(moved)[: len(axes)]), *moved.shape[len(axes) :])
    updated = emit(PUT, [rows, index, value], **attrs)
    return assign(moved, updated if rows is moved else updated.reshape(moved.shape))


def _is_exact_in(dtype: DType, values: Any) -> bool:
    if np.can_cast(values.dtype, dtype):
        return True
    if is_traced(values) or not np.can_cast(values.dtype, dtype, "same_kind"):
        return False
    return np.array_equal(np.asarray(static(values)).astype(dtype), static(values))


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    check_target(a)
    if not (ufunc in COMBINING and a.dtype.kind in "iuf" and _is_exact_in(a.dtype, tensor(b))):
        advice = "run it at each call with ge.call"
        raise GraphError(f"np.{ufunc.__name__}.at isn't supported on these Values; {advice}")
    items, b = _items(indices), cast(tensor(b), a.dtype)
    if all(map(_is_basic, items)):
        _setitem(a, tuple(items), ufunc(_getitem(a, tuple(items)), b))
    else:
        _scatter(_select(a, items), b, combine=ufunc)


UFUNC_RULES["at"] = Rule(_at, Gives.AS_IS)


@traces(np.flatnonzero, gives=Gives.ARRAYS)
def _flatnonzero(a: Any) -> Any:
    return emit(POSITIONS, [cast(a, BOOL)])


@traces(np.nonzero, gives=Gives.ARRAYS)
def _nonzero(a: Any) -> Any:
    a = tensor(a)
    np.nonzero(example(a))
    flat, inner = _flatnonzero(a), list[Any]()
    for axis in range(a.ndim - 1, 0, -1):
        flat, position = divmod(flat, size_of(a, axis))
        inner.insert(0, position)
    return flat, *inner


@traces(np.argwhere, gives=Gives.ARRAYS, in_c_order=False)
def _argwhere(a: Any) -> Any:
    return emit(NONZERO, [tensor(a)]).T


@traces(np.extract, gives=Gives.ARRAYS)
def _extract(condition: Any, arr: Any) -> Any:
    return np.take(np.ravel(arr), np.flatnonzero(condition))


@traces(np.take, in_c_order=True)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    np.take(example(a), np.zeros_like(example(indices)), static(axis), mode=mode)  # type: ignore[call-overload]
    a, indices = tensor(a), cast(indices, INT64)
    a, axis = (
        (a.ravel(), 0) if axis is None or not a.ndim else (a, normalize_axis_index(axis, a.ndim))
    )
    if mode != "raise":
        length = sizes(a)[axis]
        indices = (
            np.clip(indices, 0, run_time(length - 1))
            if mode == "clip"
            else indices % run_time(max(length, 1))
        )
    return _gather(_Selection(a, [axis], [indices], axis))


@traces(np.take_along_axis, in_c_order=False)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    np.take_along_axis(example(arr), np.zeros_like(example(indices)), axis)
    arr = tensor(arr) if axis is not None else np.ravel(arr)
    key: list[Any] = [
        positions(graph_of(arr, indices), n)[(..., *[None] * (arr.ndim - 1 - i))]
        if i != (axis or 0) % arr.ndim
        else None
        for i, n in enumerate(sizes(arr))
    ]
    key[axis or 0] = tensor(indices)
    return _gather(_select(arr, key))


@traces(np.fill_diagonal, gives=Gives.AS_IS)
def _fill_diagonal(a: Any, val: Any) -> None:
    check_target(a)
    if a.ndim < 2 or (a.ndim > 2 and a.shape != a.shape[:1] * a.ndim):
        raise ValueError("it takes a matrix, or an array whose axes are all of one length")
    steps, val = positions(a._graph, least(*sizes(a)[:2])), np.ravel(packed(val, a.dtype))
    a[(steps,) * a.ndim] = val[0] if val.size == 1 else np.take(val, steps, mode="wrap")


@traces(np.copyto, gives=Gives.AS_IS)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    check_target(dst)
    np.copyto(example(dst), example(src), casting, example(where))
    assign(dst, src if where is True else np.where(where, packed(src, dst.dtype), dst))
