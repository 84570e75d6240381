"""The operands of MatMul and Gemm as stacks of matrices, for both engines."""

from __future__ import annotations

from ge_core.graph.ir import Node
from ge_core.graph.view import View


def swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transposed([*range(rank - 2), rank - 1, rank - 2])


def as_matrices(node: Node, result: View) -> tuple[View, View, View]:
    """A, B and `result`, which has the output's shape, with equal batch axes and two more."""
    a, b = node.input(0).view, node.input(1).view
    if node.attrs.get("transA") and len(a.shape) > 1:
        a = swapped(a)
    if node.attrs.get("transB"):
        b = swapped(b)
    if len(b.shape) == 1:
        b, result = b.with_unit_axis(1), result.with_unit_axis(len(result.shape))
    if len(a.shape) == 1:
        a, result = a.with_unit_axis(0), result.with_unit_axis(len(result.shape) - 1)
    batch = result.shape[:-2]
    return a.broadcast(batch + a.shape[-2:]), b.broadcast(batch + b.shape[-2:]), result
