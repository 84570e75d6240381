"""Work along axes. A reduction runs a binary loop with a stride of zero on its output."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.costs import cost_of
from ge_core.engines.numpy.loops import binary_loop, division_loop
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import cut
from ge_core.engines.steps import Loop, Steps, scalar, with_long_rows
from ge_core.engines.sums import levels
from ge_core.errors import GraphError
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import any_open, example, highest
from ge_core.graph.types import FLOAT32, DType
from ge_core.graph.view import View, iteration_space, memory_order, merge_axes
from ge_core.kernels import _sorting, _sums
from ge_core.ops.reduce import ARGSORT, SORT, TOP_K, reduced_axes

_FIND_EXTREMES = Kernel("find_extremes", _sorting.KERNELS["find_extremes"])
_SUM_IN_BLOCKS = Kernel("add", _sums.KERNELS["sum_in_blocks"])


def identity_of(ufunc: np.ufunc, dtype: DType) -> object:
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)
    bounds: tuple[Any, Any] = (-np.inf, np.inf)
    if dtype.kind == "b":
        bounds = False, True
    elif dtype.kind == "c":
        bounds = complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    elif dtype.kind in "iu":
        bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
    return bounds[ufunc is np.minimum]


def reduce_into(steps: Steps, ufunc: np.ufunc, source: View, total: View, stretched: View) -> None:
    """Adds the tasks that reduce `source` into `total`. `stretched` is `total` in the source's
    shape, with a stride of 0 along the axes to reduce."""
    steps.copy((scalar(identity_of(ufunc, total.dtype), total.dtype), total))
    if not source.size:
        return
    is_exact = rounds(ufunc, total.dtype) and not _has_one_order(stretched)
    operands = iteration_space([stretched, source, stretched], source, is_exact)
    if not operands[0].strides[-1]:
        operands = with_long_rows(operands, is_exact)
    loop = binary_loop(ufunc, total.dtype)
    if rounds_as_it_sums(ufunc, total.dtype) and highest(_scratch_bytes(operands[0])):
        _sum_in_blocks(steps, loop, operands[1], operands[0])
    else:
        steps.run_loop(loop, operands, 2)


def rounds(ufunc: np.ufunc | None, dtype: DType) -> bool:
    """Whether a reduction's result depends on its order."""
    return ufunc in (np.add, np.multiply) and dtype.kind in "fc"


def _has_one_order(total: View) -> bool:
    """Whether the terms meet in the same order however the other axes are joined or swapped. NumPy
    adds fewer than eight reals one by one, and a row of more than SHORT_ROW is never swapped."""
    reduced = [
        n for n, stride in zip(total.shape, total.strides, strict=True) if not stride and n != 1
    ]
    if len(reduced) != 1 or any_open(reduced) or total.dtype.kind != "f":
        return False
    return not 8 <= reduced[0] <= tuning.SHORT_ROW


def rounds_as_it_sums(ufunc: np.ufunc, dtype: DType) -> bool:
    return ufunc is np.add and dtype.kind in "fc"


def _scratch_bytes(total: View) -> int:
    """The bytes for the partial sums of a sum in blocks, or 0 if the sums are too short to need
    any. NumPy's loop already sums the last axis in pairs."""
    axes = [*zip(total.shape, total.strides, strict=True)]
    totals = math.prod(size for size, stride in axes if stride)
    return (
        levels(*(size for size, stride in axes[:-1] if not stride)) * totals * total.dtype.itemsize
    )


def _sum_in_blocks(steps: Steps, add: Loop, source: View, total: View) -> None:
    cost = cost_of(tuning.ELEMENT_NS, source.size)
    task = TaskDef(_SUM_IN_BLOCKS, [total, source], [total], add.params, (), cost)
    kept = [axis for axis, stride in enumerate(total.strides) if stride]
    steps.add_concurrent(
        part._replace(workspace=[View.workspace(_scratch_bytes(part.outputs[0]))])
        for part in cut(task, kept, steps.slice_count(cost))
    )


def _combine(node: Node, steps: Steps, source: View, total: View) -> None:
    ufunc, axes = node.op.ufunc, reduced_axes(node.inputs, node.attrs)
    assert ufunc is not None
    kept = total
    for axis in () if node.attrs["keepdims"] else sorted(axes):
        kept = kept.with_unit_axis(axis)
    reduce_into(steps, ufunc, source, total, kept.broadcast(source.shape))


def _axes_like_source(node: Node) -> list[int] | None:
    """Orders the result's axes in memory like the source's, so that pooling keeps channels
    innermost."""
    source, axes = node.input(0).view, reduced_axes(node.inputs, node.attrs)
    kept = [axis for axis in range(len(source.shape)) if node.attrs["keepdims"] or axis not in axes]
    if source.is_contiguous or 0 in source.strides:
        return None
    return [kept.index(axis) for axis in memory_order(source) if axis in kept]


def _reduce(node: Node, steps: Steps) -> None:
    source, out = node.input(0).view, node.outputs[0].view
    if out.dtype != np.float16 or node.op.ufunc not in (np.add, np.multiply):
        return _combine(node, steps, source, out)
    total = View.allocate(FLOAT32, out.shape)  # a float16 sum would stall at 2048 ones
    _combine(node, steps, steps.converted(source, FLOAT32), total)
    return steps.cast(total, out)


