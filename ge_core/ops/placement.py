"""Operators that put elements at positions which they work out: diagonals, blocks and caches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import REQUIRED, Attrs, Inputs
from ge_core.graph.types import INT64, DType, format_shape
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.selection import FROM_START


def _zeros(b: Builder, dtype: DType, *shape: int) -> Any:
    return b.ConstantOfShape(b.constant(shape, INT64), value=np.zeros((), dtype))


def _below(b: Builder, positions: Edge, length: int) -> Any:
    """The positions, checked. A negative one doesn't count from the end, but is an error."""
    moved = b.Where(b.Less(positions, 0), b.Sub(positions, length), positions)
    return b.emit(FROM_START, moved, b.constant(length, INT64))


def _eye_dtypes(inputs: Inputs, attrs: Attrs) -> list[DType]:
    return [inputs[0].dtype if attrs["dtype"] is None else attrs["dtype"]]


def _eye(b: Builder, x: Edge, **attrs: Any) -> Any:
    if len(sizes(x)) != 2:
        raise GraphError(f"it takes a matrix, not {format_shape(x.sizes)}")
    rows, columns = map(b.count, x.sizes)
    is_one = b.Equal(b.Sub(columns, b.reshape(rows, x.sizes[0], 1)), attrs["k"])
    return b.cast(is_one, _eye_dtypes([x], attrs)[0])


def _reverse(b: Builder, x: Edge, lengths: Edge, batch_axis: int, time_axis: int) -> Any:
    if {batch_axis, time_axis} != {0, 1} or len(sizes(x)) < 2:
        raise GraphError("batch_axis and time_axis must be its input's first two axes")
    batch, steps = x.sizes[batch_axis], x.sizes[time_axis]
    if sizes(lengths) != (batch,):
        raise GraphError(f"sequence_lens must have {batch} items")
    ends = b.Unsqueeze(_below(b, b.cast(lengths, INT64), steps + 1), [time_axis])
    times = b.Unsqueeze(b.count(steps), [batch_axis])
    times = b.Where(b.Less(times, ends), b.Sub(b.Sub(ends, 1), times), times)
    items = b.Unsqueeze(b.count(batch), [time_axis])
    outer, inner = (items, times) if time_axis else (times, items)
    rows = b.reshape(x, batch * steps, *x.sizes[2:])
    return b.Gather(rows, b.Add(b.Mul(outer, x.sizes[1]), inner))


def _scatter_tensor(
    b: Builder, cache: Edge, update: Edge, starts: Edge | None, axis: int, mode: str
) -> Any:
    shape, own = sizes(cache), sizes(update)
    axis = rules.normalise_axis(axis, len(shape))
    if not axis or len(own) != len(shape) or own != (*shape[:axis], own[axis], *shape[axis + 1 :]):
        raise GraphError("update must differ from the cache only along axis, which isn't the first")
    if own[axis] > (length := shape[axis]):
        raise GraphError(f"an update of {own[axis]} is longer than the cache's {length}")
    times, batch, middle = b.count(own[axis]), shape[0], math.prod(shape[1:axis])
    if starts is not None:
        times = b.Add(times, b.reshape(b.cast(starts, INT64), batch, 1, 1))
    times = b.Mod(times, length) if mode == "circular" else _below(b, times, length)
    lines = b.reshape(b.Mul(b.count(batch * middle), length), batch, middle, 1)
    rows = b.reshape(cache, batch * middle * length, *shape[axis + 1 :])
    new = b.reshape(update, batch, middle, *own[axis:])
    return b.reshape(b.ScatterND(rows, b.Unsqueeze(b.Add(lines, times), [3]), new), *shape)


def _window_attributes(attrs: Attrs, rank: int) -> list[Sequence[int]]:
    """The strides, the dilations, and the padding before and after."""
    strides, dilations = (attrs.get(key) or (1,) * rank for key in ("strides", "dilations"))
    pads = attrs["pads"] or (0,) * (2 * rank)
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or rank < 1:
        raise GraphError(f"its strides, dilations and pads don't fit {rank} axes")
    if min(*strides, *dilations) < 1 or min(pads) < 0:
        raise GraphError("strides and dilations must be positive, and pads not negative")
    return [strides, dilations, pads[:rank], pads[rank:]]


