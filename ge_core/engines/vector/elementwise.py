"""Arithmetic, which equals NumPy's bit for bit, ONNX's activations, and casts."""

from __future__ import annotations

from functools import cache

import numpy as np

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.recipes import Recipe, Recipes, axes_like_inputs
from ge_core.engines.steps import Loop, Steps
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind, Operator
from ge_core.graph.types import DType
from ge_core.kernels import _loops
from ge_core.ops.elementwise import CAST, ERF, GELU, GELU_TANH, HARD_SWISH, RELU, SIGMOID, TANH

_EXACT: dict[np.ufunc | None, str] = {
    getattr(np, name): name
    for name in ["add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt"]
}
# np.tanh isn't here: NumPy code gets NumPy's bits.
ACTIVATIONS = {
    RELU: "relu",
    SIGMOID: "sigmoid",
    TANH: "tanh",
    ERF: "erf",
    HARD_SWISH: "hard_swish",
    GELU: "gelu",
    GELU_TANH: "gelu_tanh",
}


def _loop_name(op: Operator) -> str | None:
    return _EXACT.get(op.ufunc) or ACTIVATIONS.get(op)


def _supports(node: Node) -> bool:
    ufunc, dtype = node.op.ufunc, node.outputs[0].dtype
    return (
        _loop_name(node.op) is not None
        and tiers.has_simd_dtype(node)
        and len(node.inputs) == (1 if ufunc is None else ufunc.nin)
        and all(edge.dtype == dtype for edge in node.operands)
    )


@cache
def named_loop(name: str, dtype: DType, isa: str) -> Loop:
    tier = tiers.USABLE[isa]
    flat_kernels = {}
    for function, *_ in tier.functions:
        prefix, *steps = str(function).split()
        if prefix == name and steps:
            strides = tuple(int(step) * dtype.itemsize for step in steps)
            flat_kernels[strides] = tier.address(str(function), dtype)
    params = _loops.loop_params(tier.address(name, dtype), 0)
    return Loop(name, params, tuning.ELEMENT_NS, flat_kernels=flat_kernels)


def vector_loop(node: Node) -> Loop | None:
    dtype = node.outputs[0].dtype
    return named_loop(_loop_name(node.op), dtype, tiers.active.name) if _supports(node) else None


def _elementwise(node: Node, steps: Steps) -> None:
    out = node.outputs[0].view
    loop = named_loop(_loop_name(node.op), out.dtype, tiers.active.name)
    steps.map(loop, [edge.view for edge in node.operands], [out])


def _cast(node: Node, steps: Steps) -> None:
    steps.cast(node.input(0).view, node.outputs[0].view)


RECIPES: Recipes = {
    Kind.ELEMENTWISE: Recipe(_elementwise, _supports, axes_like_inputs),
    CAST: Recipe(_cast, axes=axes_like_inputs),
}
