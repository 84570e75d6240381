"""GridSample and DeformConv, which read an image between its pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, INT64, format_shape
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes

# The pixels that one sample reads. Each is a gather of its own.
_MOST_TAPS = 256
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_CUBIC = -0.75  # Keys's parameter, as in PyTorch


def _taps(b: Builder, position: Edge, mode: str) -> list[tuple[Any, Any]]:
    """The pixels near a position along one axis, and their weights."""
    if mode == "nearest":
        return [(b.Round(position), None)]
    low = b.Floor(position)
    after = b.Sub(position, low)
    before = b.Sub(1, after)
    if mode == "linear":
        return [(low, before), (b.Add(low, 1), after)]

    def near(x: Edge) -> Any:
        return b.Add(b.Mul(b.Sub(b.Mul(x, _CUBIC + 2), _CUBIC + 3), b.Mul(x, x)), 1)

    def far(x: Edge, rest: Edge) -> Any:
        return b.Mul(b.Mul(x, _CUBIC), b.Mul(rest, rest))

    weights = far(after, before), near(after), near(before), far(before, after)
    return [(b.Add(low, offset), weight) for offset, weight in enumerate(weights, -1)]


def _reflected(b: Builder, position: Edge, length: Edge, align_corners: bool) -> Any:
    low, span = (0.0, b.Sub(length, 1)) if align_corners else (-0.5, length)
    period = b.Max(b.Mul(span, 2), 1)
    phase = b.Mod(b.Abs(b.Sub(position, low)), period, fmod=True)
    return b.Add(b.Min(phase, b.Sub(period, phase)), low)


def _sampled(
    b: Builder, x: Edge, positions: Sequence[Edge], mode: str, padding: str, align_corners: bool
) -> Any:
    """From [batch, channel, axes...], at positions in pixels of shape [batch, sample] for each
    axis, to [batch, sample, channel]."""
    batch, channels, *lengths = x.sizes
    if 0 in lengths or _TAPS[mode] ** len(lengths) > _MOST_TAPS:
        raise GraphError(f"it can't sample an input of shape {format_shape(x.sizes)}")
    by_axis = []
    # A border of zeros takes every tap that falls outside.
    margin = int(padding == "zeros")
    padded = [length + 2 * margin for length in lengths]
    for axis, position in enumerate(positions):
        length, taps = b.constant(lengths[axis], position.dtype), []
        if padding == "reflection" and mode != "cubic":
            position = _reflected(b, position, length, align_corners)
        if padding != "zeros" and mode != "cubic":
            position = b.Clip(position, 0, b.Sub(length, 1))
        for pixel, weight in _taps(b, position, mode):
            if padding == "reflection" and mode == "cubic":
                pixel = _reflected(b, pixel, length, align_corners)
            # Clipping again as integers keeps NaN within bounds too.
            pixel = b.cast(b.Clip(b.Add(pixel, margin), 0, b.Add(length, 1)), INT64)
            taps.append(
                (b.Mul(b.Clip(pixel, 0, padded[axis] - 1), math.prod(padded[axis + 1 :])), weight)
            )
        by_axis.append(taps)
    pixels = b.Transpose(x, perm=[0, *range(2, len(x.sizes)), 1])
    pixels = b.Pad(pixels, [0, *[margin] * len(lengths), 0] * 2)
    pixels = b.reshape(pixels, batch * math.prod(padded), channels)
    starts, terms = b.reshape(b.Mul(b.count(batch), math.prod(padded)), batch, 1), []
    for corner in itertools.product(*by_axis):
        offsets, weights = zip(*corner, strict=True)
        term = b.Gather(pixels, b.Sum(starts, *offsets))
        if mode != "nearest":
            term = b.Mul(term, b.Unsqueeze(b.cast(reduce(b.Mul, weights), x.dtype), [2]))
        terms.append(term)
    return reduce(b.Add, terms)


def _grid_sample(b: Builder, x: Edge, grid: Edge, **attrs: Any) -> Any:
    rank, align_corners = len(sizes(x)), attrs["align_corners"]
    if rank < 3 or len(sizes(grid)) != rank or grid.sizes[:: rank - 1] != (x.sizes[0], rank - 2):
        raise GraphError(
            f"a grid of {format_shape(grid.sizes)} doesn't fit {format_shape(x.sizes)}"
        )
    rules.check_kind(grid.dtype, rules.FLOAT)
    batch, *shape, _ = grid.sizes
    points, positions = b.reshape(b.widened(grid), batch, math.prod(shape), rank - 2), []
    for axis, size in enumerate(x.sizes[2:]):  # the grid names the axes from last to first
        shifted = b.Add(b.Gather(points, rank - 3 - axis, axis=2), 1)
        scaled = b.Mul(shifted, b.constant(size - align_corners, points.dtype))
        positions.append(b.Mul(scaled if align_corners else b.Sub(scaled, 1), 0.5))
    mode = attrs["mode"].removeprefix("bi")
    wide = x if mode == "nearest" else b.widened(x, FLOAT32)
    y = _sampled(b, wide, positions, mode, attrs["padding_mode"], align_corners)
    return b.cast(b.reshape(b.Transpose(y, perm=[0, 2, 1]), *x.sizes[:2], *shape), x.dtype)


def _deform_conv(
    b: Builder, x: Edge, w: Edge, offset: Edge, bias: Edge | None, mask: Edge | None, **attrs: Any
) -> Any:
    if (rank := len(sizes(x)) - 2) < 1 or not len(sizes(w)) == len(sizes(offset)) == rank + 2:
        raise GraphError("X, W and offset must have one rank, of at least 3")
    (batch, channels, *lengths), (filters, depth, *kernel) = x.sizes, w.sizes
    groups, parts, taps = attrs["group"], attrs["offset_group"], math.prod(kernel)
    if min(groups, parts) < 1 or depth * groups != channels or filters % groups or channels % parts:
        raise GraphError(f"{channels} channels and {filters} filters don't fit its groups")
    strides, dilations = (attrs[key] or (1,) * rank for key in ("strides", "dilations"))
    pads = attrs["pads"] or (0,) * (2 * rank)
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or min(strides) < 1:
        raise GraphError(f"its strides, dilations and pads don't fit {rank} axes")
    shape = [
        (lengths[i] + pads[i] + pads[rank + i] - dilations[i] * (kernel[i] - 1) - 1) // strides[i]
        + 1
        for i in range(rank)
    ]
    if offset.sizes != (wanted := (batch, parts * taps * rank, *shape)):
        raise GraphError(f"offset must have the shape {format_shape(wanted)}")
    moves, count = (
        b.reshape(b.widened(offset), batch * parts, *kernel, rank, *shape),
        math.prod(shape),
    )
    positions = []
    for i in range(rank):
        within = b.along(b.Mul(b.count(kernel[i]), dilations[i]), i, 2 * rank)
        starts = b.along(b.Sub(b.Mul(b.count(shape[i]), strides[i]), pads[i]), i, rank)
        regular = b.cast(b.Add(within, starts), moves.dtype)
        position = b.Add(b.Gather(moves, i, axis=rank + 1), regular)
        positions.append(b.reshape(position, batch * parts, taps * count))
    images = b.reshape(b.widened(x), batch * parts, channels // parts, *lengths)
    samples = _sampled(b, images, positions, "linear", "zeros", align_corners=False)
    if mask is not None:
        samples = b.Mul(samples, b.reshape(b.widened(mask), batch * parts, taps * count, 1))
    columns = b.reshape(b.Transpose(samples, perm=[0, 2, 1]), batch, groups, depth * taps, count)
    y = b.MatMul(b.reshape(b.widened(w), groups, filters // groups, depth * taps), columns)
    y = b.reshape(y, batch, filters, *shape)
    return b.cast(y if bias is None else b.Add(y, b.along(b.widened(bias), 1, rank + 2)), x.dtype)


OPERATORS = [
    composite(
        "GridSample",
        "X grid",
        _grid_sample,
        rules.like_first("biuf"),
        {
            "mode": (rules.one_of(*_TAPS, "bilinear", "bicubic"), "linear"),
            "padding_mode": (rules.one_of("zeros", "border", "reflection"), "zeros"),
            "align_corners": (rules.flag, False),
        },
        outline=rules.keeping_axes(2),
        since=16,
    ),
    composite(
        "DeformConv",
        "X W offset B? mask?",
        _deform_conv,
        rules.all_alike(rules.FLOAT),
        {
            **dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], (rules.integers, ())),
            **dict.fromkeys(["group", "offset_group"], (rules.integer, 1)),
        },
        outline=rules.keeping_axes(1),
        since=19,
    ),
]