def _mean(node: Node, steps: Steps) -> None:
    source, out = node.input(0).view, node.outputs[0].view
    # Wide enough for the sum and the count.
    dtype = np.promote_types(out.dtype, {"i": "i8", "u": "u8"}.get(out.dtype.kind, FLOAT32))
    total = out if dtype == out.dtype else View.allocate(dtype, out.shape)
    _combine(node, steps, steps.converted(source, dtype), total)
    count = math.prod(source.shape[axis] for axis in reduced_axes(node.inputs, node.attrs))
    steps.map(division_loop(dtype), [total, steps.number(count, dtype)], [total])
    if total is not out:
        steps.cast(total, out)


def _extreme(node: Node, steps: Steps) -> None:
    source, out = node.input(0).view, node.outputs[0].view
    rank, from_end = len(source.shape), node.attrs["select_last_index"]
    axis = node.attrs["axis"] % rank
    length = source.shape[axis]
    if from_end:
        source = source.sliced(axis, length - 1, length, -1)
    rows = steps.contiguous(source.transposed([*range(axis), *range(axis + 1, rank), axis]))
    params = _sorting.extreme_params(source.dtype, node.op.ufunc is np.maximum, from_end)
    cost = cost_of(tuning.ELEMENT_NS, source.size)
    rows, out = rows.flattened(out.size, length), out.flattened(out.size)
    steps.add_sliced(TaskDef(_FIND_EXTREMES, [rows], [out], params, (), cost), [0])


def _running(node: Node, steps: Steps) -> None:
    source, out, axis = node.input(0).view, node.outputs[0].view, node.attrs["axis"]
    assert node.op.ufunc is not None
    rest = source.shape[axis] - 1
    steps.copy((source.sliced(axis, 0, 1), out.sliced(axis, 0, 1)))
    if rest:
        views = [out.sliced(axis, 0, rest), source.sliced(axis, 1, rest), out.sliced(axis, 1, rest)]
        # The axis stays one of its own: loops expect operands one element apart, or disjoint.
        if math.prod(out.shape[axis + 1 :]) > 1:
            views = merge_axes(views, axis + 1, len(out.shape))
        else:
            views = [
                view.restrided(view.shape[: axis + 1], view.strides[: axis + 1]) for view in views
            ]
        steps.run_loop(binary_loop(node.op.ufunc, out.dtype), views, 2, is_running=True)


def _sort_into(steps: Steps, name: str, source: View, out: View, stable: bool) -> None:
    address = _sorting.sort_address(source.dtype, name == "argsort", stable)
    if not address:
        raise GraphError(f"NumPy {np.__version__} exposes no compiled {name} for {source.dtype}")
    shape = out.size // out.shape[-1], out.shape[-1]
    inputs = [steps.contiguous(source).flattened(*shape)] if name == "argsort" else []
    if not inputs:
        steps.copy((source, out))
    kernel = Kernel(name, _sorting.KERNELS[name], can_fail=True)
    cost = cost_of(tuning.NUMPY_ELEMENT_NS * example(shape[1]).bit_length(), out.size)
    steps.add_sliced(TaskDef(kernel, inputs, [out.flattened(*shape)], address, (), cost), [0])


def _sort(node: Node, steps: Steps) -> None:
    name = "sort" if node.op is SORT else "argsort"
    _sort_into(steps, name, node.input(0).view, node.outputs[0].view, node.attrs["stable"])


def _top(node: Node, steps: Steps) -> None:
    """TopK, by sorting whole rows."""
    rank = len(node.input(0).sizes)
    axis, last = node.attrs["axis"] % rank, rank - 1
    order = [*range(axis), *range(axis + 1, rank), axis]
    rows, values, indices = (e.view.transposed(order) for e in (node.input(0), *node.outputs))
    length, count = rows.shape[-1], values.shape[-1]
    # Sorted backwards and read backwards, the largest come first, and ties by lowest index.
    first, step = (length - 1, -1) if node.attrs["largest"] else (0, 1)
    rows = rows.sliced(last, first, length, step)
    for name, out in (("sort", values), ("argsort", indices)):
        whole = View.allocate(out.dtype, rows.shape)
        _sort_into(steps, name, rows, whole, stable=out is indices)
        best = whole.sliced(last, first, count, step)
        if out is indices and first:
            last_index = steps.number(first, out.dtype)
            steps.map(binary_loop(np.subtract, out.dtype), [last_index, best], [out])
        else:
            steps.copy((best, out))


RECIPES: Recipes = {
    Kind.REDUCTION: Recipe(_reduce, axes=_axes_like_source),
    Kind.MEAN: Recipe(_mean, axes=_axes_like_source),
    Kind.ARG_EXTREME: Recipe(_extreme),
    Kind.ACCUMULATION: Recipe(_running),
    TOP_K: Recipe(_top),
    SORT: Recipe(_sort),
    ARGSORT: Recipe(_sort),
}
