"""Arranges operands for integer_gemm.hpp, and packs its weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ge_core import tuning
from ge_core._chain import DTYPE_CODES
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of, share_of
from ge_core.engines.matrices import as_matrices
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import best_axis, spans
from ge_core.engines.steps import Steps, scalar
from ge_core.engines.vector.conv import by_group, channels_last, unfolded
from ge_core.engines.vector.gemm import ROW_GRAIN, in_segments
from ge_core.graph.ir import Node
from ge_core.graph.sizes import example
from ge_core.graph.types import FLOAT32, Array, DType
from ge_core.graph.view import View, aligned_zeros, merge_axes
from ge_core.kernels.simd import _simd
from ge_core.kernels.simd._simd import IntegerResult
from ge_core.ops.quantised import INT32, INTEGER_CONV, INTEGER_MATMUL


def _flip(dtype: DType) -> int:
    """The offset that makes a byte of this dtype unsigned."""
    return 128 * (dtype.kind == "i")


def _signed(b: Array) -> Array:
    """The weights as int8 [groups, depth, columns]. Unsigned weights have 128 subtracted."""
    b = b.reshape(len(b), -1, b.shape[-1])
    return b if b.dtype.kind == "i" else (b ^ 128).view(np.int8)


def _padded_columns(columns: int) -> int:
    lanes = tiers.active.vector_bytes // INT32.itemsize
    return -(-columns // lanes) * lanes


def _pack(b: Array, run: int) -> Array:
    """Packs the weights into panels of [depth / run, columns, run]. The last panel has only as many
    vectors as it needs."""
    groups, depth, columns = (b := _signed(b)).shape
    runs, width = -(-depth // run), _padded_columns(columns)
    b = np.pad(b, [(0, 0), (0, runs * run - depth), (0, width - columns)])
    words = np.empty((groups, runs, width, run), np.int8)
    for place in range(run):
        words[..., place] = b[:, place::run]
    packed, step = aligned_zeros(b.size).reshape(groups, -1), tiers.active.integer_panel_columns
    for first in range(0, width, step):
        panel = words[:, :, first : first + step].reshape(groups, runs, -1)
        packed[:, first * runs * run :][:, : panel[0].size].reshape(panel.shape)[...] = panel
    return packed


def _terms(b: Array, zeros: Array, bias: Array) -> Array:
    groups, _, columns = (b := _signed(b)).shape
    terms = np.zeros((groups, 3, _padded_columns(columns)), INT32)
    for row, term in enumerate([b.sum(1, INT32).ravel(), zeros, bias]):
        terms[:, row, :columns] = np.broadcast_to(term, groups * columns).reshape(groups, columns)
    return terms


def _params(node: Node, has_zeros: bool, segment_count: int) -> bytes:
    rounding, dtype = node.attrs.get("rounding"), node.outputs[0].dtype
    result = IntegerResult.SUMS if dtype == INT32 else IntegerResult.FLOATS
    zero, scale = rounding or (np.uint8(0), None)
    if rounding is not None:
        result = IntegerResult.QUANTISED if scale is None else IntegerResult.DEQUANTISED
    return _simd.integer_gemm_params(
        node.attrs.get("activation"),
        result=result,
        out_scale=scale or 0,
        out_zero=int(zero) + _flip(zero.dtype),
        out_flip=_flip(zero.dtype),
        a_flip=_flip(node.input(0).dtype),
        b_has_zeros=has_zeros,
        segment_count=segment_count,
    )


def _slices(task: TaskDef, count: int) -> Iterator[TaskDef]:
    """Cuts the product for threads: by rows, or by whole panels if there are fewer rows than
    columns."""
    (a, b, terms, zero, scales, *addends), (out,) = task.inputs, task.outputs
    last, shape = len(out.shape) - 1, [*map(example, out.shape)]
    is_wide = math.prod(shape[1:last]) <= shape[last]
    grains = dict.fromkeys(range(1, last), 1) | {last - 1: ROW_GRAIN}
    grains = {last: tiers.active.integer_panel_columns} if is_wide else grains
    axis = best_axis({axis: shape[axis] // grain for axis, grain in grains.items()}, count)
    for start, length in spans(out.shape[axis], count, grains[axis]):
        if is_wide:
            depth, width = b.shape[1] // terms.shape[2], _padded_columns(length)
            weights = b.sliced(1, start * depth, width * depth), terms.sliced(2, start, width)
            inputs = [a, *weights, zero, scales.sliced(1, start, length)]
        else:
            inputs = [a.sliced(axis, start, length), b, terms, zero, scales]
        *addend_parts, part = (view.sliced(axis, start, length) for view in (*addends, out))
        cost = share_of(task.cost, length, out.shape[axis])
        yield task._replace(inputs=[*inputs, *addend_parts], outputs=[part], cost=cost)


def _multiply(node: Node, steps: Steps, a: View, b: View, addend: View | None, out: View) -> None:
    """Adds an integer matrix product. The operands are as for gemm.multiply, with one batch
    axis."""
    has_vnni = ("vnni_gemm", DTYPE_CODES[INT32]) in tiers.active.functions
    name, run = ("vnni_gemm", 4) if has_vnni else ("integer_gemm", 2)
    last, (groups, *_, columns) = len(out.shape) - 1, out.shape
    depth, scale = math.prod(a.shape[last:]), node.inputs[5]
    zeros = np.asarray(node.input(3).data, INT32) - (128 - _flip(b.dtype))
    bias, derive = np.asarray(node.input(4).data), steps.context.derive
    variant = tiers.active.name, zeros.tobytes(), bias.tobytes()
    terms = derive(b, variant, partial(_terms, zeros=zeros, bias=bias))
    packed = derive(b, (tiers.active.name, name), partial(_pack, run=run))

    scales = scalar(1, FLOAT32) if scale is None else steps.contiguous(scale.view)
    scales = scales.flattened(*(groups, columns) if scales.size > 1 else ())
    if addend is not None and columns > 1 and addend.strides[-1] not in (0, FLOAT32.itemsize):
        addend = steps.contiguous(addend)
    a, segments = in_segments(a, last)
    if a.strides[-1] != 1:  # the kernel copies runs of bytes, so each of these is one by itself
        segments = [start + i * a.strides[-1] for start in segments for i in range(a.shape[-1])]
        a = a.sliced(last, 0, 1)
    out, a, *addends = merge_axes([out, a] + ([addend] if addend else []), 1, last)
    inputs = [a, packed, terms, node.input(2).view, scales.broadcast((groups, columns)), *addends]
    params = params_of(_params(node, bool(zeros.any()), len(segments)), segments)
    cost = cost_of(tuning.MULTIPLY_ADD_NS / run, out.size * depth)
    task = TaskDef(Kernel(name, tiers.active.address(name, INT32)), inputs, [out], params, (), cost)
    block_bytes = _simd.INTEGER_BLOCK_ROWS * 4 * -(-depth // run)
    count = steps.slice_count(cost)
    steps.add_concurrent(
        part._replace(workspace=[View.workspace(block_bytes)])
        for part in (_slices(task, count) if count > 1 else [task])
    )


def _addend(node: Node) -> View | None:
    return None if node.inputs[6] is None else node.input(6).view.broadcast(node.outputs[0].sizes)


def _matmul(node: Node, steps: Steps) -> None:
    (a, _, out), addend = as_matrices(node, node.outputs[0].view), _addend(node)
    a = a if a.strides[-1] == 1 else steps.contiguous(a)
    addend = addend and as_matrices(node, addend)[2].with_unit_axis(0)
    a, b, out = (view.with_unit_axis(0) for view in (a, node.input(1).view, out))
    _multiply(node, steps, a, b, addend, out)


def _conv(node: Node, steps: Steps) -> None:
    a, b = unfolded(node, steps, node.input(2).view)
    addend, groups = _addend(node), node.attrs["group"]
    _multiply(
        node,
        steps,
        a,
        b,
        addend and by_group(addend, groups),
        by_group(node.outputs[0].view, groups),
    )


RECIPES: Recipes = {
    INTEGER_MATMUL: Recipe(_matmul),
    INTEGER_CONV: Recipe(_conv, axes=channels_last),
}
