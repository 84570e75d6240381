"""Copies a graph for given input shapes, folding what those shapes and the constants decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ge_core import tuning
from ge_core.graph.ir import Dag, Edge, Node, output_shapes
from ge_core.graph.types import Array, Shape, is_static

# Runs a node whose inputs are all constant. None leaves it for run time.
Evaluator = Callable[[Node], Sequence[Array] | None]


def specialise(source: Dag, shapes: Sequence[Shape | None], evaluate: Evaluator) -> Dag:
    """Shapes may be partly open. The result shares nothing but constants with `source`."""
    dag = Dag()
    copies: dict[Any, Any] = {}
    for (name, edge), shape in zip(source.inputs.items(), shapes, strict=True):
        dag.inputs[name] = copies[edge] = Edge(edge.dtype, shape)

    for original in source.nodes:
        inputs = [*map(copies.get, original.inputs, original.inputs)]
        node = Node(original.op, inputs, original.attrs, (), original.name)
        dtypes = [edge.dtype for edge in original.outputs]
        node.outputs = [*map(Edge, dtypes, output_shapes(node, dtypes))]
        folded = _fold(node, evaluate)
        if folded is None:
            dag.nodes.append(node)
        outputs = node.outputs if folded is None else map(dag.constant, folded)
        copies.update(zip(original.outputs, outputs, strict=True))
    dag.outputs = [(name, copies.get(edge, edge)) for name, edge in source.outputs]
    return dag


def _fold(node: Node, evaluate: Evaluator) -> Sequence[Array] | None:
    if node.op.from_type is not None:
        data = node.op.from_type(node.inputs[0], node.attrs)
        return None if data is None else [data]
    given = 0
    for edge in node.inputs:
        if edge is not None:
            if edge.data is None:
                return None
            given += edge.data.nbytes
    if not all(is_static(edge.shape) for edge in node.outputs):
        return None
    made = sum(math.prod(edge.sizes) * edge.dtype.itemsize for edge in node.outputs)
    return evaluate(node) if made <= given + tuning.FOLD_GROWTH_BYTES else None
