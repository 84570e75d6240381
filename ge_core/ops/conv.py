"""Convolution, plain and transposed, and how its window slides.

The optimiser may give Conv an "activation" attribute.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ge_core import tuning
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import Attrs, Inputs, Operator
from ge_core.graph.sizes import greatest
from ge_core.graph.types import Dim, Shape, known_size
from ge_core.ops import rules
from ge_core.ops.batching import on_fold
from ge_core.ops.composite import Builder, composite, in_float32, sizes
from ge_core.ops.rules import FLOAT, equal_dims

# Strides, dilations, pads and windows, so that no byte offset overflows; and the taps of a filter,
# which are tabulated when planning.
MAX_STEP = MAX_TAPS = 1 << 20


class Window(NamedTuple):
    """How a convolution's taps slide along one axis."""

    size: int  # of the input
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    positions: int  # of the output

    @property
    def overhang(self) -> int:
        """How far the last window reaches beyond the padding. Negative if it stops short."""
        reach = (self.positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return reach - self.before - self.size - self.after


def per_axis(attrs: Attrs, name: str, count: int, least: int) -> tuple[int, ...]:
    values: tuple[int, ...] = attrs[name] or (least,) * count
    if len(values) != count or min(values) < least or max(values) > MAX_STEP:
        span = f"from {least} up to {MAX_STEP}"
        raise GraphError(f"{name} must be {count} numbers {span}, not {list(values)}")
    return values


def padded_window(attrs: Attrs, rank: int, axis: int, size: int, taps: int) -> Window:
    """`rank` and `axis` count spatial axes only. If it doesn't fit, `positions` is below 1."""
    stride = per_axis(attrs, "strides", rank, 1)[axis]
    dilation = per_axis(attrs, "dilations", rank, 1)[axis]
    before, after = per_axis(attrs, "pads", 2 * rank, 0)[axis::rank]
    reach = (taps - 1) * dilation + 1
    if attrs["auto_pad"] == "VALID":
        before = after = 0
    elif attrs["auto_pad"] != "NOTSET":
        positions = -(-size // stride)
        total = greatest((positions - 1) * stride + reach - size, 0) if reach > 1 else 0
        before = total // 2 if attrs["auto_pad"] == "SAME_UPPER" else total - total // 2
        return Window(size, taps, stride, dilation, before, total - before, positions)
    positions = (size + before + after - reach) // stride + 1
    return Window(size, taps, stride, dilation, before, after, positions)


def misfit(window: Window, axis: int) -> GraphError:
    return GraphError(
        f"a kernel that spans {(window.taps - 1) * window.dilation + 1} doesn't fit "
        f"axis {axis + 2}, whose size with padding is {window.before + window.size + window.after}"
    )


def conv_window(attrs: Attrs, rank: int, axis: int, size: int, taps: int) -> Window:
    window = padded_window(attrs, rank, axis, size, taps)
    if taps < 1 or window.positions < 1:
        raise misfit(window, axis)
    return window


def _conv(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    w, groups = inputs[1].dims, attrs["group"]
    x = (None,) * len(w) if inputs[0].shape is None else inputs[0].shape
    if len(x) < 3 or len(w) != len(x):
        raise GraphError("X and W must have one rank, of at least 3")
    if groups < 1 or (isinstance(w[0], int) and w[0] % groups):
        raise GraphError(f"{w[0]} filters don't divide into {groups} groups")
    if isinstance(w[1], int):
        equal_dims(x[1], w[1] * groups, "the channels of X and of W's groups")
    if inputs[2] is not None:
        if len(inputs[2].dims) != 1:
            raise GraphError("B must be a vector")
        equal_dims(inputs[2].dims[0], w[0], "the length of B and the number of filters")
    declared = attrs["kernel_shape"] or w[2:]
    if len(declared) != len(w) - 2:
        raise GraphError(f"kernel_shape {list(declared)} doesn't have {len(w) - 2} axes")
    if (known_size(w[2:]) or 0) > MAX_TAPS:
        raise GraphError(f"a filter has more than the limit of {MAX_TAPS} taps")
    positions: list[Dim] = []
    for axis, size in enumerate(x[2:]):
        taps = equal_dims(w[2 + axis], declared[axis], "W and kernel_shape")
        if isinstance(size, int) and isinstance(taps, int):
            positions.append(conv_window(attrs, len(x) - 2, axis, size, taps).positions)
        else:
            positions.append(None)
    return [(x[0], w[0], *positions)]


def spatial_axes(x: Edge) -> range:
    if len(x.dims) < 3:
        raise GraphError("X must have a batch axis, a channel axis and at least one more")
    return range(2, len(x.dims))


def _transposed_pads(attrs: Attrs, full: Sequence[int], plain: Sequence[int]) -> Sequence[int]:
    """What is cropped from the `full` result. `plain` are the sizes that SAME asks for."""
    rank, wanted = len(full), attrs["output_shape"]
    if not wanted and not attrs["auto_pad"].startswith("SAME"):
        return (
            [0] * 2 * rank if attrs["auto_pad"] == "VALID" else per_axis(attrs, "pads", 2 * rank, 0)
        )
    if len(wanted := (wanted or plain)[-rank:]) != rank:
        raise GraphError(f"output_shape must have {rank} sizes")
    totals = [a - b for a, b in zip(full, wanted, strict=True)]
    is_upper = attrs["auto_pad"] == "SAME_UPPER"
    before = [max(n // 2 if is_upper else n - n // 2, 0) for n in totals]
    return [*before, *(n - first for n, first in zip(totals, before, strict=True))]


def _spread_out(b: Builder, w: Edge, dilations: Sequence[int]) -> Any:
    """The filters with zeros between their taps."""
    for axis, dilation in enumerate(dilations, 2):
        shape = [*w.sizes]
        shape[axis] *= dilation
        w = b.reshape(b.Pad(b.Unsqueeze(w, [axis + 1]), [0, dilation - 1], 0, [axis + 1]), *shape)
        w = b.Slice(w, [0], [shape[axis] - dilation + 1], [axis])
    return w


def _by_phase(
    b: Builder, w: Edge, groups: int, strides: Sequence[int], depths: Sequence[int]
) -> Any:
    """A Conv's filters, by group, phase and filter. A phase has every stride-th tap, reversed."""
    (channels, filters, *taps), rank = w.sizes, len(strides)
    room = [depths[i] * strides[i] - taps[i] for i in range(rank)]
    w = b.Pad(w, [0] * rank + room, 0, range(2, 2 + rank)) if any(room) else w
    pairs = (n for pair in zip(depths, strides, strict=True) for n in pair)
    w = b.reshape(w, groups, channels // groups, filters, *pairs)
    steps, phases = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    w = b.Transpose(b.flipped(w, *steps), perm=[0, *phases, 2, 1, *steps])
    return b.reshape(w, groups * math.prod(strides) * filters, channels // groups, *depths)


def _scattered(b: Builder, x: Edge, w: Edge, groups: int, image: Sequence[int], **how: Any) -> Any:
    """Each pixel times each tap, added up where they land in the uncropped `image`."""
    (channels, filters, *taps), (batch, _, *pixels) = w.sizes, x.sizes
    depth, rows, count = channels // groups, filters * math.prod(taps), math.prod(pixels)
    w = b.Transpose(b.reshape(w, groups, depth, rows), perm=[0, 2, 1])
    columns = b.MatMul(w, b.reshape(x, batch, groups, depth, count))
    return b.Col2Im(b.reshape(columns, batch, groups * rows, count), image, taps, **how)


def _conv_transpose(b: Builder, x: Edge, w: Edge, bias: Edge | None, **attrs: Any) -> Any:
    """A convolution with filters for each phase of the strides, whose results are interleaved.

    If those filters would be mostly zeros, the products are scattered instead.
    """
    axes, groups = [*spatial_axes(x)], attrs["group"]
    if len(sizes(w)) != len(sizes(x)) or groups < 1 or w.sizes[0] % groups:
        raise GraphError("X and W must have one rank, and W's channels must divide into groups")
    rank, (_, filters, *taps) = len(axes), w.sizes
    if [*(attrs["kernel_shape"] or taps)] != taps:
        raise GraphError("W and kernel_shape differ")
    equal_dims(x.sizes[1], w.sizes[0], "the channels of X and of W")
    strides, dilations = (per_axis(attrs, name, rank, 1) for name in ("strides", "dilations"))
    extras = per_axis(attrs, "output_padding", rank, 0)
    plain = [x.sizes[axis] * stride for axis, stride in zip(axes, strides, strict=True)]
    reaches = [(n - 1) * dilation for n, dilation in zip(taps, dilations, strict=True)]
    full = [plain[i] - strides[i] + extras[i] + reaches[i] + 1 for i in range(rank)]
    pads = _transposed_pads(attrs, full, plain)
    lengths = [full[i] - pads[i] - pads[rank + i] for i in range(rank)]
    if any(n < 1 for n in lengths):
        raise GraphError("its pads leave nothing of the result")

    filled = math.prod(
        (n // stride + 1) * stride for n, stride in zip(reaches, strides, strict=True)
    )
    if max(strides) > 1 and filled > tuning.MOST_TRANSPOSED_WASTE * math.prod(taps):
        image = [*map(operator.sub, full, extras)]
        y = _scattered(b, x, w, groups, image, strides=strides, dilations=dilations)
        room = [greatest(extras[i] - pads[rank + i], 0) for i in range(rank)]
        y = b.Pad(y, [0] * rank + room, 0, axes)
        y = b.Slice(y, pads[:rank], [*map(operator.add, pads, lengths)], axes)
        return y if bias is None else b.Add(y, b.reshape(bias, groups * filters, *[1] * rank))

    if max(strides) > 1 and max(dilations) > 1:
        w, taps, dilations = _spread_out(b, w, dilations), [n + 1 for n in reaches], (1,) * rank
    depths = [-(-n // stride) for n, stride in zip(taps, strides, strict=True)]
    before, after, starts = [], [], []
    for i, stride in enumerate(strides):
        reach, skipped = (
            (depths[i] - 1) * dilations[i],
            min(pads[i] // stride, (depths[i] - 1) * dilations[i]),
        )
        beyond = reaches[i] + 1 - stride + extras[i] - pads[rank + i]  # the plain size
        before.append(reach - skipped)
        after.append(greatest(-(-beyond // stride), 0))
        starts.append(pads[i] - skipped * stride)
    if bias is not None:
        bias = b.reshape(bias, groups, 1, filters)
        bias = b.reshape(b.Expand(bias, [groups, math.prod(strides), filters]), -1)
    w = _by_phase(b, w, groups, strides, depths)
    y = b.Conv(x, w, bias, group=groups, dilations=dilations, pads=[*map(int, before + after)])

    # Channels lie innermost, so along one axis with one group this moves nothing.
    batch, _, *positions = y.sizes
    y = b.reshape(y, batch, groups, *strides, filters, *positions)
    pairs = (axis for i in range(rank) for axis in (rank + 3 + i, 2 + i))
    y = b.Transpose(y, perm=[0, *pairs, 1, rank + 2])
    y = b.reshape(y, batch, *map(operator.mul, positions, strides), groups * filters)
    y = b.Transpose(y, perm=[0, rank + 1, *range(1, rank + 1)])
    return b.Slice(y, starts, [*map(operator.add, starts, lengths)], axes)


SLIDING = {
    "auto_pad": (rules.one_of("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"), "NOTSET"),
    **dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], (rules.integers, None)),
}
CONV = Operator(
    "Conv",
    ("X", "W", "B?"),
    rules.all_alike(FLOAT),
    _conv,
    ("vector",),
    attributes={**SLIDING, "group": (rules.integer, 1)},
    expand=in_float32,
    batch=on_fold,
)

OPERATORS = [
    CONV,
    composite(
        "ConvTranspose",
        "X W B?",
        _conv_transpose,
        CONV.dtypes,
        {
            **(CONV.attributes or {}),
            **dict.fromkeys(["output_padding", "output_shape"], (rules.integers, None)),
        },
        outline=rules.keeping_axes(1),
    ),
]
