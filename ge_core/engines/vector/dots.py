"""Arranges operands for dots.hpp and correlate.hpp, which pack nothing."""

from __future__ import annotations

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import VECTOR_GRAIN, cut, spans
from ge_core.engines.steps import Steps
from ge_core.engines.sums import levels
from ge_core.graph.ir import Node
from ge_core.graph.sizes import highest
from ge_core.graph.types import MAX_TENSOR_BYTES
from ge_core.graph.view import View, merge_axes
from ge_core.kernels import _sums
from ge_core.kernels.simd import _simd
from ge_core.kernels.simd._simd import Walk
from ge_core.ops.correlate import CORRELATE


def _strip_vectors(out: View) -> int:
    nbytes = min(highest(out.shape[-1]) * out.dtype.itemsize, tuning.STRIP_BYTES)
    return -(-nbytes // tiers.active.vector_bytes)


def _workspace(strip_vectors: int, level_count: int) -> list[View]:
    return [View.workspace((1 + level_count) * strip_vectors * tiers.active.vector_bytes)]


def _walk(a: View, b: View, in_lane_order: bool) -> Walk:
    itemsize = a.dtype.itemsize
    lies_across = a.shape[-2] > 1 and a.strides[-2] == itemsize and b.strides[-2] in (0, itemsize)
    if not in_lane_order:
        return Walk.ACROSS_RESULTS if lies_across else Walk.TRANSPOSING
    return Walk.ACROSS_RESULTS if lies_across and a.strides[-1] != itemsize else Walk.ALONG_DEPTH


def _with_contiguous_depth(steps: Steps, vector: View) -> View:
    """Copies only the elements that differ, and repeats them as `vector` does."""
    sizes = [n if step else 1 for n, step in zip(vector.shape, vector.strides, strict=True)]
    distinct = vector.restrided([*sizes[:-1], vector.shape[-1]], vector.strides)
    return steps.contiguous(distinct).broadcast(vector.shape)


def dot_products(
    node: Node, steps: Steps, a: View, b: View, addend: View | None, out: View, in_lane_order: bool
) -> None:
    """Emits a dot product for each element of `out`, with the node's alpha, beta and activation.

    `a` and `b` are [results..., depth]. The kernel describes the two orders of summing.
    """
    itemsize, depth = out.dtype.itemsize, a.shape[-1]
    views = [out, a, b] if addend is None else [out, a, b, addend]
    out, a, b, *addends = merge_axes(views, 0, len(out.shape))
    if addends and addends[0].strides[-1] not in (0, itemsize):
        addends = [steps.contiguous(addends[0])]
    if not a.strides[-2]:
        a, b = b, a
    walk = _walk(a, b, in_lane_order)
    if walk != Walk.ACROSS_RESULTS and not b.strides[-2] and b.strides[-1] != itemsize:
        b = _with_contiguous_depth(steps, b)

    # Each lane of each block is a partial sum of its own.
    lanes = tiers.active.vector_bytes // itemsize if in_lane_order else 1
    most_terms = max(min(highest(depth), MAX_TENSOR_BYTES), lanes * _sums.BLOCK_TERMS)
    level_count = levels(most_terms) * (walk == Walk.ACROSS_RESULTS)
    attrs, strip = node.attrs, _strip_vectors(out)
    epilogue = attrs.get("alpha", 1.0), attrs.get("beta", 1.0), attrs.get("activation")
    params = _simd.dots_params(*epilogue, walk, in_lane_order, strip)
    kernel = Kernel("dots", tiers.active.address("dots", out.dtype))
    cost = cost_of(tuning.DOT_TERM_NS, out.size * depth)
    task = TaskDef(kernel, [a, b, *addends], [out], params, (), cost)
    slices = cut(task, range(len(out.shape)), steps.slice_count(cost))
    steps.add_concurrent(part._replace(workspace=_workspace(strip, level_count)) for part in slices)


def _correlate(node: Node, steps: Steps) -> None:
    signal, taps = (steps.contiguous(edge.view) for edge in node.operands)
    out = node.outputs[0].view
    kernel = Kernel("correlate", tiers.active.address("correlate", out.dtype))
    strip, cost_each = _strip_vectors(out), cost_of(tuning.DOT_TERM_NS, taps.size)

    def part(start: int, length: int) -> TaskDef:
        params = params_of(b"", [start - node.attrs["before"], strip])
        outputs, room = [out.sliced(0, start, length)], _workspace(strip, levels(taps.size))
        return TaskDef(kernel, [signal, taps], outputs, params, room, cost_of(cost_each, length))

    count = steps.slice_count(cost_of(cost_each, out.size))
    steps.add_concurrent(part(*span) for span in spans(out.size, count, VECTOR_GRAIN))


RECIPES: Recipes = {CORRELATE: Recipe(_correlate)}
