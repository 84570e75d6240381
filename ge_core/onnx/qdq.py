"""Finds the integer products in a model that spells them out with QuantizeLinear and its inverse.

Such a model has float operators between those two. They are rewritten in place when a graph has
been read, which is before folding would turn the integer weights into floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node, count_uses
from ge_core.graph.operator import NO_ATTRS
from ge_core.graph.types import FLOAT32, is_static
from ge_core.ops import registry
from ge_core.ops.composite import Builder
from ge_core.ops.conv import CONV
from ge_core.ops.elementwise import ADD, RELU
from ge_core.ops.layout import IDENTITY
from ge_core.ops.product import GEMM, MATMUL
from ge_core.ops.quantised import (
    BYTES,
    DEQUANTIZE_LINEAR,
    INT32,
    QUANTIZE_LINEAR,
    SCALED_CONV,
    SCALED_MATMUL,
    is_single,
)

# These only choose among their first input's elements, and so can choose among the integers.
_CHOOSING = frozenset(
    map(
        registry.built_in,
        ["Flatten", "Gather", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"],
    )
)
_Y_SCALE, _Y_ZERO = 6, 7  # their positions in a scaled product


def _has_one_scale(node: Node) -> bool:
    return all(is_static(term.shape) and is_single(term) for term in node.operands[1:])


def _numbers(node: Node) -> tuple[Any, Any] | None:
    """The node's scales and zero points, if they are constants."""
    scale, zero = node.input(1).data, 0 if node.inputs[2] is None else node.input(2).data
    return None if scale is None or zero is None else (scale, zero)


class _Rewriter:
    def __init__(self, dag: Dag, results: Sequence[Edge]) -> None:
        self._builder, self._readers = Builder(dag), count_uses(dag.nodes, results)
        self._makers: dict[Edge | None, Node] = {}
        self._steady = set[Edge]()  # the edges that folding will make constants
        nodes, dag.nodes = dag.nodes, []
        for node in nodes:
            if node.op in (CONV, GEMM, MATMUL):
                self._multiply_integers(node)
            elif node.op is QUANTIZE_LINEAR and _has_one_scale(node):
                self._skip_floats(node)
            elif node.op in _CHOOSING and len(node.outputs) == 1:
                self._choose_integers(node)
            dag.nodes.append(node)
            self._note(node)

    def _note(self, node: Node) -> None:
        self._makers.update(dict.fromkeys(node.outputs, node))
        if all(edge.is_constant or edge in self._steady for edge in node.operands):
            self._steady.update(node.outputs)

    def _source(self, edge: Edge | None, dtypes: Sequence[Any] = BYTES) -> Node | None:
        """The DequantizeLinear that makes the edge."""
        node = self._makers.get(edge)
        if node is None or node.op is not DEQUANTIZE_LINEAR or node.attrs["block_size"]:
            return None
        return node if node.input(0).dtype in dtypes and node.outputs[0].dtype == FLOAT32 else None

    def _choose_integers(self, node: Node) -> None:
        source = self._source(node.inputs[0])
        numbers = source and _has_one_scale(source) and _numbers(source)
        if source and numbers and numbers[0] > 0:
            chosen = self._builder.emit(node.op, source.inputs[0], *node.inputs[1:], **node.attrs)
            self._note(self._builder.dag.nodes[-1])
            node.op, node.inputs, node.attrs = source.op, [chosen, *source.inputs[1:]], source.attrs

    def _integer_bias(self, edge: Edge | None, x: Node, w: Node) -> Edge | None:
        """The bias as integers, if it has the scale of the product's sums and so can be added to
        them."""
        bias = self._source(edge, [INT32])
        own, left, right = (node and _numbers(node) for node in (bias, x, w))
        if not (bias and own and left and right) or np.any(own[1]):
            return None
        wanted = np.ravel(left[0]) * np.ravel(right[0])
        fits = own[0].size in (1, wanted.size) and len(bias.input(0).shape or ()) == 1
        return bias.inputs[0] if fits and np.allclose(own[0], wanted, 1e-6, 0) else None

    def _multiply_integers(self, node: Node) -> None:
        """Turns a float Conv, Gemm or MatMul of dequantised operands into an integer product, if it
        can."""
        x, w, attrs = self._source(node.inputs[0]), self._source(node.inputs[1]), node.attrs
        if not (x and w and _has_one_scale(x) and w.outputs[0] in self._steady):
            return
        weights, given_bias = w.input(0), node.inputs[2] if node.op is not MATMUL else None
        rank, is_turned = len(weights.shape or ()), node.op is CONV or attrs.get("transB")
        is_by_column = _has_one_scale(w) or w.attrs["axis"] in (
            (0, -rank) if is_turned else (1, -1)
        )
        is_plain = node.op is CONV or (
            rank == 2
            and not attrs.get("transA")
            and attrs.get("alpha", 1) == attrs.get("beta", 1) == 1
        )
        if not (rank and is_by_column and is_plain):
            return
        b, bias = self._builder, self._integer_bias(given_bias, x, w)
        weights = b.Transpose(weights) if attrs.get("transB") else weights
        inputs = [*x.inputs, weights, *w.inputs[1:], None, None, bias]
        op, attrs = (SCALED_CONV, attrs) if node.op is CONV else (SCALED_MATMUL, NO_ATTRS)
        if given_bias is not None and bias is None:
            addend = b.along(given_bias, 1, rank) if node.op is CONV else given_bias
            op, inputs, attrs = ADD, [b.emit(op, *inputs, **attrs), addend], NO_ATTRS
        node.op, node.inputs, node.attrs = op, inputs, attrs

    def _skip_floats(self, node: Node) -> None:
        """Simplifies a QuantizeLinear whose input has just been integers: it becomes an Identity,
        or the last step of the integer product before it."""
        edge, dtype, numbers = node.input(0), node.outputs[0].dtype, _numbers(node)
        if (source := self._source(edge, [dtype])) and _has_one_scale(source):
            if numbers and numbers == _numbers(source) and np.isfinite(1 / numbers[0]):
                node.op, node.inputs, node.attrs = IDENTITY, source.inputs[:1], NO_ATTRS
            return
        maker = self._makers.get(edge) if self._readers[edge] == 1 else None
        # Saturating at the zero point does a ReLU's work.
        if (
            maker
            and maker.op is RELU
            and numbers
            and numbers[0] > 0
            and numbers[1] == np.iinfo(dtype).min
        ):
            edge = node.inputs[0] = maker.input(0)  # type: ignore[index]
            maker = self._makers.get(edge) if self._readers[edge] == 1 else None
        if maker and maker.op in (SCALED_CONV, SCALED_MATMUL) and maker.inputs[_Y_SCALE] is None:
            inputs = [*maker.inputs]
            inputs[_Y_SCALE], inputs[_Y_ZERO] = (
                node.inputs[1],
                node.inputs[2] or self._builder.constant(0, dtype),
            )
            node.op, node.inputs, node.attrs = maker.op, inputs, maker.attrs


def use_integers(dag: Dag, results: Sequence[Edge]) -> None:
    if any(node.op is DEQUANTIZE_LINEAR for node in dag.nodes):
        with np.errstate(all="ignore"):
            _Rewriter(dag, results)
