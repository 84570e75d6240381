"""Generalised ufuncs, and MatMul for the dtypes that the vector engine lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ge_core import _loops, tuning
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.matrices import as_matrices
from ge_core.engines.numpy.loops import loop_address
from ge_core.engines.recipes import Recipe
from ge_core.engines.steps import Steps, scalar
from ge_core.graph.ir import Node
from ge_core.graph.view import View, merge_axes
from ge_core.ops.gufunc import core_names


def _run_cores(
    steps: Steps, ufunc: np.ufunc, views: Sequence[View], outer_rank: int, sizes: Sequence[int]
) -> None:
    """The views share their first `outer_rank` axes. `sizes` are those of the signature."""
    merged = merge_axes(views, 0, outer_rank)
    outer_rank += len(merged[0].shape) - len(views[0].shape)
    address, data = loop_address(ufunc, tuple(view.dtype for view in views))
    params = _loops.core_loop_params(address, data, outer_rank, sizes)
    # As for a matrix product; too high an estimate only lets go of the GIL.
    work = math.prod(merged[0].shape[:outer_rank]) * math.prod(sizes) * max(sizes, default=1)
    kernel = Kernel(ufunc.__name__, _loops.KERNELS["map_cores"], can_fail=True)
    inputs, outputs = merged[: ufunc.nin], merged[ufunc.nin :]
    task = TaskDef(kernel, inputs, outputs, params, (), tuning.NUMPY_ELEMENT_NS * work)
    steps.add_sliced(task, range(outer_rank))


def _gufunc(node: Node, steps: Steps) -> None:
    ufunc = node.op.ufunc
    assert ufunc is not None
    names, first = core_names(ufunc), node.outputs[0].sizes
    outer = first[: len(first) - len(names[ufunc.nin])]
    views, sizes = [], dict[str, int]()
    for edge, core in zip((*node.inputs, *node.outputs), names, strict=True):
        core_shape = edge.sizes[len(edge.sizes) - len(core) :]
        sizes.update(zip(core, core_shape, strict=True))
        views.append(edge.view.broadcast(outer + core_shape))
    _run_cores(steps, ufunc, views, len(outer), [*sizes.values()])


def _matmul(node: Node, steps: Steps) -> None:
    a, b, out = views = as_matrices(node, node.outputs[0].view)
    if a.shape[-1] == 0:
        steps.copy((scalar(0, out.dtype), out))
    else:
        _run_cores(steps, np.matmul, views, len(out.shape) - 2, (*a.shape[-2:], b.shape[-1]))


RECIPES = {"MatMul": Recipe(_matmul), "gufunc": Recipe(_gufunc)}
