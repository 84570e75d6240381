"""Elementwise operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

import numpy as np

from ge_core.engines.numpy.loops import division_loop, ufunc_loop
from ge_core.engines.recipes import Recipe, Recipes, axes_like_inputs
from ge_core.engines.steps import Loop, Steps, scalar, with_long_rows
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind
from ge_core.graph.types import DType
from ge_core.graph.view import View, iteration_space, memory_order
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops.elementwise import RELU, loop_dtypes

_dtype_of = attrgetter("dtype")
# These loops give the same results at any stride, and are slow to start on each row.
_EXACT = {
    np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.logical_and,
    np.logical_or, _ufuncs.where,
}  # fmt: skip


@lru_cache(maxsize=1024)
def _resolve(ufunc: np.ufunc, *given: DType) -> tuple[Loop, Sequence[DType]]:
    """The loop that NumPy picks for inputs of these dtypes, and that loop's own dtypes."""
    dtypes = tuple(loop_dtypes(ufunc, given))
    return ufunc_loop(ufunc, dtypes), dtypes


def _apply(steps: Steps, ufunc: np.ufunc, inputs: list[View], outputs: list[View]) -> None:
    """Adds the tasks that run a ufunc's loop, with any casts and copies that it needs."""
    loop, dtypes = _resolve(ufunc, *map(_dtype_of, inputs))
    first, count, operands = outputs[0], len(inputs), []
    for i, view in enumerate(inputs):
        operands.append(steps.converted(view, dtypes[i]).broadcast(first.shape))
    # Only ONNX's Pow on mixed dtypes computes in another dtype than it returns.
    results = outputs
    if first.dtype != dtypes[count]:
        results = [View.allocate(dtypes[-1], first.shape, memory_order(first))]
    operands = iteration_space(operands + results, results[0])
    if ufunc in _EXACT:
        operands = with_long_rows(operands)
    else:
        for i, view in enumerate(operands[:count]):
            # NumPy's last bit can depend on the stride, and we promise the contiguous result.
            if view.strides[-1] not in (0, view.dtype.itemsize) and view.dtype.kind in "fc":
                operands[i] = View.allocate(view.dtype, view.shape)
                steps.copy((view, operands[i]))
    steps.run_loop(loop, operands, count)
    if results is not outputs:
        steps.cast(results[0], first)


def _elementwise(node: Node, steps: Steps) -> None:
    op, inputs = node.op, [edge.view for edge in node.operands]
    outputs = [edge.view for edge in node.outputs]
    if op.ufunc is None:
        _apply(steps, np.maximum, [*inputs, scalar(0, inputs[0].dtype)], outputs)
    elif op.ufunc is np.divide and not op.follows_numpy:
        steps.map(division_loop(outputs[0].dtype), inputs, outputs)
    elif len(inputs) < op.ufunc.nin:
        steps.copy((inputs[0], outputs[0]))
    else:
        _apply(steps, op.ufunc, inputs[: op.ufunc.nin], outputs)
        for further in inputs[op.ufunc.nin :]:
            _apply(steps, op.ufunc, [outputs[0], further], outputs)


RECIPES: Recipes = {
    Kind.ELEMENTWISE: Recipe(
        _elementwise,
        supports=lambda node: node.op.ufunc is not None or node.op is RELU,
        axes=axes_like_inputs,
    ),
}
