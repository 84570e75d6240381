"""MatMul and Gemm."""

from __future__ import annotations

import math

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.costs import cost_of
from ge_core.engines.matrices import as_matrices, swapped
from ge_core.engines.recipes import Recipe, Recipes
from ge_core.engines.steps import Steps
from ge_core.engines.vector.dots import dot_products
from ge_core.engines.vector.gemm import multiply
from ge_core.graph.ir import Node
from ge_core.graph.sizes import all_at_most, any_open, example
from ge_core.graph.view import View, merge_axes
from ge_core.kernels.simd import _simd
from ge_core.ops.product import GEMM, MATMUL


def _is_weights(matrices: View) -> bool:
    """Whether the matrices are constant, and packing them takes no more room than they have."""
    nbytes = math.prod(matrices.shape[-2:]) * matrices.dtype.itemsize
    return matrices.storage.data is not None and nbytes <= matrices.storage.nbytes


def _addend(node: Node) -> View | None:
    if len(node.inputs) < 3 or node.inputs[2] is None or node.attrs.get("beta") == 0:
        return None
    return node.input(2).view.broadcast(node.outputs[0].sizes)


def _tiny_operands(node: Node) -> list[View] | None:
    """The factors, the addend if any, and the output, if the tiny kernel can take them."""
    attrs = node.attrs
    sizes = node.input(0).sizes[-2:] + node.input(1).sizes[-2:]
    if attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1 or "activation" in attrs:
        return None
    # A lone product gains too little to pay for a plan on each side of the limit.
    if any_open(sizes) and example(node.outputs[0].view.size) <= _simd.TINY**2:
        return None
    if not all_at_most(_simd.TINY, sizes):
        return None
    a, b, out = as_matrices(node, node.outputs[0].view)
    addend = _addend(node)
    addends = [] if addend is None else [as_matrices(node, addend)[2]]
    views = merge_axes([a, b, *addends, out], 0, len(out.shape) - 2)
    return views if len(views[0].shape) == 3 else None


def _product(node: Node, steps: Steps) -> None:
    """Chooses the tiny, matrix-vector or matrix-matrix kernel for a product, and adds its tasks."""
    result = node.outputs[0].view
    if tiny := _tiny_operands(node):
        address = tiers.active.address(f"tiny_product {tiny[-1].shape[-1]}", result.dtype)
        cost = cost_of(tuning.ELEMENT_NS, result.size * tiny[0].shape[-1])
        task = TaskDef(Kernel("tiny_product", address), tiny[:-1], tiny[-1:], cost=cost)
        return steps.add_sliced(task, [0])
    a, b, out = as_matrices(node, result)
    if (addend := _addend(node)) is not None:
        addend = as_matrices(node, addend)[2]
    # A row has the same bits in any batch, so the order of a sum can't depend on the rows' number.
    transposes = swapped(b), swapped(a), addend and swapped(addend), swapped(out)
    if b.shape[-1] == 1:
        if len(node.input(0).sizes) > 1 and _is_weights(a):
            return _matrix_by_matrix(node, steps, *transposes)
        is_long = a.shape[-1] >= tuning.LANE_ORDER_DEPTH
        return _matrix_by_vector(node, steps, a, b, addend, out, in_lane_order=is_long)
    is_one_row = all(out.shape[axis] == 1 for axis in _row_axes(b))
    if is_one_row and not _is_weights(b):  # packing B would cost more than the product
        return _matrix_by_vector(node, steps, *transposes, in_lane_order=False)
    return _matrix_by_matrix(node, steps, a, b, addend, out)


def _row_axes(b: View) -> list[int]:
    """The axes of the result that count as rows. They include batch axes along which B repeats."""
    rank = len(b.shape) - 2
    return [*(axis for axis in range(rank) if b.shape[axis] == 1 or not b.strides[axis]), rank]


def _matrix_by_vector(
    node: Node, steps: Steps, a: View, b: View, addend: View | None, out: View, in_lane_order: bool
) -> None:
    """Adds a product as dot products. `b`, `addend` and `out` have one column."""

    def column(view: View) -> View:
        return view.restrided(view.shape[:-1], view.strides[:-1])

    b = swapped(b).broadcast(a.shape)
    dot_products(node, steps, a, b, addend and column(addend), column(out), in_lane_order)


def _matrix_by_matrix(
    node: Node, steps: Steps, a: View, b: View, addend: View | None, out: View
) -> None:
    rank, rows = len(out.shape) - 2, _row_axes(b)
    batch = [axis for axis in range(rank) if axis not in rows]
    order = [*batch, *rows, rank + 1]
    a, addend, out = a.transposed(order), addend and addend.transposed(order), out.transposed(order)
    return multiply(node, steps, a, b.transposed([*batch, rank, rank + 1]), addend, out, len(batch))


RECIPES: Recipes = dict.fromkeys((MATMUL, GEMM), Recipe(_product, tiers.has_simd_dtype))
