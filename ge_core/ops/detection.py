"""The operators of object detection, which work on boxes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import REQUIRED, Attrs, Inputs, Operator
from ge_core.graph.types import FLOAT32, INT64, Shape, format_shape
from ge_core.kernels.ufuncs import _detection
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.gufunc import gufunc_operator
from ge_core.ops.indexing import POSITIONS
from ge_core.ops.memory import CONTIGUOUS
from ge_core.ops.selection import FROM_START

# Of one bin along one axis, where the model sets their number.
_MOST_SAMPLES = 1 << 10
# Bad data is a KernelError, since these don't stand for functions of NumPy's.
_ALIGN, _POOL, _SUPPRESS = (
    replace(gufunc_operator(ufunc), follows_numpy=False, made_by=None)
    for ufunc in (_detection.roi_align, _detection.roi_pool, _detection.suppress_overlaps)
)


def _check_boxes(x: Edge, rois: Edge, width: int) -> None:
    if len(sizes(x)) != 4 or 0 in x.sizes[2:]:
        raise GraphError(f"X must be images with some pixels, not {format_shape(x.sizes)}")
    if sizes(rois)[1:] != (width,):
        raise GraphError(f"rois must be rows of {width}, not {format_shape(rois.sizes)}")


def _pooled(
    b: Builder, op: Operator, x: Edge, images: Edge, boxes: Edge, settings: Any, shape: Any
) -> Any:
    if len(shape) != 2 or min(shape) < 1:
        raise GraphError(f"the result's height and width must be positive, not {shape}")
    images = b.emit(FROM_START, b.cast(images, INT64), b.constant(x.sizes[0], INT64))
    # With channels innermost, a sample reads four runs of memory and not four items of each plane.
    pixels = b.emit(CONTIGUOUS, b.Transpose(b.widened(x), perm=[0, 2, 3, 1]))
    operands = b.Transpose(pixels, perm=[0, 3, 1, 2]), images, boxes, b.constant(settings, INT64)
    y = b.emit(op, *operands, rows=shape[0], columns=shape[1])
    return b.cast(y, x.dtype)


def _scaled(b: Builder, boxes: Edge, x: Edge, scale: float) -> Any:
    return b.Mul(b.cast(boxes, np.promote_types(x.dtype, FLOAT32)), scale)


def _roi_align(b: Builder, x: Edge, rois: Edge, images: Edge, **attrs: Any) -> Any:
    _check_boxes(x, rois, 4)
    if sizes(images) != rois.sizes[:1]:
        raise GraphError("batch_indices must have an item for each box")
    if not 0 <= (ratio := attrs["sampling_ratio"]) <= _MOST_SAMPLES:
        raise GraphError(f"sampling_ratio must be from 0 to {_MOST_SAMPLES}, not {ratio}")
    is_centred = attrs["coordinate_transformation_mode"] == "half_pixel"
    corners = b.Sub(_scaled(b, rois, x, attrs["spatial_scale"]), 0.5 * is_centred)
    start, end = b.Split(corners, axis=1, num_outputs=2)
    extent = b.Sub(end, start)
    boxes = b.Concat(start, extent if is_centred else b.Max(extent, 1), axis=1)
    settings = [ratio, int(attrs["mode"] == "max")]
    shape = attrs["output_height"], attrs["output_width"]
    return _pooled(b, _ALIGN, x, images, boxes, settings, shape)


def _upgrade_roi_align(opset: int, attrs: dict[str, Any]) -> None:
    if opset < 16:
        attrs.setdefault("coordinate_transformation_mode", "output_half_pixel")


def _roi_pool(b: Builder, x: Edge, rois: Edge, pooled_shape: Any, spatial_scale: float) -> Any:
    _check_boxes(x, rois, 5)
    boxes = _scaled(b, b.Slice(rois, [1], [5], [1]), x, spatial_scale)
    return _pooled(b, _POOL, x, b.Gather(rois, 0, axis=1), boxes, [0], pooled_shape)


def _pooled_outline(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    return [(None, *inputs[0].dims[1:2], None, None)]


def _suppress(b: Builder, boxes: Edge, scores: Edge, *limits: Any, center_point_box: bool) -> Any:
    if len(sizes(scores)) != 3 or sizes(boxes) != (scores.sizes[0], scores.sizes[2], 4):
        shapes = " and ".join(format_shape(edge.sizes) for edge in (boxes, scores))
        raise GraphError(f"it takes [batch, box, 4] and [batch, class, box], not {shapes}")
    first, second = b.Split(b.cast(boxes, FLOAT32), axis=2, num_outputs=2)
    if center_point_box:
        low, high = (move(first, b.Mul(second, 0.5)) for move in (b.Sub, b.Add))
    else:
        low, high = b.Min(first, second), b.Max(first, second)
    defaults: tuple[Any, ...] = np.int64(0), np.float32(0), np.float32(math.nan)
    settings = (
        b.constant(default) if edge is None else b.cast(b.reshape(edge), default.dtype)
        for edge, default in zip(limits, defaults, strict=True)
    )
    corners = b.Unsqueeze(b.Concat(low, high, axis=2), [1])
    chosen = b.emit(_SUPPRESS, corners, b.cast(scores, FLOAT32), *settings)
    chosen = b.reshape(chosen, math.prod(scores.sizes))
    places = b.emit(POSITIONS, b.GreaterOrEqual(chosen, 0))
    classes, count = (max(size, 1) for size in scores.sizes[1:])
    rows = b.Div(places, count)
    columns = b.Div(rows, classes), b.Mod(rows, classes), b.Gather(chosen, places)
    return b.Concat(*(b.Unsqueeze(column, [1]) for column in columns), axis=1)


_SCALE = {"spatial_scale": (rules.real, 1.0)}
OPERATORS = [
    composite(
        "RoiAlign",
        "X rois batch_indices",
        _roi_align,
        attributes={
            **_SCALE,
            "mode": (rules.one_of("avg", "max"), "avg"),
            "output_height": (rules.integer, 1),
            "output_width": (rules.integer, 1),
            "sampling_ratio": (rules.integer, 0),
            "coordinate_transformation_mode": (
                rules.one_of("half_pixel", "output_half_pixel"),
                "half_pixel",
            ),
        },
        outline=_pooled_outline,
        upgrade=_upgrade_roi_align,
        since=10,
    ),
    composite(
        "MaxRoiPool",
        "X rois",
        _roi_pool,
        attributes={**_SCALE, "pooled_shape": (rules.integers, REQUIRED)},
        outline=_pooled_outline,
    ),
    composite(
        "NonMaxSuppression",
        "boxes scores max_output_boxes_per_class? iou_threshold? score_threshold?",
        _suppress,
        lambda inputs, attrs: [INT64],
        {"center_point_box": (rules.flag, False)},
        outline=lambda inputs, attrs: [(None, 3)],
        since=10,
    ),
]
