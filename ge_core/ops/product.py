"""Matrix products.

The optimiser may give either an "activation" attribute, and MatMul an addend as third input.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Operation, Operator
from ge_core.graph.types import Shape, format_shape
from ge_core.ops import rules
from ge_core.ops.batching import Batch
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


def _batch_matmul(b: Batch, node: Operation) -> Any:
    """With a shared matrix, the rows of the batch become those of one product."""
    left, right = node.operands
    if not b.varies(right) and len(right.dims) <= 2:
        return b.again(node, b.stacked(left))
    if not b.varies(left) and len(left.dims) <= 2 and len(right.dims) == 1:
        return b.again(node, b.stacked(right), b.Transpose(b.shared(left)))
    rank = max(len(left.dims), len(right.dims), 2)
    first = b.aligned(left, rank)
    if len(right.dims) > 1:
        second = b.aligned(right, rank)
    else:
        second = b.Unsqueeze(b.aligned(right, rank - 1), [-1])
    product, shape = b.again(node, first, second), node.outputs[0].sizes
    return product if len(shape) == rank else b.reshape(product, b.size, *shape)


def _batch_gemm(b: Batch, node: Operation) -> Any:
    left, right, addend = node.input(0), node.input(1), node.inputs[2]
    if b.varies(right):
        return None
    addend = b.aligned(addend, len(node.outputs[0].dims))
    is_transposed = node.attrs["transA"] and len(left.dims) > 1
    return b.again(node, b.stacked(left), b.shared(right), addend, transA=is_transposed)


MATMUL = Operator(
    "MatMul", ("A", "B"), rules.all_alike(ANY), _matmul, ("vector", "numpy"), batch=_batch_matmul
)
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
    batch=_batch_gemm,
)

OPERATORS = [MATMUL, GEMM]