def _unpool(b: Builder, x: Edge, indices: Edge, output_shape: Edge | None, **attrs: Any) -> Any:
    kernel = attrs["kernel_shape"]
    if len(sizes(x)) != len(kernel) + 2 or sizes(indices) != x.sizes:
        raise GraphError("X and I must have one shape, with two axes more than the kernel")
    strides, _, before, after = _window_attributes(attrs, len(kernel))
    axes = zip(x.sizes[2:], strides, kernel, before, after, strict=True)
    shape = [*x.sizes[:2], *((n - 1) * stride + k - p - q for n, stride, k, p, q in axes)]
    shape = shape if output_shape is None else output_shape.integers()
    if len(shape) != len(x.sizes) or any(size < 0 for size in shape):
        raise GraphError(f"its result can't have the shape {format_shape(tuple(shape))}")
    count, total = math.prod(x.sizes), math.prod(shape)
    positions = _below(b, b.reshape(b.cast(indices, INT64), count), total)
    y = b.ScatterElements(_zeros(b, x.dtype, total), positions, b.reshape(x, count))
    return b.reshape(y, *shape)


def _columns_to_image(
    b: Builder, x: Edge, image_shape: Edge, block_shape: Edge, **attrs: Any
) -> Any:
    image, block = image_shape.integers(), block_shape.integers()
    strides, dilations, before, after = _window_attributes(attrs, rank := len(image))
    if len(block) != rank or any(size < 1 for size in (*image, *block)) or len(sizes(x)) != 3:
        raise GraphError("it takes a tensor of rank 3, and two shapes of positive sizes")
    padded = [*map(sum, zip(image, before, after, strict=True))]
    counts = [
        (padded[i] - dilations[i] * (block[i] - 1) - 1) // strides[i] + 1 for i in range(rank)
    ]
    (batch, depth, blocks), taps = x.sizes, math.prod(block)
    if depth % taps or blocks != math.prod(counts) or any(count < 1 for count in counts):
        raise GraphError(f"{format_shape(x.sizes)} is not the columns of blocks of {block}")
    positions = b.constant(0)
    for i in range(rank):
        within = b.along(b.Mul(b.count(block[i]), dilations[i]), i, 2 * rank)
        starts = b.along(b.Mul(b.count(counts[i]), strides[i]), i, rank)
        positions = b.Add(b.Mul(positions, padded[i]), b.Add(within, starts))
    # With the planes innermost, each position takes a whole row.
    planes = batch * (depth // taps)
    rows = b.Transpose(b.reshape(x, planes, taps * blocks))
    y = _zeros(b, x.dtype, math.prod(padded), planes)
    y = b.ScatterND(y, b.reshape(positions, taps * blocks, 1), rows, reduction="add")
    y = b.reshape(b.Transpose(y), batch, depth // taps, *padded)
    return b.Pad(y, [-width for width in (0, 0, *before, 0, 0, *after)])


_WINDOW = dict.fromkeys(["pads", "strides"], (rules.integers, ()))
OPERATORS = [
    composite(
        "EyeLike",
        "input",
        _eye,
        _eye_dtypes,
        {"dtype": (rules.element_type, None), "k": (rules.integer, 0)},
        outline=rules.same_shape,
        since=9,
    ),
    composite(
        "ReverseSequence",
        "input sequence_lens",
        _reverse,
        rules.like_first(),
        {"batch_axis": (rules.integer, 1), "time_axis": (rules.integer, 0)},
        outline=rules.same_shape,
        since=10,
    ),
    composite(
        "TensorScatter",
        "past_cache update write_indices?",
        _scatter_tensor,
        rules.like_first(),
        {"axis": (rules.integer, -2), "mode": (rules.one_of("linear", "circular"), "linear")},
        outline=rules.same_shape,
        since=24,
    ),
    composite(
        "MaxUnpool",
        "X I output_shape?",
        _unpool,
        attributes={**_WINDOW, "kernel_shape": (rules.integers, REQUIRED)},
        outline=rules.keeping_axes(0),
        since=9,
    ),
    composite(
        "Col2Im",
        "input image_shape block_shape",
        _columns_to_image,
        rules.like_first(),
        {**_WINDOW, "dilations": (rules.integers, ())},
        outline=lambda inputs, attrs: [(None, None, *rules.unknown_sizes(inputs[1]))],
        since=18,
    ),
]
