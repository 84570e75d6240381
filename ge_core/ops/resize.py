"""Resize, one axis at a time: a gather of each output's taps, and their weighted sum.

The taps are tabulated when planning or, for an axis of open size, in each call. See tables.py.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import Attrs, Inputs
from ge_core.graph.sizes import any_open, greatest, holds_open_size
from ge_core.graph.types import FLOAT32, FLOAT64, INT64, Array, DType, Shape
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.tables import Tables

# In the table of one axis.
MAX_TAPS = 1 << 21
# A float32 position this near to the middle of two pixels is a tie, as in onnxruntime.
_TIE_TOLERANCE = 1e-6
_FLOAT32_BITS = 24
_CROP = "tf_crop_and_resize"


class _Ratio(NamedTuple):
    new: int
    old: int


class _Axis(NamedTuple):
    size: int
    new_size: int
    scale: float | _Ratio  # a float32 of the model's, or the exact ratio of two sizes
    start: float  # of the region of interest, as fractions
    end: float

    def stays(self) -> bool:
        """Whether it is left as it is. Resampling would spread infinities and NaNs."""
        is_unscaled = (
            self.scale.new == self.scale.old if isinstance(self.scale, _Ratio) else self.scale == 1
        )
        return (self.start, self.end) == (0, 1) and is_unscaled and self.size == self.new_size


def _sources(t: Tables, axis: _Axis, mode: str, dtype: DType) -> Any:
    """Where in the input each output lies."""
    at, (size, count, scale, start, end) = t.arange(0, axis.new_size, dtype), axis
    last, new_last = t.number(size - 1), t.number(count - 1)

    def unscaled(positions: Array) -> Any:
        """With one division, which is exact wherever the result is a whole or half pixel."""
        if isinstance(scale, _Ratio):
            return positions * t.number(scale.old) / t.number(scale.new)
        return positions / scale

    if mode == "asymmetric":
        return unscaled(at)
    if mode == "align_corners":
        return at * last / new_last if count > 1 else at * 0
    if mode == _CROP:
        if count == 1:
            return at * 0 + (start + end) * last / 2
        return at * (end - start) * last / new_last + start * last
    if mode == "pytorch_half_pixel" and count == 1:
        return at * 0
    if mode == "half_pixel_symmetric":
        return unscaled(at - new_last / 2) + last / 2
    centres = unscaled(at + 0.5)
    return centres if mode == "tf_half_pixel_for_nn" else centres - 0.5


def _nearest_sources(t: Tables, axis: _Axis, mode: str) -> Any:
    """Exact if they follow from sizes alone, since the least error may pick another pixel."""
    if mode == "align_corners" or (isinstance(axis.scale, _Ratio) and mode != _CROP):
        return _sources(t, axis, mode, FLOAT64)
    # Scales and regions are float32, and only in float32 does 1 / 0.2 round down to 5.
    sources = _sources(t, axis, mode, FLOAT32).astype(FLOAT64)
    middles = np.floor(sources) + 0.5
    return np.where(abs(sources - middles) <= _TIE_TOLERANCE, middles, sources)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * np.square(distance) + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(t: Tables, axis: _Axis, sources: Any, attrs: Attrs) -> tuple[Any, Any]:
    """For each output, the positions that it reads, which may lie outside, and their weights."""
    radius, shrink, scale = 1 if attrs["mode"] == "linear" else 2, 1.0, axis.scale
    if attrs["antialias"] and isinstance(scale, _Ratio):
        shrink = np.minimum(t.number(scale.new) / t.number(scale.old), 1)
        radius = greatest(-(-radius * scale.old // scale.new), radius)
    elif attrs["antialias"] and isinstance(scale, float) and scale < 1:
        radius, shrink = math.ceil(radius / scale), scale
    if 2 * radius * max(axis.new_size, 1) > MAX_TAPS:
        raise GraphError(f"an axis would have more than the limit of {MAX_TAPS} taps")
    positions = np.floor(column := sources.reshape(axis.new_size, 1)) + t.arange(
        1 - radius, radius + 1, FLOAT64
    )
    distance = np.abs(positions - column) * shrink
    if attrs["mode"] == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        weights = _cubic(distance, attrs["cubic_coeff_a"])
    if attrs["exclude_outside"]:
        weights = weights * ((positions >= 0) & (positions < t.number(axis.size)))
    totals = weights.cumsum(1).take([-1], 1)  # unlike a sum, it has only one possible order
    return positions, weights / np.where(totals != 0, totals, 1)


def _clipped(values: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(values, low), high)


def _resize_axis(b: Builder, x: Edge, index: int, axis: _Axis, attrs: Attrs) -> Any:
    mode, rank = attrs["coordinate_transformation_mode"], len(x.dims)
    t, is_nearest = Tables(b, holds_open_size(axis)), attrs["mode"] == "nearest"
    with np.errstate(all="ignore"):
        sources = (
            _nearest_sources(t, axis, mode) if is_nearest else _sources(t, axis, mode, FLOAT64)
        )
    if mode == _CROP:  # only a region can put them far outside
        sources = _clipped(np.where(np.isnan(sources), 0, sources), -(2.0**40), 2.0**40)
    last = t.number(axis.size - 1)

    def gathered(positions: Any) -> Any:
        return b.Gather(x, t.edge(_clipped(positions, 0, last).astype(INT64)), axis=index)

    if not is_nearest:
        positions, weights = _taps(t, axis, sources, attrs)
        weights = weights.T.reshape(*weights.T.shape, *[1] * (rank - index - 1))
        weighted = b.Mul(gathered(positions.T), t.edge(weights.astype(x.dtype)))
        y = b.ReduceSum(weighted, [index], keepdims=False)
    elif attrs["nearest_mode"] == "simple":
        shrinks = isinstance(axis.scale, float) and axis.scale < 1  # these opsets have no sizes
        y = gathered(np.ceil(sources) if shrinks else np.floor(sources))
    else:
        y = gathered(_ROUNDINGS[attrs["nearest_mode"]](sources))
    if mode != _CROP:
        return y
    is_outside = b.along(t.edge((sources < 0) | (sources > last)), index, rank)
    return b.Where(is_outside, b.cast(b.constant(attrs["extrapolation_value"]), x.dtype), y)


def _scaled(size: int, scale: float) -> int:
    """Their product in float32, rounded down."""
    numerator, denominator = float(np.float32(scale)).as_integer_ratio()
    if not any_open([size]) or denominator > 1 << 60 or size > 1 << _FLOAT32_BITS:
        return int(np.float32(int(size)) * np.float32(scale))
    product = size * numerator
    # Rounding to float32 lifts a product that is within half of its last place of an integer. If
    # the denominator is small, no product that is allowed comes that near.
    if denominator * MAX_TAPS > 1 << _FLOAT32_BITS:
        product += 1 << product.bit_length() >> (_FLOAT32_BITS + 1)
    return product // denominator


def _kept_ratio(ratios: Sequence[_Ratio], policy: str) -> _Ratio:
    """The smallest or the largest."""
    best, sign = ratios[0], 1 if policy == "not_larger" else -1
    for ratio in ratios[1:]:
        if sign * (ratio.new * best.old - best.new * ratio.old) < 0:
            best = ratio
    return best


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
        scales = [*map(float, scales)]
        targets = [*map(_scaled, old, scales)]
    elif any(compress(targets, is_empty)):
        raise GraphError("an empty axis can't be stretched")
    else:
        targets = [new if isinstance(new, int) else int(new) for new in targets]
        scales = [
            _Ratio(new, size) if size else _Ratio(1, 1)
            for new, size in zip(targets, old, strict=True)
        ]
        if (policy := attrs["keep_aspect_ratio_policy"]) != "stretch":
            ratio = _kept_ratio(scales, policy)
            scales = [ratio] * count
            targets = [(2 * ratio.new * size + ratio.old) // (2 * ratio.old) for size in old]
    if any(target > MAX_TAPS for target in targets):
        raise GraphError(f"an axis would be longer than the limit of {MAX_TAPS}")
    if targets == old and not is_crop:  # onnxruntime then copies, whatever the scales
        return {}
    columns = map(_Axis, old, targets, scales, region[:count], region[count:])
    pairs = zip(indices, columns, strict=True)
    return {index: axis for index, axis in pairs if not axis.stays()}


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
        outline=rules.keeping_axes(0),
        upgrade=_upgrade,
    ),
    composite(
        "Upsample",
        "X scales",
        _resize,
        _ANY_DTYPE,
        _ATTRIBUTES,
        _shapes,
        outline=rules.keeping_axes(0),
        upgrade=lambda _, attrs: _upgrade(10, attrs),
        became_inputs={"scales": 9},
    ),
]
