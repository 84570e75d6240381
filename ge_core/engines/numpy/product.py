"""MatMul for the dtypes that the vector engine lacks."""

from __future__ import annotations

import numpy as np

from ge_core import _loops, tuning
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.matrices import as_matrices
from ge_core.engines.numpy.loops import loop_address
from ge_core.engines.recipes import Recipe
from ge_core.engines.steps import Steps, scalar
from ge_core.graph.ir import Node
from ge_core.graph.view import merge_axes

_MATMUL = Kernel("matmul", _loops.KERNELS["map_cores"], can_fail=True)


def _matmul(node: Node, steps: Steps) -> None:
    views = as_matrices(node, node.outputs[0].view)
    a, b, out = merge_axes(views, 0, len(views[0].shape) - 2)
    rows, depth = a.shape[-2:]
    if depth == 0:
        return steps.copy((scalar(0, out.dtype), out))
    address, data = loop_address(np.matmul, (out.dtype,) * 3)
    params = _loops.core_loop_params(address, data, len(a.shape) - 2, (rows, depth, b.shape[-1]))
    cost = tuning.NUMPY_ELEMENT_NS * out.size * depth
    return steps.add(TaskDef(_MATMUL, [a, b], [out], params, (), cost))


RECIPES = {"MatMul": Recipe(_matmul)}
