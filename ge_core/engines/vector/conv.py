"""Convolution as a matrix product over overlapping rows, with no unfolded copy of the input.

Channels lie innermost, in the input that the kernel reads and in its output. So the taps along
the last axis are one contiguous run, and one convolution feeds the next with no transpose.
"""

from __future__ import annotations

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


def _channels_last(node: Node) -> list[int]:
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


def _as_images(node: Node, steps: Steps) -> list[View]:
    """The operands of depthwise.hpp. One spatial axis is a single row."""
    x, w, out = node.input(0).view, node.input(1).view, node.outputs[0].view
    bias = None if node.inputs[2] is None else node.input(2).view
    if len(x.shape) == 3:
        x, w, out = (view.with_unit_axis(2) for view in (x, w, out))
    x, out, w = x.transposed([0, 2, 3, 1]), out.transposed([0, 2, 3, 1]), w.transposed([2, 3, 0])
    if w.is_constant:
        w = steps.context.derive(w, "taps", np.ascontiguousarray)
    return [
        x if x.strides[3] == x.dtype.itemsize else steps.contiguous(x),
        steps.contiguous(w),
        steps.contiguous(bias or scalar(0, x.dtype).broadcast(out.shape[3:])),
        out,
    ]


def _depthwise(node: Node, steps: Steps, windows: list[Window]) -> None:
    """For a filter of its own in each channel. As a matrix product that would fill one lane of a
    vector; this kernel has a channel in each lane, and needs no padding."""
    x, w, bias, out = _as_images(node, steps)
    rows, columns = [Window(1, 1, 1, 1, 0, 0, 1), *windows][-2:]
    name = "deep_depthwise" if w.shape[0] * w.shape[1] > _sums.BLOCK_TERMS else "depthwise"
    kernel = Kernel("depthwise", tiers.active.address(name, out.dtype))
    cost = cost_of(2 * tuning.MULTIPLY_ADD_NS, out.size * w.shape[0] * w.shape[1])
    count, activation = steps.slice_count(cost), node.attrs.get("activation")
    axis = best_axis({axis: example(out.shape[axis]) for axis in range(3)}, count)
    inside = activation if activation in ("relu", "hard_swish") else None

    def part(start: int, length: int) -> TaskDef:
        top = rows.before - start * rows.stride * (axis == 1)
        left = columns.before - start * columns.stride * (axis == 2)
        geometry = rows.stride, columns.stride, rows.dilation, columns.dilation, top, left
        params = params_of(b"", [*geometry, _simd.ACTIVATIONS[inside]])
        inputs = [x if axis else x.sliced(0, start, length), w, bias]
        outputs = [out.sliced(axis, start, length)]
        return TaskDef(kernel, inputs, outputs, params, (), share_of(cost, length, out.shape[axis]))

    steps.add_concurrent(part(*span) for span in spans(out.shape[axis], count))
    if activation != inside:
        steps.map(named_loop(activation, out.dtype, tiers.active.name), [out], [out])


def _conv(node: Node, steps: Steps) -> None:
    x, w, out = node.input(0).view, node.input(1).view, node.outputs[0].view
    rank, groups = len(x.shape) - 2, node.attrs["group"]
    spatial = range(2, 2 + rank)
    windows = [conv_window(node.attrs, rank, i - 2, x.shape[i], w.shape[i]) for i in spatial]
    if w.shape[:2] == (groups, 1) and groups > 1 and rank <= 2:
        return _depthwise(node, steps, windows)

    widths, starts = [(0, 0), (0, 0)], [0, 0]
    for axis, window in zip(spatial, windows, strict=True):
        taps = _live_taps(window)
        w = w.sliced(axis, taps.start, len(taps))
        widths.append(_padding(window, taps))
        starts.append(taps.start * window.dilation - window.before)

    channels_innermost = x.shape[1] == 1 or x.strides[1] == x.dtype.itemsize
    if not channels_innermost or any(max(pair) > 0 for pair in widths):
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
        padded = View.allocate(x.dtype, shape, _channels_last(node))
        steps.copy(*padding_copies(x, padded, widths, scalar(0, x.dtype)))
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
    grouped_spatial = range(3, 3 + rank)
    b = w.split_axis(0, groups).transposed([0, *grouped_spatial, 2, 1])

    def by_group(view: View) -> View:
        return view.split_axis(1, groups).transposed([1, 0, *grouped_spatial, 2])

    addend = None
    if node.inputs[2] is not None:
        bias = node.input(2).view
        addend = by_group(bias.restrided(out.shape, (0, bias.strides[0], *[0] * rank)))
    return multiply(node, steps, a, b, addend, by_group(out), batch_rank=1)


RECIPES: Recipes = {CONV: Recipe(_conv, tiers.has_simd_dtype, _channels_last)}
