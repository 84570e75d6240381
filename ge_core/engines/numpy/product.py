"""Generalised ufuncs, and MatMul for the dtypes that the vector engine lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef, params_of
from ge_core.engines.costs import cost_of
from ge_core.engines.matrices import as_matrices
from ge_core.engines.numpy.loops import binary_loop, loop_address
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.slices import cut
from ge_core.engines.steps import Steps, scalar
from ge_core.engines.sums import levels
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import example
from ge_core.graph.view import View, merge_axes
from ge_core.kernels import _loops, _sums
from ge_core.ops.gufunc import core_names
from ge_core.ops.product import MATMUL

_MULTIPLY_IN_BLOCKS = Kernel("matmul", _sums.KERNELS["multiply_in_blocks"])
# By dtype code, the depth up to which NumPy's own loop is accurate enough. It sums float16 in
# float32, which has 13 more bits.
_MOST_TERMS = {"e": _sums.BLOCK_TERMS << 13, "F": _sums.BLOCK_TERMS, "D": _sums.BLOCK_TERMS}
_LONGEST_COSTED_AXIS = 1024  # so that an open cost doesn't overflow


def _run_cores(
    steps: Steps, ufunc: np.ufunc, views: Sequence[View], outer_rank: int, sizes: Sequence[int]
) -> None:
    """Adds the task of a generalised ufunc. The views share their first `outer_rank` axes, and
    `sizes` are those of its signature."""
    merged = merge_axes(views, 0, outer_rank)
    outer_rank += len(merged[0].shape) - len(views[0].shape)
    address, data = loop_address(ufunc, tuple(view.dtype for view in views))
    params = params_of(_loops.core_loop_params(address, data, outer_rank, len(sizes)), sizes)
    # As for a matrix product; too high an estimate only lets go of the GIL.
    work = math.prod(merged[0].shape[:outer_rank]) * math.prod(sizes)
    longest = min(max(map(example, sizes), default=1), _LONGEST_COSTED_AXIS)
    cost = cost_of(tuning.NUMPY_ELEMENT_NS * longest, work)
    kernel = Kernel(ufunc.__name__, _loops.KERNELS["map_cores"], can_fail=True)
    inputs, outputs = merged[: ufunc.nin], merged[ufunc.nin :]
    task = TaskDef(kernel, inputs, outputs, params, (), cost)
    steps.add_sliced(task, range(outer_rank))


def _gufunc(node: Node, steps: Steps) -> None:
    ufunc = node.op.ufunc
    assert ufunc is not None
    names, first = core_names(ufunc), node.outputs[0].sizes
    outer = first[: len(first) - len(names[ufunc.nin])]
    views, sizes = [], dict[str, int]()
    for edge, core in zip((*node.operands, *node.outputs), names, strict=True):
        core_shape = edge.sizes[len(edge.sizes) - len(core) :]
        sizes.update(zip(core, core_shape, strict=True))
        views.append(edge.view.broadcast(outer + core_shape))
    _run_cores(steps, ufunc, views, len(outer), [*sizes.values()])


def _multiply_in_blocks(steps: Steps, a: View, b: View, out: View) -> None:
    """Adds a matrix product that sums in blocks, since NumPy's own loop would let the rounding
    error grow with the depth."""
    dtype, depth = out.dtype, a.shape[-1]
    params = b"".join(binary_loop(ufunc, dtype).params for ufunc in (np.matmul, np.add))
    cost = cost_of(tuning.NUMPY_ELEMENT_NS, out.size * depth)
    task = TaskDef(_MULTIPLY_IN_BLOCKS, [a, b], [out], params, (), cost)
    scratch_bytes = levels(depth) * math.prod(out.shape[-2:]) * dtype.itemsize
    steps.add_concurrent(
        part._replace(workspace=[View.workspace(scratch_bytes)])
        for part in cut(task, range(len(out.shape) - 2), steps.slice_count(cost))
    )


def _matmul(node: Node, steps: Steps) -> None:
    a, b, out = views = as_matrices(node, node.outputs[0].view)
    if a.shape[-1] == 0:
        steps.copy((scalar(0, out.dtype), out))
    elif out.dtype.char in _MOST_TERMS and a.shape[-1] > _MOST_TERMS[out.dtype.char]:
        _multiply_in_blocks(steps, a, b, out)
    else:
        _run_cores(steps, np.matmul, views, len(out.shape) - 2, (*a.shape[-2:], b.shape[-1]))


RECIPES: Recipes = {MATMUL: Recipe(_matmul), Kind.GUFUNC: Recipe(_gufunc)}
