"""Operators that are a list of strided copies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ge_core.engines.recipes import Recipe, Recipes, axes_like_inputs, place_update
from ge_core.engines.steps import Steps, scalar
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import greatest, holds_open_size, least
from ge_core.graph.view import View
from ge_core.ops.layout import CONCAT, CONSTANT_OF_SHAPE, PAD, pad_widths
from ge_core.ops.memory import UPDATE, WINDOW

Copy = tuple[View, View]
Widths = Sequence[tuple[int, int]]


def _copy_views(node: Node, steps: Steps) -> None:
    source, outputs = node.input(0).view, [edge.view for edge in node.outputs]
    assert node.op.views is not None
    views = node.op.views(node, source)
    if views is None:  # a reshape that strides can't express
        views, outputs = [source], [outputs[0].flattened(*source.shape)]
    steps.copy(*zip(views, outputs, strict=True))


def _concat(node: Node, steps: Steps) -> None:
    out, axis, start, copies = node.outputs[0].view, node.attrs["axis"], 0, []
    for edge in node.operands:
        copies.append((edge.view, out.sliced(axis, start, edge.sizes[axis])))
        start += edge.sizes[axis]
    steps.copy(*copies)


def _extend(line: View, axis: int, start: int, end: int, mode: str) -> Iterator[Copy]:
    """Fills `line` from `end` on along the axis, from its part [start, end)."""
    size, original = line.shape[axis], end - start
    if mode == "edge" or original == 1:
        yield line.sliced(axis, end - 1, 1), line.sliced(axis, end, size - end)
        return
    # Each full pass leaves a longer stretch of the same pattern to copy from.
    while end < size:
        if mode == "wrap":
            count = min(size - end, end - start)
            source = line.sliced(axis, start, count)
        else:
            count = min(size - end, end - start - 1)
            source = line.sliced(axis, end - 2, count, -1)
        yield source, line.sliced(axis, end, count)
        end += count


def padding_copies(source: View, out: View, widths: Widths, mode: str | View) -> Iterator[Copy]:
    """Places `source` in `out` and fills the rest. `mode` is ONNX's, or the constant to use."""
    spans = []
    inside = out
    for axis, (before, after) in enumerate(widths):
        kept = max(source.shape[axis] + least(before, 0) + least(after, 0), 0)
        start = greatest(before, 0) if kept else min(max(before, 0), out.shape[axis])
        source = source.sliced(axis, greatest(-before, 0), kept)
        inside = inside.sliced(axis, start, kept)
        spans.append((start, start + kept))
    if isinstance(mode, View) and holds_open_size(widths):
        # Filling only the margins would take a plan for each way in which some of them are empty.
        yield from ((mode, out), (source, inside))
        return
    yield source, inside

    # One axis at a time, over what is filled so far, so that the corners come out right.
    for axis, (start, end) in enumerate(spans):
        size, line = out.shape[axis], out
        if end - start == size:
            continue
        for later in range(axis + 1, len(spans)):
            line = line.sliced(later, spans[later][0], spans[later][1] - spans[later][0])
        if isinstance(mode, View):
            yield mode, line.sliced(axis, 0, start)
            yield mode, line.sliced(axis, end, size - end)
        else:
            yield from _extend(line, axis, start, end, mode)
            mirrored = line.sliced(axis, size - 1, size, -1)
            yield from _extend(mirrored, axis, size - end, size - start, mode)


def _pad(node: Node, steps: Steps) -> None:
    source, value, mode = node.input(0).view, node.inputs[2], node.attrs["mode"]
    if mode == "constant":
        mode = (
            scalar(node.attrs["value"], source.dtype) if value is None else value.view.flattened()
        )
    steps.copy(*padding_copies(source, node.outputs[0].view, pad_widths(node.inputs), mode))


def _fill(node: Node, steps: Steps) -> None:
    steps.copy((View.of_constant(node.attrs["value"]), node.outputs[0].view))


def _window(node: Node, steps: Steps) -> None:
    whole, place = node.input(0).view, node.attrs["place"]
    if not place.fits_any_layout(whole.shape):
        whole = steps.contiguous(whole)
    steps.copy((place.within(whole), node.outputs[0].view))


def _update(node: Node, steps: Steps) -> None:
    out, writes = node.outputs[0].view, zip(node.operands, node.attrs["places"], strict=True)
    pairs = [(edge.view, place.within(out)) for edge, place in writes]
    steps.copy(*pairs[pairs[0][0].storage is out.storage :])  # the old elements may be there


RECIPES: Recipes = {
    WINDOW: Recipe(_window),
    UPDATE: Recipe(_update, size=place_update),
    Kind.VIEW: Recipe(_copy_views),
    CONCAT: Recipe(_concat),
    PAD: Recipe(_pad, axes=lambda node: axes_like_inputs(node, node.input(0).sizes)),
    CONSTANT_OF_SHAPE: Recipe(_fill),
}
