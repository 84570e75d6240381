"""Reductions, which run a binary loop with a stride of zero on its output, and ArgMax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge_core import _loops, tuning
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.numpy.loops import division_loop, ufunc_loop
from ge_core.engines.recipes import Recipe
from ge_core.engines.steps import Steps, scalar
from ge_core.graph.ir import Node
from ge_core.graph.types import FLOAT32, DType
from ge_core.graph.view import View, iteration_space
from ge_core.ops.reduce import reduced_axes

_FIND_EXTREMES = Kernel("find_extremes", _loops.KERNELS["find_extremes"])


def _identity(ufunc: np.ufunc, dtype: DType) -> object:
    if ufunc.identity is not None:
        return ufunc.identity
    bounds: tuple[Any, Any] = (-np.inf, np.inf)
    if dtype.kind == "b":
        bounds = False, True
    elif dtype.kind == "c":
        bounds = complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    elif dtype.kind in "iu":
        bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
    return bounds[ufunc is np.minimum]


def _accumulate(node: Node, steps: Steps, source: View, total: View) -> None:
    ufunc, axes = node.op.ufunc, reduced_axes(node.inputs, node.attrs)
    assert ufunc is not None
    steps.copy((scalar(_identity(ufunc, total.dtype), total.dtype), total))
    if source.size:
        kept = total.flattened(*(1 if axis in axes else n for axis, n in enumerate(source.shape)))
        stretched = kept.broadcast(source.shape)
        operands = iteration_space([stretched, source, stretched], source)
        steps.run_loop(ufunc_loop(ufunc, (total.dtype,) * 3), operands, 2)


def _reduce(node: Node, steps: Steps) -> None:
    source, out = node.inputs[0].view, node.outputs[0].view
    if out.dtype != np.float16:
        return _accumulate(node, steps, source, out)
    total = View.allocate(FLOAT32, out.shape)  # a float16 sum would stall at 2048 ones
    _accumulate(node, steps, steps.converted(source, FLOAT32), total)
    return steps.cast(total, out)


def _mean(node: Node, steps: Steps) -> None:
    source, out = node.inputs[0].view, node.outputs[0].view
    # Wide enough for the sum and the count.
    dtype = np.promote_types(out.dtype, {"i": "i8", "u": "u8"}.get(out.dtype.kind, FLOAT32))
    total = out if dtype == out.dtype else View.allocate(dtype, out.shape)
    _accumulate(node, steps, steps.converted(source, dtype), total)
    count = math.prod(source.shape[axis] for axis in reduced_axes(node.inputs, node.attrs))
    steps.map(division_loop(dtype), [total, scalar(count, dtype)], [total])
    if total is not out:
        steps.cast(total, out)


def _extreme(node: Node, steps: Steps) -> None:
    source, out = node.inputs[0].view, node.outputs[0].view
    rank, from_end = len(source.shape), node.attrs["select_last_index"]
    axis = node.attrs["axis"] % rank
    length = source.shape[axis]
    if from_end:
        source = source.sliced(axis, length - 1, length, -1)
    rows = steps.contiguous(source.transposed([*range(axis), *range(axis + 1, rank), axis]))
    params = _loops.extreme_params(source.dtype, node.op.ufunc is np.maximum, from_end)
    cost = tuning.ELEMENT_NS * source.size
    steps.add(TaskDef(_FIND_EXTREMES, [rows.flattened(out.size, length)], [out], params, (), cost))


RECIPES = {"reduce": Recipe(_reduce), "mean": Recipe(_mean), "extreme": Recipe(_extreme)}
