"""Arithmetic, which equals NumPy's bit for bit, ONNX's activations, and casts."""

from __future__ import annotations

from functools import cache, lru_cache
from operator import attrgetter

import numpy as np

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.recipes import Recipe, Recipes, axes_like_inputs
from ge_core.engines.steps import Loop, Steps
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind, Operator
from ge_core.graph.types import DType
from ge_core.kernels import _loops
from ge_core.ops.elementwise import (
    CAST,
    ERF,
    GELU,
    GELU_TANH,
    HARD_SWISH,
    LEAKY_RELU,
    RELU,
    SIGMOID,
    SILU,
    TANH,
)
from ge_core.ops.quantised import DEQUANTISE, QUANTISE, REQUANTISE

_dtype_of, _view_of = attrgetter("dtype"), attrgetter("view")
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
    SILU: "silu",
    LEAKY_RELU: "leaky_relu",
    GELU: "gelu",
    GELU_TANH: "gelu_tanh",
}
_CONVERSIONS = {op: op.name for op in (QUANTISE, REQUANTISE, DEQUANTISE)}
_FUNCTIONS = {
    name: function
    for table in (_EXACT, ACTIVATIONS, _CONVERSIONS)
    for function, name in table.items()
}
# A flat kernel's name ends with the steps, in elements, of its inputs and its output.
_FLAT_STEPS = (1, 1), (1, 1, 1), (0, 1, 1), (1, 0, 1)


@cache
def named_loop(name: str, dtype: DType, isa: str) -> Loop:
    tier = tiers.USABLE[isa]
    flat_kernels = {
        tuple(step * dtype.itemsize for step in steps): address
        for steps in _FLAT_STEPS
        if (address := tier.find(" ".join([name, *map(str, steps)]), dtype))
    }
    params = _loops.loop_params(tier.address(name, dtype), 0)
    single = tier.single_kernel(name, dtype)
    return Loop(name, _FUNCTIONS[name], params, tuning.ELEMENT_NS, False, flat_kernels, single)


@lru_cache(maxsize=1024)
def _loop_for(op: Operator, isa: str, result: DType, *operands: DType) -> Loop | None:
    if op in _CONVERSIONS:
        return named_loop(op.name, operands[-1], isa)
    name = _EXACT.get(op.ufunc) or ACTIVATIONS.get(op)
    count = op.ufunc.nin if op.ufunc else len(op.inputs)
    fits = name is not None and result in tiers.SIMD_DTYPES and operands == (result,) * count
    return named_loop(name, result, isa) if fits else None


def vector_loop(node: Node) -> Loop | None:
    dtypes = map(_dtype_of, node.inputs)
    return _loop_for(node.op, tiers.active.name, node.outputs[0].dtype, *dtypes)


def _supports(node: Node) -> bool:
    return vector_loop(node) is not None


def _elementwise(node: Node, steps: Steps) -> None:
    loop = vector_loop(node)
    assert loop is not None
    steps.map(loop, [*map(_view_of, node.inputs)], [node.outputs[0].view])


def _cast(node: Node, steps: Steps) -> None:
    steps.cast(node.input(0).view, node.outputs[0].view)


RECIPES: Recipes = {
    Kind.ELEMENTWISE: Recipe(_elementwise, _supports, axes_like_inputs),
    CAST: Recipe(_cast, axes=axes_like_inputs),
}
