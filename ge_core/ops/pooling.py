"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import REQUIRED, Attrs, DTypeRule, Inputs, Operation, Operator
from ge_core.graph.sizes import any_open, greatest, is_surely, least
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, DType, Shape, Sizes
from ge_core.graph.view import View
from ge_core.ops import rules
from ge_core.ops.batching import along_axis, on_fold
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.conv import SLIDING, Window, misfit, padded_window, per_axis, spatial_axes
from ge_core.ops.layout import view_operator

_NOWHERE = (1 << 63) - 1  # the index of padding
_FEWEST_CHANNELS = 4  # fewer would leave most lanes of the pooling kernels empty


def _slid_shape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    shape, axis, window = inputs[0].dims, attrs["axis"], attrs["window"]
    return [(*shape[:axis], window.positions, *shape[axis + 1 :], window.taps)]


def _slid_views(node: Operation, source: View) -> list[View]:
    axis, window, strides = node.attrs["axis"], node.attrs["window"], [*source.strides]
    # An axis with one element is never stepped along, and its step might not fit in 64 bits.
    strides.append(strides[axis] * (window.dilation if window.taps > 1 else 1))
    strides[axis] *= window.stride if window.positions > 1 else 1
    shift = node.attrs["start"] * source.strides[axis]
    return [source.restrided(node.outputs[0].sizes, strides, shift)]


# Along attrs["axis"], the positions of attrs["window"], and in a new last axis its taps. The input
# is already padded, and the first window starts at attrs["start"].
SLIDE = view_operator("slide", ("a",), _slid_shape, _slid_views, batch=along_axis)


def _pooled_shape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    return [(*inputs[0].dims[:2], *(window.positions for window in attrs["windows"]))]


# Over attrs["windows"], one for each of one or two axes. Their kernels have a channel in each lane.
MAX_POOL, SUM_POOL = (
    Operator(name, ("X",), rules.like_first(), _pooled_shape, ("vector",), batch=on_fold)
    for name in ("max_pool", "sum_pool")
)


def _suits_kernel(x: Edge, windows: dict[int, Window]) -> bool:
    is_small = math.prod(window.taps for window in windows.values()) <= tuning.MOST_POOLED_TAPS
    is_image = x.dtype in (FLOAT32, FLOAT64) and len(windows) <= 2 and 0 not in windows
    return is_small and is_image and type(x.sizes[1]) is int and x.sizes[1] >= _FEWEST_CHANNELS


