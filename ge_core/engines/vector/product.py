"""MatMul and Gemm."""

from __future__ import annotations

from typing import cast

from ge_core import _simd, tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.matrices import as_matrices, swapped
from ge_core.engines.recipes import Recipe
from ge_core.engines.steps import Steps
from ge_core.engines.vector.gemm import multiply
from ge_core.graph.ir import Node
from ge_core.graph.view import View, merge_axes


def _operands(node: Node, result: View) -> tuple[View, View, View]:
    """The factors and `result` as matrices, the way round that suits the kernel."""
    a, b, result = as_matrices(node, result)
    # One column would fill one lane. Its transpose is a row, and lies the same in memory.
    if b.shape[-1] == 1 and (a.storage.data is not None or a.strides[-2] == a.dtype.itemsize):
        return swapped(b), swapped(a), swapped(result)
    return a, b, result


def _addend(node: Node) -> View | None:
    if len(node.inputs) < 3 or node.inputs[2] is None or node.attrs.get("beta") == 0:
        return None
    return cast(View, node.inputs[2].view.broadcast(node.outputs[0].sizes))


def _tiny_operands(node: Node) -> list[View] | None:
    """The factors, the addend if any, and the output, if the tiny kernel can take them."""
    attrs = node.attrs
    if max(node.outputs[0].sizes[-1:], default=0) > _simd.TINY:
        return None
    if attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1 or "activation" in attrs:
        return None
    a, b, out = as_matrices(node, node.outputs[0].view)
    if max(a.shape[-2], *b.shape[-2:]) > _simd.TINY:
        return None
    addend = _addend(node)
    addends = [] if addend is None else [as_matrices(node, addend)[2]]
    views = merge_axes([a, b, *addends, out], 0, len(out.shape) - 2)
    return views if len(views[0].shape) == 3 else None


def _product(node: Node, steps: Steps) -> None:
    result = node.outputs[0].view
    if tiny := _tiny_operands(node):
        address = tiers.active.address(f"tiny_product {tiny[-1].shape[-1]}", result.dtype)
        cost = tuning.ELEMENT_NS * result.size * tiny[0].shape[-1]
        task = TaskDef(Kernel("tiny_product", address), tiny[:-1], tiny[-1:], cost=cost)
        return steps.add_sliced(task, [0])
    a, b, out = _operands(node, result)
    # Batch axes along which B stays the same are just more rows.
    rank = len(out.shape) - 2
    batch = [axis for axis in range(rank) if b.shape[axis] > 1 and b.strides[axis]]
    order = [*batch, *(axis for axis in range(rank) if axis not in batch), rank, rank + 1]
    if (addend := _addend(node)) is not None:
        addend = _operands(node, addend)[2].transposed(order)
    b = b.transposed([*batch, rank, rank + 1])
    return multiply(node, steps, a.transposed(order), b, addend, out.transposed(order), len(batch))


RECIPES = dict.fromkeys(("MatMul", "Gemm"), Recipe(_product, tiers.has_simd_dtype))
