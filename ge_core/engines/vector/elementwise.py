"""Arithmetic, which equals NumPy's bit for bit, ONNX's activations, and casts."""

from __future__ import annotations

import numpy as np

from ge_core import _loops, tuning
from ge_core.engines.recipes import Recipe, axes_like_inputs
from ge_core.engines.steps import Loop, Steps
from ge_core.engines import tiers
from ge_core.graph.ir import Node
from ge_core.graph.operator import Operator

_EXACT = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.square, np.sqrt}
# np.tanh isn't here: NumPy code gets NumPy's bits.
ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh"}


def _loop_name(op: Operator) -> str | None:
    if op.ufunc in _EXACT:
        return op.ufunc.__name__
    return None if op.follows_numpy else ACTIVATIONS.get(op.name)


def _supports(node: Node) -> bool:
    ufunc, dtype = node.op.ufunc, node.outputs[0].dtype
    return (
        _loop_name(node.op) is not None
        and tiers.has_simd_dtype(node)
        and len(node.inputs) == (1 if ufunc is None else ufunc.nin)
        and all(edge.dtype == dtype for edge in node.inputs)
    )


def _elementwise(node: Node, steps: Steps) -> None:
    name, out = _loop_name(node.op), node.outputs[0].view
    assert name is not None
    params = _loops.loop_params(tiers.active.address(f"{name} loop", out.dtype), 0)
    loop = Loop(name, params, tuning.ELEMENT_NS, flat_kernel=tiers.active.address(name, out.dtype))
    steps.map(loop, [edge.view for edge in node.inputs], [out])


def _cast(node: Node, steps: Steps) -> None:
    steps.cast(node.inputs[0].view, node.outputs[0].view)


RECIPES = {
    "elementwise": Recipe(_elementwise, _supports, axes_like_inputs),
    "Cast": Recipe(_cast, axes=axes_like_inputs),
}
