"""Resize, one axis at a time: a gather of each output's taps, and their weighted sum."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import Attrs, Inputs
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, Array, DType, Shape
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes

# The taps of one axis are tabulated when planning.
MAX_TAPS = 1 << 21
# A float32 position this near to the middle of two pixels is a tie, as in onnxruntime.
_TIE_TOLERANCE = 1e-6
_CROP = "tf_crop_and_resize"


class _Axis(NamedTuple):
    size: int
    new_size: int
    scale: float | Fraction  # a float32 of the model's, or the exact ratio of two sizes
    start: float  # of the region of interest, as fractions
    end: float


def _sources(axis: _Axis, mode: str, dtype: DType) -> Any:
    """Where in the input each output lies."""
    at, (size, count, scale, start, end) = np.arange(axis.new_size, dtype=dtype), axis

    def unscaled(positions: Array) -> Any:
        """With one division, which is exact wherever the result is a whole or half pixel."""
        if isinstance(scale, Fraction):
            return positions * scale.denominator / scale.numerator
        return positions / scale

    if mode == "asymmetric":
        return unscaled(at)
    if mode == "align_corners":
        return at * (size - 1) / (count - 1) if count > 1 else at * 0
    if mode == _CROP:
        if count == 1:
            return at * 0 + (start + end) * (size - 1) / 2
        return at * (end - start) * (size - 1) / (count - 1) + start * (size - 1)
    if mode == "pytorch_half_pixel" and count == 1:
        return at * 0
    if mode == "half_pixel_symmetric":
        return unscaled(at - (count - 1) / 2) + (size - 1) / 2
    centres = unscaled(at + 0.5)
    return centres if mode == "tf_half_pixel_for_nn" else centres - 0.5


def _nearest_sources(axis: _Axis, mode: str) -> Any:
    """Exact if they follow from sizes alone, since the least error may pick another pixel."""
    if mode == "align_corners" or (isinstance(axis.scale, Fraction) and mode != _CROP):
        return _sources(axis, mode, FLOAT64)
    # Scales and regions are float32, and only in float32 does 1 / 0.2 round down to 5.
    sources = _sources(axis, mode, FLOAT32).astype(FLOAT64)
    middles = np.floor(sources) + 0.5
    return np.where(abs(sources - middles) <= _TIE_TOLERANCE, middles, sources)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(axis: _Axis, sources: Array, attrs: Attrs) -> tuple[Array, Array]:
    """For each output, the positions that it reads, which may lie outside, and their weights."""
    shrink = min(float(axis.scale), 1) if attrs["antialias"] else 1
    radius = math.ceil((1 if attrs["mode"] == "linear" else 2) / shrink)
    if 2 * radius * max(len(sources), 1) > MAX_TAPS:
        raise GraphError(f"an axis would have more than the limit of {MAX_TAPS} taps")
    positions = np.floor(sources)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(positions - sources[:, None]) * shrink
    if attrs["mode"] == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        weights = _cubic(distance, attrs["cubic_coeff_a"])
    if attrs["exclude_outside"]:
        weights *= (positions >= 0) & (positions < axis.size)
    totals = weights.sum(1, keepdims=True)
    return positions, weights / np.where(totals, totals, 1)


def _resize_axis(b: Builder, x: Edge, index: int, axis: _Axis, attrs: Attrs) -> Any:
    mode, rank = attrs["coordinate_transformation_mode"], len(x.dims)
    with np.errstate(all="ignore"):
        is_nearest = attrs["mode"] == "nearest"
        sources = _nearest_sources(axis, mode) if is_nearest else _sources(axis, mode, FLOAT64)
    sources = np.clip(np.nan_to_num(sources), -(2.0**40), 2.0**40)

    def gathered(positions: Array) -> Any:
        return b.Gather(x, np.clip(positions, 0, axis.size - 1).astype(INT64), axis=index)

    if not is_nearest:
        positions, weights = _taps(axis, sources, attrs)
        weights = weights.T.reshape(*weights.T.shape, *[1] * (rank - index - 1))
        weighted = b.Mul(gathered(positions.T), weights.astype(x.dtype))
        y = b.ReduceSum(weighted, [index], keepdims=False)
    elif attrs["nearest_mode"] == "simple":
        y = gathered(np.ceil(sources) if axis.scale < 1 else np.floor(sources))
    else:
        y = gathered(_ROUNDINGS[attrs["nearest_mode"]](sources))
    if mode != _CROP:
        return y
    is_outside = b.along(b.constant((sources < 0) | (sources > axis.size - 1)), index, rank)
    return b.Where(is_outside, b.cast(b.constant(attrs["extrapolation_value"]), x.dtype), y)


def _axes(x: Edge, others: Sequence[Edge | None], attrs: Attrs) -> dict[int, _Axis]:
    """The axes whose size or sampling changes."""
    if attrs["nearest_mode"] == "simple":  # from before opset 11, when scales came second
        others = None, others[0], None
    region, scales, targets = ([] if e is None or e.shape == (0,) else e.values() for e in others)
    shape = sizes(x)
    indices = rules.normalise_axes(attrs["axes"] or range(len(shape)), len(shape))
    count, old = len(indices), [shape[index] for index in indices]
    if not (is_crop := attrs["coordinate_transformation_mode"] == _CROP):
        region = [0] * count + [1] * count
    if not count or sorted([len(scales), len(targets)]) != [0, count] or len(region) != 2 * count:
        raise GraphError(f"it needs {count} scales or {count} sizes, and for a crop, their roi")
    is_empty = [size == 0 for size in old]
    if not all(
        0 < n <= MAX_TAPS or (empty and not n)
        for n, empty in zip(scales + targets, is_empty, strict=True)
    ):
        raise GraphError(f"scales and sizes must be above 0 and at most {MAX_TAPS}")
    if not all(map(math.isfinite, region)):
        raise GraphError("roi must be finite")
    if scales:
        targets = [
            int(np.float32(size) * np.float32(s)) for size, s in zip(old, scales, strict=True)
        ]
    elif any(compress(targets, is_empty)):
        raise GraphError("an empty axis can't be stretched")
    else:
        scales = [
            Fraction(new) / size if size else Fraction(1)
            for new, size in zip(targets, old, strict=True)
        ]
        if attrs["keep_aspect_ratio_policy"] != "stretch":
            scale = (min if attrs["keep_aspect_ratio_policy"] == "not_larger" else max)(scales)
            scales, targets = [scale] * count, [int(scale * size + Fraction(1, 2)) for size in old]
    if max(targets) > MAX_TAPS:
        raise GraphError(f"an axis would be longer than the limit of {MAX_TAPS}")
    if targets == old and not is_crop:  # onnxruntime then copies, whatever the scales
        return {}
    columns = map(_Axis, old, map(int, targets), scales, region[:count], region[count:])
    pairs = zip(indices, columns, strict=True)
    return {index: axis for index, axis in pairs if axis != (axis.size, axis.size, 1, 0, 1)}


def _shapes(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    """The output's shape, worked out without making the tables of taps."""
    axes = _axes(inputs[0], inputs[1:], attrs)
    return [tuple(axes[i].new_size if i in axes else n for i, n in enumerate(inputs[0].dims))]


