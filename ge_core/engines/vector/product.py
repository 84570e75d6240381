"""MatMul and Gemm."""

from __future__ import annotations

from ge_core.engines import tiers
from ge_core.engines.matrices import as_matrices, swapped
from ge_core.engines.recipes import Recipe
from ge_core.engines.steps import Steps
from ge_core.engines.vector.gemm import multiply, packed_bytes
from ge_core.graph.ir import Node
from ge_core.graph.view import View


def _operands(node: Node, result: View) -> tuple[View, View, View]:
    """The factors and `result` as matrices, the way round that suits the kernel."""
    a, b, result = as_matrices(node, result)
    # One column would fill one lane. Its transpose is a row, and lies the same in memory.
    if b.shape[-1] == 1 and (a.storage.data is not None or a.strides[-2] == a.dtype.itemsize):
        return swapped(b), swapped(a), swapped(result)
    return a, b, result


def _workspace_bytes(node: Node) -> int:
    _, b, _ = _operands(node, node.outputs[0].view)
    return 0 if b.storage.data is not None else packed_bytes(b.dtype, *b.shape[-2:])


def _product(node: Node, steps: Steps) -> None:
    result = node.outputs[0].view
    a, b, out = _operands(node, result)
    # Batch axes along which B stays the same are just more rows.
    rank = len(out.shape) - 2
    batch = [axis for axis in range(rank) if b.shape[axis] > 1 and b.strides[axis]]
    order = [*batch, *(axis for axis in range(rank) if axis not in batch), rank, rank + 1]
    addend = None
    if len(node.inputs) > 2 and node.inputs[2] is not None and node.attrs.get("beta") != 0:
        addend = _operands(node, node.inputs[2].view.broadcast(result.shape))[2].transposed(order)
    b = b.transposed([*batch, rank, rank + 1])
    multiply(node, steps, a.transposed(order), b, addend, out.transposed(order), len(batch))


RECIPES = dict.fromkeys(
    ("MatMul", "Gemm"), Recipe(_product, tiers.has_simd_dtype, workspace_bytes=_workspace_bytes)
)
