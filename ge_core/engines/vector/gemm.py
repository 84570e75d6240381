"""Arranges operands for the matrix kernel, gemm.hpp, and packs constant weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of, share_of
from ge_core.engines.slices import best_axis, spans
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.graph.sizes import Size, example, highest
from ge_core.graph.types import Array, DType
from ge_core.graph.view import View, aligned_zeros, merge_axes
from ge_core.kernels.simd import _simd

# A slice has whole register tiles: so many rows, or so many panels of columns.
ROW_GRAIN, _PANEL_GRAIN = 6, 2


def _packed_width(dtype: DType, columns: int) -> int:
    """As packed_width in the kernel: a panel's columns, or fewer for a narrow matrix."""
    return min(tiers.active.panel_bytes // dtype.itemsize, 1 << (highest(columns) - 1).bit_length())


def _packed_bytes(dtype: DType, depth: int, columns: int) -> int:
    width, vector_bytes = _packed_width(dtype, columns), tiers.active.vector_bytes
    # The kernel touches a whole vector at the last row, however narrow that is.
    overhang = (
        vector_bytes if type(columns) is Size else max(vector_bytes - width * dtype.itemsize, 0)
    )
    return depth * -(-columns // width) * width * dtype.itemsize + overhang


def _pack(b: Array, batch_rank: int) -> Array:
    """Packs [batch..., depth..., columns] into panels of columns, zero-padded and aligned."""
    batch, columns = b.shape[:batch_rank], b.shape[-1]
    depth, width = math.prod(b.shape[batch_rank:-1]), _packed_width(b.dtype, columns)
    whole, rest = divmod(columns, width)
    count, nbytes = whole + bool(rest), _packed_bytes(b.dtype, depth, columns)
    packed = aligned_zeros(math.prod(batch) * nbytes).view(b.dtype)
    packed = packed.reshape(*batch, nbytes // b.itemsize)
    panels = packed[..., : count * depth * width].reshape(*batch, count, depth, width, copy=False)
    b = b.reshape(*batch, depth, columns)
    split = b[..., : whole * width].reshape(*batch, depth, whole, width)
    panels[..., :whole, :, :] = split.swapaxes(-2, -3)
    if rest:
        panels[..., whole, :, :rest] = b[..., whole * width :]
    return packed


def in_segments(a: View, first: int) -> tuple[View, list[int]]:
    """Merges the axes from `first` on. Those that don't make one run become a table of offsets."""
    (a,) = merge_axes([a], first, len(a.shape), is_exact=True)
    outer = zip(a.shape[first:-1], a.strides[first:-1], strict=True)
    offsets = itertools.product(*([i * step for i in range(size)] for size, step in outer))
    runs = a.restrided((*a.shape[:first], a.shape[-1]), (*a.strides[:first], a.strides[-1]))
    return runs, [sum(parts) for parts in offsets]


def multiply(
    node: Node, steps: Steps, a: View, b: View, addend: View | None, out: View, batch_rank: int
) -> None:
    """Emits the product, with the node's alpha, beta and activation.

    a is [batch..., rows..., depth...], b is [batch..., depth..., columns], and addend and out
    are [batch..., rows..., columns].
    """
    last, columns = len(out.shape) - 1, out.shape[-1]
    depth = math.prod(a.shape[last:])
    if addend is not None and columns > 1 and addend.strides[-1] not in (0, out.dtype.itemsize):
        addend = steps.contiguous(addend)

    is_constant = b.is_constant
    if is_constant:
        variant = ("packed", tiers.active.name, batch_rank)
        b = steps.context.derive(b, variant, partial(_pack, batch_rank=batch_rank))
    else:
        matrix = (*b.shape[:batch_rank], depth, columns)
        b = b.reshaped(matrix) or steps.contiguous(b).flattened(*matrix)

    a, segments = in_segments(a, last)
    out, a, *addends = merge_axes([out, a] + ([addend] if addend else []), batch_rank, last)

    attrs = node.attrs
    epilogue = attrs.get("alpha", 1.0), attrs.get("beta", 1.0), attrs.get("activation")
    params = params_of(
        _simd.gemm_params(*epilogue, batch_rank, is_constant, len(segments)), segments
    )
    kernel = Kernel("gemm", tiers.active.address("gemm", out.dtype))
    cost = cost_of(tuning.MULTIPLY_ADD_NS, out.size * depth)
    task = TaskDef(kernel, [a, b, *addends], [out], params, (), cost)
    slices = _slices(task, steps.slice_count(cost), batch_rank, depth)
    steps.add_concurrent(slices if is_constant else map(_with_room_to_pack, slices))


def _with_room_to_pack(task: TaskDef) -> TaskDef:
    b = task.inputs[1]
    room = View.workspace(_packed_bytes(b.dtype, *b.shape[-2:]))
    return task._replace(workspace=[room])


def _slices(task: TaskDef, count: int, batch_rank: int, depth: int) -> Iterator[TaskDef]:
    """Cuts the product for threads: by batch if that divides well, and otherwise by rows or by
    columns, whichever are more, since every slice reads the whole of the other factor."""
    (a, b, *addends), (out,) = task.inputs, task.outputs
    if count == 1:
        yield task
        return
    last, panel = len(out.shape) - 1, tiers.active.panel_bytes // out.dtype.itemsize
    grains = dict.fromkeys(range(last - 1), 1) | {last - 1: ROW_GRAIN, last: _PANEL_GRAIN * panel}
    order = [*range(last + 1)]
    shape = [*map(example, out.shape)]
    if math.prod(shape[batch_rank:last]) <= shape[last]:
        order.insert(batch_rank, order.pop())
    axis = best_axis({axis: shape[axis] // grains[axis] for axis in order}, count)
    for start, length in spans(out.shape[axis], count, grains[axis]):
        out_part, *addend_parts = (view.sliced(axis, start, length) for view in (out, *addends))
        a_part = a if axis == last else a.sliced(axis, start, length)
        if axis < last:
            b_part = b.sliced(axis, start, length) if axis < batch_rank else b
        elif not b.is_constant:
            b_part = b.sliced(batch_rank + 1, start, length)
        else:
            b_part = b.sliced(batch_rank, start * depth, length * depth)
        inputs, cost = [a_part, b_part, *addend_parts], share_of(task.cost, length, out.shape[axis])
        yield task._replace(inputs=inputs, outputs=[out_part], cost=cost)
