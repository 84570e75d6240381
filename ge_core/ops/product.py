"""Matrix products.

The optimiser may give either an "activation" attribute, and MatMul an addend as third input.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Operator
from ge_core.graph.types import Shape, format_shape
from ge_core.ops import rules
from ge_core.ops.composite import in_float32
from ge_core.ops.rules import ANY, FLOAT, equal_dims


class Activation(NamedTuple):
    """What a product does to its results last. The numbers are for "clip" and "leaky_relu"."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    slope: float = 0.0


def _matmul(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    a, b = inputs[0].dims, inputs[1].dims
    if not a or not b:
        raise GraphError("a matrix product takes no scalar")
    equal_dims(a[-1], b[-2] if len(b) > 1 else b[0], "the inner sizes")
    return [(*rules.broadcast([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))]


def _gemm(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    a, b, c = inputs[0].dims, inputs[1].dims, inputs[2]
    if not a or len(b) != 2:
        raise GraphError("B must be a matrix, and A not a scalar")
    *rows, a_depth = (*a[:-2], *a[:-3:-1]) if attrs["transA"] else a
    b_depth, columns = b[::-1] if attrs["transB"] else b
    equal_dims(a_depth, b_depth, "the inner sizes")
    if c is not None and not rules.broadcasts_into(c.dims, (*rows, columns)):
        raise GraphError(f"C doesn't broadcast to {format_shape((*rows, columns))}")
    return [(*rows, columns)]


MATMUL = Operator("MatMul", ("A", "B"), rules.all_alike(ANY), _matmul, ("vector", "numpy"))
GEMM = Operator(
    "Gemm",
    ("A", "B", "C?"),
    rules.all_alike(FLOAT),
    _gemm,
    ("vector",),
    attributes={
        "alpha": (rules.real, 1.0),
        "beta": (rules.real, 1.0),
        "transA": (rules.flag, False),
        "transB": (rules.flag, False),
    },
    expand=in_float32,
)

OPERATORS = [MATMUL, GEMM]
