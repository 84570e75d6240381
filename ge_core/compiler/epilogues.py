"""Moves the elementwise work that follows a product into the product's last step."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

import numpy as np

from ge_core.engines.tiers import has_simd_dtype
from ge_core.engines.vector.elementwise import ACTIVATIONS
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import have_one_shape
from ge_core.graph.types import FLOAT32
from ge_core.kernels.simd import _simd
from ge_core.ops.conv import CONV
from ge_core.ops.elementwise import CAST, LEAKY_RELU, MUL, RELU
from ge_core.ops.product import GEMM, MATMUL, Activation
from ge_core.ops.quantised import DEQUANTISE, INTEGER_CONV, INTEGER_MATMUL, REQUANTISE, Rounding

_OF_INTEGERS = INTEGER_MATMUL, INTEGER_CONV
PRODUCTS = MATMUL, GEMM, CONV, *_OF_INTEGERS
_SCALE, _ADDEND = 5, 6  # their positions in an integer product


def _number(edge: Edge) -> float | None:
    return edge.data.item() if edge.data is not None and edge.data.size == 1 else None


def _activation(before: Activation | None, node: Node, others: Sequence[Edge]) -> Activation | None:
    """The activation that does the work of `before` and then the node's, or None if there is
    none."""
    number, ufunc = _number(others[0]) if len(others) == 1 else None, node.op.ufunc
    is_zero = number == 0
    # Which of 0.0 and -0.0 wins differs among NumPy's loops, and only ReLU's choice is promised.
    is_bound = number is not None and not math.isnan(number)
    if ufunc is np.minimum and is_bound and not is_zero:
        clip = before or Activation("clip")
        return clip._replace(high=min(clip.high, number)) if clip.name == "clip" else None  # type: ignore[type-var, arg-type]
    if before is not None:
        return None
    if node.op is RELU or (ufunc is np.maximum and is_bound and repr(number) != "-0.0"):
        return Activation("clip", low=number or 0.0)
    if node.op is LEAKY_RELU:
        is_slope = number is not None and others[0] is node.inputs[1]
        return Activation("leaky_relu", slope=number or 0.0) if is_slope else None
    name = ACTIVATIONS.get(node.op, "")
    return Activation(name) if name in _simd.ACTIVATIONS else None


def _absorb_in_floats(product: Node, node: Node, others: Sequence[Edge]) -> bool:
    attrs, inputs = product.attrs, product.inputs
    if node.op is CAST or any(other.dtype != product.outputs[0].dtype for other in others):
        return False
    place = _ADDEND if product.op in _OF_INTEGERS else 2
    has_room = not (product.op is CONV or "activation" in attrs or any(inputs[place:]))
    if node.op.ufunc is np.add and len(others) == 1 and has_room:
        product.inputs, product.attrs = [*inputs[:place], others[0]], {**attrs, "beta": 1.0}
    elif activation := _activation(attrs.get("activation"), node, others):
        product.attrs = {**attrs, "activation": activation}
    else:
        return False
    return True


def _is_by_column(edge: Edge, product: Node) -> bool:
    shape = product.outputs[0].sizes
    axis = 1 - len(shape) if product.op is INTEGER_CONV else -1
    return all(size == 1 or i == axis for i, size in enumerate(edge.sizes, -len(edge.sizes)))


def _absorb_in_integers(product: Node, node: Node, others: Sequence[Edge]) -> bool:
    """Tries to move the node into an integer product. Nodes must come in the kernel's order: a cast
    and a scale, and then either rounding or the work on floats."""
    attrs, op, dtype = {**product.attrs, "dtype": node.outputs[0].dtype}, node.op, FLOAT32
    is_first = node.inputs[0] is product.outputs[0]
    if "dtype" not in product.attrs:
        fits = op is CAST and node.outputs[0].dtype == dtype
    elif (rounding := attrs.get("rounding")) is not None:
        fits = op is DEQUANTISE and is_first and rounding.scale is None
        fits = fits and _number(others[0]) is not None and _number(others[1]) == rounding.zero
        attrs["rounding"] = rounding._replace(scale=fits and _number(others[0]))
    elif op is MUL or op is REQUANTISE:
        is_bare = not any(product.inputs[_SCALE:]) and "activation" not in attrs
        fits = is_bare and _is_by_column(others[0], product)
        if op is REQUANTISE and (fits := fits and is_first and _number(others[1]) is not None):
            attrs["rounding"] = Rounding(others[1].dtype.type(_number(others[1])))
        if fits:
            product.inputs = [*product.inputs[:_SCALE], others[0], None]
    else:
        return _absorb_in_floats(product, node, others)
    product.attrs = attrs if fits else product.attrs
    return fits


def _absorb(product: Node, node: Node, position: int) -> bool:
    """Tries to move `node` into the product, whose result is the node's input at `position`."""
    others = [*node.operands[:position], *node.operands[position + 1 :]]
    if node.after or (node.priority, node.group) != (product.priority, product.group):
        return False
    absorb = _absorb_in_integers if product.op in _OF_INTEGERS else _absorb_in_floats
    if not (all(other.is_fixed for other in others) and absorb(product, node, others)):
        return False
    product.absorb(node)
    return True


def fuse_epilogues(dag: Dag, fixed: Set[Node]) -> None:
    """Has each product absorb the nodes that follow it, while its result has no other reader."""
    if not any(node.op in PRODUCTS for node in dag.nodes):
        return
    readers = dag.count_uses()
    nodes: list[Node | None] = list(dag.nodes)
    open_products: dict[Edge, int] = {}  # by the edge that they write
    for index, node in enumerate(dag.nodes):
        if node in fixed:
            continue
        if node.op.kind is Kind.ELEMENTWISE or node.op is CAST:
            for position, edge in enumerate(node.operands):
                if edge not in open_products or not have_one_shape(
                    edge.shape, node.outputs[0].shape
                ):
                    continue
                product = nodes[open_products[edge]]
                assert product is not None
                if _absorb(product, node, position):
                    # The product moves to this node's place, since its addend may be made in
                    # between.
                    nodes[open_products.pop(edge)], nodes[index] = None, product
                    node = product
                    break
        if node.op in _OF_INTEGERS or (node.op in PRODUCTS and has_simd_dtype(node)):
            (result,) = node.outputs
            if readers[result] == 1 and result.is_fixed:
                open_products[result] = index
    dag.nodes = [node for node in nodes if node is not None]
