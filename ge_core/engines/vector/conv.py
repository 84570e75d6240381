"""Convolution as a matrix product over overlapping rows, with no unfolded copy of the input.

Channels lie innermost, in the input that the kernel reads and in its output. So the taps along
the last axis are one contiguous run, and one convolution feeds the next with no transpose.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of, share_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import best_axis, spans
from ge_core.engines.steps import Steps, scalar
from ge_core.engines.vector.elementwise import named_loop
from ge_core.engines.vector.gemm import multiply
from ge_core.engines.vector.layout import padding_copies
from ge_core.graph.ir import Node
from ge_core.graph.sizes import Size, example
from ge_core.graph.view import View
from ge_core.kernels import _sums
from ge_core.kernels.simd import _simd
from ge_core.ops.conv import CONV, Window, conv_window
from ge_core.ops.pooling import MAX_POOL, SUM_POOL

_ONE_ROW = Window(1, 1, 1, 1, 0, 0, 1)


def channels_last(node: Node) -> list[int]:
    return [0, *range(2, len(node.outputs[0].sizes)), 1]


def _live_taps(window: Window) -> range:
    """Leaves out the taps at either end that only ever meet padding."""
    travel = (window.positions - 1) * window.stride
    first = max(0, -((travel - window.before) // window.dilation))
    last = min(window.taps - 1, (window.size - 1 + window.before) // window.dilation)
    return range(first, last + 1) or range(1)


def _padding(window: Window, taps: range) -> tuple[int, int]:
    """How far the taps reach beyond each end of the input. Where that depends on an open size, as
    it does with a stride, it is the most that they may."""
    before = window.before - taps.start * window.dilation
    last = (window.positions - 1) * window.stride + taps[-1] * window.dilation - window.before
    after, reach = last + 1 - window.size, (window.taps - 1) * window.dilation
    return (
        reach if type(before) is Size else before,
        after if type(after) is not Size else reach if type(window.after) is Size else window.after,
    )


def _as_image(view: View) -> View:
    """The view as [batch, height, width, channels]. One spatial axis becomes a single row."""
    return (view.with_unit_axis(2) if len(view.shape) == 3 else view).transposed([0, 2, 3, 1])


def _slide(
    node: Node, steps: Steps, name: str, head: bytes, windows: Sequence[Window], *weights: View
) -> None:
    """Emits a kernel that has a channel in each lane, and needs no padding."""
    x, out = _as_image(node.input(0).view), _as_image(node.outputs[0].view)
    x = x if x.strides[3] == x.dtype.itemsize else steps.contiguous(x)
    rows, columns = [_ONE_ROW, *windows][-2:]
    kernel = Kernel(name.removeprefix("deep_"), tiers.active.address(name, out.dtype))
    cost = cost_of(2 * tuning.MULTIPLY_ADD_NS, out.size * rows.taps * columns.taps)
    count = steps.slice_count(cost)
    axis = best_axis({axis: example(out.shape[axis]) for axis in range(3)}, count)

    def part(start: int, length: int) -> TaskDef:
        top = rows.before - start * rows.stride * (axis == 1)
        left = columns.before - start * columns.stride * (axis == 2)
        geometry = rows.stride, columns.stride, rows.dilation, columns.dilation, top, left
        inputs = [x if axis else x.sliced(0, start, length), *weights]
        outputs, share = [out.sliced(axis, start, length)], share_of(cost, length, out.shape[axis])
        return TaskDef(kernel, inputs, outputs, params_of(head, geometry), (), share)

    steps.add_concurrent(part(*span) for span in spans(out.shape[axis], count))


def _pool(node: Node, steps: Steps) -> None:
    windows = node.attrs["windows"]
    taps = struct.pack("2q", *(window.taps for window in [_ONE_ROW, *windows][-2:]))
    _slide(node, steps, node.op.name, taps, windows)


def _depthwise(node: Node, steps: Steps, windows: list[Window]) -> None:
    """A convolution with one filter for each channel, which as a matrix product would fill only one
    lane of a vector."""
    w, out, activation = node.input(1).view, node.outputs[0].view, node.attrs.get("activation")
    w = (w.with_unit_axis(2) if len(w.shape) == 3 else w).transposed([2, 3, 0])
    if w.is_constant:
        w = steps.context.derive(w, "taps", np.ascontiguousarray)
    bias = scalar(0, w.dtype) if node.inputs[2] is None else node.input(2).view
    weights = steps.contiguous(w), steps.contiguous(bias.broadcast(w.shape[2:]))
    name = "deep_depthwise" if w.shape[0] * w.shape[1] > _sums.BLOCK_TERMS else "depthwise"
    inside = activation if activation and activation.name in ("clip", "hard_swish") else None
    _slide(node, steps, name, _simd.activation_params(inside), windows, *weights)
    if activation and not inside:
        slopes = [scalar(activation.slope, out.dtype)] * (activation.name == "leaky_relu")
        steps.map(named_loop(activation.name, out.dtype, tiers.active.name), [out, *slopes], [out])


def _windows(node: Node) -> list[Window]:
    sizes, taps = node.input(0).sizes[2:], node.input(1).sizes[2:]
    return [conv_window(node.attrs, len(taps), i, sizes[i], taps[i]) for i in range(len(taps))]


def by_group(result: View, groups: int) -> View:
    """The result as [groups, batch, positions..., filters of a group]."""
    return result.split_axis(1, groups).transposed([1, 0, *range(3, len(result.shape) + 1), 2])


def unfolded(node: Node, steps: Steps, padding: View) -> tuple[View, View]:
    """The input and the filters, as the factors of a matrix product for each group."""
    x, w, out = node.input(0).view, node.input(1).view, node.outputs[0].view
    rank, groups, windows = len(x.shape) - 2, node.attrs["group"], _windows(node)
    spatial = range(2, 2 + rank)
    widths, starts = [(0, 0), (0, 0)], [0, 0]
    for axis, window in zip(spatial, windows, strict=True):
        taps = _live_taps(window)
        w = w.sliced(axis, taps.start, len(taps))
        widths.append(_padding(window, taps))
        starts.append(taps.start * window.dilation - window.before)

    channels_innermost = x.shape[1] == 1 or x.strides[1] == x.dtype.itemsize
    if not channels_innermost or any(max(pair) > 0 for pair in widths):
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
        padded = View.allocate(x.dtype, shape, channels_last(node))
        steps.copy(*padding_copies(x, padded, widths, padding))
        x, starts = padded, [start + pair[0] for start, pair in zip(starts, widths, strict=True)]

    # [groups, batch, positions..., taps..., channels of a group]
    channels = w.shape[1]
    a = x.restrided(
        (groups, x.shape[0], *out.shape[2:], *w.shape[2:], channels),
        (
            channels * x.strides[1],
            x.strides[0],
            *(x.strides[i] * windows[i - 2].stride for i in spatial),
            *(x.strides[i] * windows[i - 2].dilation for i in spatial),
            x.strides[1],
        ),
        sum(starts[i] * x.strides[i] for i in spatial),
    )
    return a, w.split_axis(0, groups).transposed([0, *range(3, 3 + rank), 2, 1])


def _conv(node: Node, steps: Steps) -> None:
    out, groups = node.outputs[0].view, node.attrs["group"]
    rank = len(out.shape) - 2
    if node.input(1).sizes[:2] == (groups, 1) and groups > 1 and rank <= 2:
        return _depthwise(node, steps, _windows(node))
    a, b = unfolded(node, steps, scalar(0, out.dtype))
    addend = None
    if node.inputs[2] is not None:
        bias = node.input(2).view
        addend = by_group(bias.restrided(out.shape, (0, bias.strides[0], *[0] * rank)), groups)
    return multiply(node, steps, a, b, addend, by_group(out, groups), batch_rank=1)


RECIPES: Recipes = {
    CONV: Recipe(_conv, tiers.has_simd_dtype, channels_last),
    **dict.fromkeys((MAX_POOL, SUM_POOL), Recipe(_pool, axes=channels_last)),
}
