"""Functions that join, repeat and pad arrays."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ge_core.errors import GraphError
from ge_core.graph.sizes import Size, any_open, holds_open_size
from ge_core.graph.types import tensor_dtype
from ge_core.ops.layout import CONCAT
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.operands import (
    as_sizes,
    cast,
    converted,
    emit,
    example,
    graph_of,
    packed,
    promotable,
    run_time,
    sizes,
    tensor,
    with_rank,
    zeros,
)
from ge_core.tracing.functions.ranges import positions
from ge_core.tracing.functions.views import stretched
from ge_core.tracing.nesting import is_traced, leaves, mapped, static

_arrays = partial(traces, gives=Gives.ARRAYS)


@_arrays(np.concatenate)
def _concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    axis, items = static(axis), list(arrays)
    dtype = np.concatenate([*map(example, items)], axis, dtype=dtype).dtype
    parts = [converted(item, tensor_dtype(dtype)) for item in items]
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    return emit(CONCAT, parts, axis=axis)


@_arrays(np.stack)
def _stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = [np.expand_dims(tensor(item), axis) for item in arrays]
    return np.concatenate(parts, axis, dtype=dtype)


@_arrays(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [np.atleast_1d(tensor(x)) for x in tup]
    return np.concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@_arrays(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Any:
    return np.concatenate([np.atleast_2d(tensor(x)) for x in tup], dtype=dtype)


@_arrays(np.dstack)
def _dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(tensor(x)) for x in tup], 2)


@_arrays(np.column_stack)
def _column_stack(tup: Any) -> Any:
    parts = [*map(tensor, tup)]
    return np.concatenate([np.atleast_2d(x).T if x.ndim < 2 else x for x in parts], 1)


@_arrays(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([tensor(arr), tensor(values)], axis)


def r_(key: Any) -> Any:
    return np.r_[key]


def c_(key: Any) -> Any:
    return np.c_[key]


def _joined_by_index(is_by_columns: bool, key: Any) -> Any:
    items = key if type(key) is tuple else (key,)
    if str in map(type, items):
        raise GraphError("np.r_ and np.c_ take no string on Values; use np.concatenate")
    parts = [np.r_[static(x)] if type(x) is slice else promotable(x) for x in items]
    dtype = np.result_type(*map(example, parts))
    parts = [np.atleast_1d(converted(x, dtype)) for x in parts]
    return np.column_stack(parts) if is_by_columns else np.concatenate(parts)


INDEX_TRICKS = {id(np.r_): r_, id(np.c_): c_}  # the functions that stand for indexing them
r_.__module__ = c_.__module__ = "numpy"
_arrays(r_)(partial(_joined_by_index, False))
_arrays(c_)(partial(_joined_by_index, True))


@_arrays(np.block, in_c_order=False)
def _block(arrays: Any) -> Any:
    def examples(item: Any) -> Any:
        return [*map(examples, item)] if type(item) is list else np.asarray(example(item))

    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if type(item) is list else 0

    def join(item: Any) -> Any:
        if type(item) is list:
            return np.concatenate([*map(join, item)], -depth(item))
        return with_rank(item, rank)

    rank = np.block(examples(arrays)).ndim
    return join(arrays)


def _along(a: Any, axis: Any) -> tuple[Any, int]:
    a = tensor(a)
    return (a.ravel(), 0) if axis is None else (a, normalize_axis_index(static(axis), a.ndim))


def _part(a: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return a[(*[slice(None)] * axis, slice(start, stop))]


@_arrays(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """np.roll, as two slices for a known shift, and as a gather for a run-time one."""
    a = tensor(a)
    if axis is None:
        return np.roll(a.ravel(), shift, 0).reshape(sizes(a))
    axes = normalize_axis_tuple(static(axis), a.ndim, allow_duplicate=True)
    shifts = (
        [shift]
        if type(shift) is Size
        else np.atleast_1d(shift if is_traced(shift) else static(shift))
    )
    for i in range(
        np.broadcast_shapes((1,) if type(shift) is Size else np.shape(shifts), (len(axes),))[0]
    ):
        along, by = axes[i % len(axes)], shifts[i % len(shifts)]
        length = sizes(a)[along]
        if not is_traced(by):
            cut = -(by if type(by) is Size else int(by)) % max(length, 1)
            a = np.concatenate([_part(a, along, cut, None), _part(a, along, None, cut)], along)
        else:
            a = np.take(
                a, positions(graph_of(a, by), length) - cast(by, np.int64), along, mode="wrap"
            )
    return a


@_arrays(np.repeat, in_c_order=True, of_sizes=True)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = _along(a, axis)
    shape = sizes(a)
    if type(repeats) in (int, Size) and repeats >= 0:
        before, after = shape[:axis], shape[axis + 1 :]
        copies = stretched(np.expand_dims(a, axis + 1), (*before, shape[axis], repeats, *after))
        return copies.reshape((*before, shape[axis] * repeats, *after))
    return np.take(a, np.repeat(np.arange(int(shape[axis])), static(repeats)), axis)


@_arrays(np.delete, in_c_order=False, of_sizes=True)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = _along(arr, axis)
    size, before = sizes(arr)[axis], (slice(None),) * axis
    if type(obj) in (int, Size) and -size <= obj < size:
        obj = slice(place := obj + size if obj < 0 else obj, place + 1)
    if type(obj) is slice and obj.step is None:
        head = arr[(*before, slice(0 if obj.start is None else obj.start))]
        kept = sizes(head)[axis] + sizes(arr[(*before, obj)])[axis]
        return np.concatenate([head, arr[(*before, slice(kept, None))]], axis)
    return np.take(arr, np.delete(np.arange(int(sizes(arr)[axis])), static(obj)), axis)


@_arrays(np.tile, of_sizes=True)
def _tile(A: Any, reps: Any) -> Any:
    counts = [*as_sizes(reps)]
    a = with_rank(A, len(counts))
    pairs = [*zip([1] * (a.ndim - len(counts)) + counts, sizes(a), strict=True)]
    spread = a.reshape([n for _, size in pairs for n in (1, size)])
    copies = stretched(spread, [n for pair in pairs for n in pair])
    return copies.reshape([count * size for count, size in pairs])


def _pad_widths(pad_width: Any, rank: int) -> list[list[int]]:
    """The elements before and after, for each axis."""
    if not holds_open_size(pad_width):
        np.pad(np.empty((0,) * rank), static(pad_width))
        return np.broadcast_to(static(pad_width), (rank, 2)).tolist()  # type: ignore[no-any-return]
    # NumPy would pin the widths, so it broadcasts their positions in `given` instead.
    given, numbers = as_sizes(leaves(pad_width)), itertools.count()
    if any(width < 0 for width in given):
        raise ValueError("index can't contain negative values")
    pairs = _pad_widths(mapped(lambda _: next(numbers), pad_width), rank)
    return [[given[number] for number in pair] for pair in pairs]


def _extended(array: Any, axis: int, before: int, after: int, mode: Any) -> Any:
    """Pads one axis with its own elements."""
    size = sizes(array)[axis]
    if not any_open([size, before, after]) or size < 2:
        return np.take(array, np.pad(np.arange(int(size)), (int(before), int(after)), mode), axis)
    index = positions(graph_of(array), before + size + after) - run_time(before)
    if mode in ("reflect", "symmetric"):
        period = 2 * size - 2 * (mode == "reflect")
        index = index % run_time(period)
        index = np.minimum(index, run_time(period - (mode == "symmetric")) - index)
    return np.take(array, index, axis, mode="wrap" if mode == "wrap" else "clip")


@_arrays(np.pad, of_sizes=True)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    graph = graph_of(array, constant_values, pad_width)
    array, widths = tensor(array), _pad_widths(pad_width, tensor(array).ndim)
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, pair in enumerate(widths):
            if any(pair):
                array = _extended(array, axis, pair[0], pair[1], mode)
        return array
    if mode != "constant":
        raise GraphError(f"np.pad's mode {mode!r} isn't supported; use np.concatenate")
    inside = [slice(n, n + size) for size, (n, _) in zip(sizes(array), widths, strict=True)]
    shape = [size + sum(pair) for size, pair in zip(array.shape, widths, strict=True)]
    padded = zeros(graph, shape, array.dtype)
    fills = np.broadcast_to(tensor(constant_values), (array.ndim, 2))
    for axis, kept in enumerate(inside):
        for side, bounds in enumerate([(None, kept.start), (kept.stop, None)]):
            _part(padded, axis, *bounds)[...] = packed(fills[axis, side], array.dtype)
    padded[tuple(inside)] = array
    return padded


@traces(np.diff, gives=Gives.AS_IS)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    n = static(n)
    np.diff(example(a), min(n, 1), static(axis))
    if n == 0:
        return a
    a, axis = _along(a, axis)
    ends = [end if end is None else tensor(end) for end in (prepend, append)]
    if prepend is not None or append is not None:
        shape = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [x for x in (ends[0], a, ends[1]) if x is not None]
        a = np.concatenate([x if x.ndim else stretched(x, shape) for x in parts], axis)
    difference = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = difference(_part(a, axis, 1, None), _part(a, axis, None, -1))
    return a