def _resize(b: Builder, x: Edge, *others: Edge | None, **attrs: Any) -> Any:
    y = x if attrs["mode"] == "nearest" else b.widened(x)
    for index, axis in reversed(_axes(x, others, attrs).items()):
        y = _resize_axis(b, y, index, axis, attrs)
    if y.dtype != x.dtype and x.dtype.kind in "iu":  # a cubic overshoots
        y = b.Clip(b.Round(y), float(np.iinfo(x.dtype).min), float(np.iinfo(x.dtype).max))
    return b.cast(y, x.dtype)


def _upgrade(opset: int, attrs: dict[str, Any]) -> None:
    if opset < 11:
        attrs.update(coordinate_transformation_mode="asymmetric", nearest_mode="simple")


_TRANSFORMATIONS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", _CROP,
)  # fmt: skip
_ATTRIBUTES = {
    "antialias": (rules.flag, False),
    "axes": (rules.integers, None),
    "coordinate_transformation_mode": (rules.one_of(*_TRANSFORMATIONS), "half_pixel"),
    "cubic_coeff_a": (rules.real, -0.75),
    "exclude_outside": (rules.flag, False),
    "extrapolation_value": (rules.real, 0.0),
    "keep_aspect_ratio_policy": (rules.one_of("stretch", "not_larger", "not_smaller"), "stretch"),
    "mode": (rules.one_of("nearest", "linear", "cubic"), "nearest"),
    "nearest_mode": (rules.one_of(*_ROUNDINGS, "simple"), "round_prefer_floor"),
}
_ANY_DTYPE = rules.like_first("biuf")

OPERATORS = [
    composite(
        "Resize",
        "X roi? scales? sizes?",
        _resize,
        _ANY_DTYPE,
        _ATTRIBUTES,
        _shapes,
        kept_axes=0,
        upgrade=_upgrade,
    ),
    composite(
        "Upsample",
        "X scales",
        _resize,
        _ANY_DTYPE,
        _ATTRIBUTES,
        _shapes,
        kept_axes=0,
        upgrade=lambda _, attrs: _upgrade(10, attrs),
        became_inputs={"scales": 9},
    ),
]
