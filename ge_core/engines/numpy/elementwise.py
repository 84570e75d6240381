"""Elementwise operators."""

from __future__ import annotations

import numpy as np

from ge_core.engines.numpy.loops import division_loop, ufunc_loop
from ge_core.engines.recipes import Recipe, Recipes, axes_like_inputs
from ge_core.engines.steps import Steps, scalar
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind
from ge_core.graph.view import View, iteration_space, memory_order
from ge_core.ops.elementwise import RELU, loop_dtypes


def _apply(steps: Steps, ufunc: np.ufunc, inputs: list[View], outputs: list[View]) -> None:
    dtypes = loop_dtypes(ufunc, tuple(view.dtype for view in inputs))
    first = outputs[0]
    inputs = [
        steps.converted(view, dtype).broadcast(first.shape)
        for view, dtype in zip(inputs, dtypes, strict=False)
    ]
    # Only ONNX's Pow on mixed dtypes computes in another dtype than it returns.
    results = outputs
    if first.dtype != dtypes[ufunc.nin]:
        results = [View.allocate(dtypes[-1], first.shape, memory_order(first))]
    operands = iteration_space([*inputs, *results], results[0])
    for i, view in enumerate(operands[: ufunc.nin]):
        # NumPy's last bit can depend on the stride, and we promise the contiguous result.
        if view.dtype.kind in "fc" and view.strides[-1] not in (0, view.dtype.itemsize):
            row = View.allocate(view.dtype, view.shape)
            steps.copy((view, row))
            operands[i] = row
    steps.run_loop(ufunc_loop(ufunc, tuple(dtypes)), operands, ufunc.nin)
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
