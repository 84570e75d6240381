"""GridSample and DeformConv, which read an image between its pixels."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import FLOAT32, INT64, format_shape
from ge_core.kernels.ufuncs import _sampling
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.gufunc import gufunc_operator

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}  # along each axis
_SAMPLE = replace(gufunc_operator(_sampling.sample), follows_numpy=False, made_by=None)


def _sampled(
    b: Builder, x: Edge, positions: Edge, mode: str, padding: str, align_corners: bool
) -> Any:
    """From [batch, channel, axes...], at positions in pixels of shape [batch, sample, axis], to
    [batch, channel, sample]."""
    batch, channels, *lengths = x.sizes
    if 0 in lengths or _TAPS[mode] ** len(lengths) > _sampling.MOST_TAPS:
        raise GraphError(f"it can't sample an input of shape {format_shape(x.sizes)}")
    wide = np.result_type(x.dtype, positions.dtype, FLOAT32)
    images = b.reshape(b.cast(x, wide), batch, channels, math.prod(lengths))
    settings = [_TAPS[mode], _sampling.PADDINGS.index(padding), int(align_corners)]
    operands = b.constant(lengths, INT64), b.cast(positions, wide), b.constant(settings, INT64)
    return b.emit(_SAMPLE, images, *operands)


def _grid_sample(b: Builder, x: Edge, grid: Edge, **attrs: Any) -> Any:
    rank, align_corners = len(sizes(x)), attrs["align_corners"]
    if rank < 3 or len(sizes(grid)) != rank or grid.sizes[:: rank - 1] != (x.sizes[0], rank - 2):
        raise GraphError(
            f"a grid of {format_shape(grid.sizes)} doesn't fit {format_shape(x.sizes)}"
        )
    rules.check_kind(grid.dtype, rules.FLOAT)
    batch, *shape, _ = grid.sizes
    points = b.reshape(b.widened(grid), batch, math.prod(shape), rank - 2)
    spans = b.constant([size - align_corners for size in reversed(x.sizes[2:])], points.dtype)
    scaled = b.Mul(b.Add(points, 1), spans)
    # The grid names the axes from last to first.
    positions = b.flipped(b.Mul(scaled if align_corners else b.Sub(scaled, 1), 0.5), 2)
    mode = attrs["mode"].removeprefix("bi")
    y = _sampled(b, x, positions, mode, attrs["padding_mode"], align_corners)
    return b.cast(b.reshape(y, *x.sizes[:2], *shape), x.dtype)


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
        positions.append(b.reshape(position, batch * parts, 1, taps * count))
    images = b.reshape(b.widened(x), batch * parts, channels // parts, *lengths)
    points = b.Transpose(b.Concat(*positions, axis=1), perm=[0, 2, 1])
    samples = _sampled(b, images, points, "linear", "zeros", align_corners=False)
    if mask is not None:
        samples = b.Mul(samples, b.reshape(b.widened(mask), batch * parts, 1, taps * count))
    columns = b.reshape(samples, batch, groups, depth * taps, count)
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
            "padding_mode": (rules.one_of(*_sampling.PADDINGS), "zeros"),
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