def _window(attrs: Attrs, rank: int, axis: int, size: int, taps: int) -> Window:
    """Unlike in a convolution, the last window may pass the padding, or there may be none."""
    window = padded_window(attrs, rank, axis, size, taps)
    positions = window.positions
    # onnxruntime divides towards zero, so it rounds up for a window that is larger than the input.
    has_ceil_mode = attrs["ceil_mode"] and attrs["auto_pad"] == "NOTSET"
    if positions < 1 or has_ceil_mode:
        # Rounding up adds a window, unless that would start beyond the input.
        rounded_up = positions - window.overhang // window.stride
        starting_inside = -(-(window.before + size) // window.stride)
        positions = greatest(positions, least(rounded_up, starting_inside))
    if positions < 0:
        raise misfit(window, axis)
    return window._replace(positions=positions)


def _windows(x: Edge, attrs: Attrs) -> dict[int, Window]:
    axes, shape = spatial_axes(x), sizes(x)
    taps = per_axis(attrs, "kernel_shape", len(axes), 1)
    return {i: _window(attrs, len(axes), i - 2, shape[i], taps[i - 2]) for i in axes}


def _most_padding(window: Window) -> tuple[int, int]:
    """Enough for any size. What a size needs follows its remainder by the stride, and padding by
    just that would take a plan for each remainder."""
    reach = (window.taps - 1) * window.dilation
    if any_open([window.before, window.after]):
        return reach, reach
    fitting = (window.before + window.size + window.after - reach - 1) // window.stride + 1
    is_rounded_up = not is_surely(window.positions, fitting)
    return window.before, window.after + is_rounded_up * (window.stride - 1)


def _slid(b: Builder, x: Edge, axis: int, window: Window, padding: float) -> Any:
    before, after = window.before, greatest(window.overhang + window.after, 0)
    # The order in which just SHORT_ROW taps are summed depends on the layout, so that is kept.
    if any_open([before, after]) and (padding or window.taps != tuning.SHORT_ROW):
        before, after = _most_padding(window)
    if before or after:
        x = b.Pad(x, [before, after], padding, [axis])
    return b.emit(SLIDE, x, axis=axis, window=window, start=before - window.before)


def _summed(b: Builder, x: Edge, windows: dict[int, Window]) -> Any:
    """One axis at a time if the windows are large, which then takes fewer steps."""
    if _suits_kernel(x, windows):
        return b.emit(SUM_POOL, x, windows=(*windows.values(),))
    for axis, window in windows.items():
        x = b.ReduceSum(_slid(b, x, axis, window, 0), [-1], keepdims=False)
    return x


def _positions(b: Builder, shape: Sizes, by_column: bool) -> Any:
    count = b.count(math.prod(shape))
    if not by_column:
        return b.reshape(count, *shape)
    order = [0, 1, *range(len(shape) - 1, 1, -1)]
    return b.Transpose(b.reshape(count, *map(shape.__getitem__, order)), perm=order)


def _max_pool(b: Builder, x: Edge, **attrs: Any) -> Any:
    lowest = -math.inf if x.dtype.kind == "f" else int(np.iinfo(x.dtype).min)
    indices = _positions(b, sizes(x), attrs["storage_order"]) if attrs["num_outputs"] > 1 else None
    if indices is None and _suits_kernel(x, windows := _windows(x, attrs)):
        return b.emit(MAX_POOL, x, windows=(*windows.values(),))
    # From the last axis, so that among equals the first in row order wins.
    for axis, window in reversed(_windows(x, attrs).items()):
        taps = _slid(b, x, axis, window, lowest)
        x = b.ReduceMax(taps, [-1], keepdims=False)
        if indices is not None:
            places = _slid(b, indices, axis, window, _NOWHERE)
            is_best = b.Equal(taps, b.Unsqueeze(x, [-1]))
            indices = b.ReduceMin(b.Where(is_best, places, _NOWHERE), [-1], keepdims=False)
    return x if indices is None else [x, indices]


def _max_pool_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    return [rules.check_kind(inputs[0].dtype, rules.REAL), INT64][: max(attrs["num_outputs"], 1)]


def _average_pool(b: Builder, x: Edge, **attrs: Any) -> Any:
    windows, wide, counts = _windows(x, attrs), b.widened(x), []
    for axis, window in windows.items():
        if attrs["count_include_pad"]:
            # Taps that ceil_mode adds beyond the padding don't count, as in onnxruntime.
            padded = window.before + window.size + window.after
            window = window._replace(size=padded, before=0, after=0)
        ones = b.ConstantOfShape([window.size], value=np.ones((), wide.dtype))
        counts.append(b.along(_summed(b, ones, {0: window}), axis, len(x.dims)))
    return b.cast(b.Div(_summed(b, wide, windows), reduce(b.Mul, counts)), x.dtype)


def _lp(b: Builder, x: Edge, p: int, total: Callable[[Edge], Any]) -> Any:
    if p < 1:
        raise GraphError(f"p must be positive, not {p}")
    return b.cast(b.Pow(total(b.Pow(b.Abs(b.widened(x)), p)), 1 / p), x.dtype)


def _lp_pool(b: Builder, x: Edge, **attrs: Any) -> Any:
    return _lp(b, x, attrs["p"], lambda y: _summed(b, y, _windows(x, attrs)))


def _pool(name: str, define: Callable[..., Any], dtypes: DTypeRule | None, **own: Any) -> Operator:
    common = {"ceil_mode": (rules.flag, False), "kernel_shape": (rules.integers, REQUIRED)}
    return composite(
        name, "X", define, dtypes, {**SLIDING, **common, **own}, outline=rules.keeping_axes(2)
    )


_P = {"p": (rules.integer, 2)}

OPERATORS = [
    _pool(
        "MaxPool",
        _max_pool,
        _max_pool_dtypes,
        storage_order=(rules.flag, False),
        num_outputs=(rules.integer, 1),
    ),
    _pool("AveragePool", _average_pool, None, count_include_pad=(rules.flag, False)),
    _pool("LpPool", _lp_pool, None, **_P),
    composite("GlobalAveragePool", "X", lambda b, x: b.ReduceMean(x, spatial_axes(x))),
    composite("GlobalMaxPool", "X", lambda b, x: b.ReduceMax(x, spatial_axes(x))),
    composite(
        "GlobalLpPool",
        "X",
        lambda b, x, p: _lp(b, x, p, lambda y: b.ReduceSum(y, spatial_axes(x))),
        attributes=_P,
    ),
]
