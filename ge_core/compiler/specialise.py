"""Copies a graph for given input shapes, folding what those shapes and the constants decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ge_core import tuning
from ge_core.graph.ir import Dag, Edge, Node, output_shapes, rejection
from ge_core.graph.types import Array, Shape, format_shape, is_static, shapes_agree
from ge_core.ops.layout import IDENTITY

# Runs a node whose inputs are all constant. None leaves it for run time.
Evaluator = Callable[[Node], Sequence[Array] | None]


def specialise(source: Dag, shapes: Sequence[Shape | None], evaluate: Evaluator) -> Dag:
    """Shapes may be partly open.

    The result shares with `source` what no plan changes: constants, the edges of objects, and
    nodes that touch nothing else.
    """
    dag = Dag()
    copies: dict[Any, Any] = {}
    for (name, edge), shape in zip(source.inputs.items(), shapes, strict=True):
        if not edge.dtype.hasobject:
            copies[edge] = Edge(edge.dtype, shape)
        dag.inputs[name] = copies.get(edge, edge)

    unchanged = copies.keys().isdisjoint
    for original in source.nodes:
        gives_object = original.op.object_result is not None
        if gives_object and unchanged(original.inputs) and unchanged(original.after):
            dag.nodes.append(original)
            continue
        inputs = [*map(copies.get, original.inputs, original.inputs)]
        after = [*map(copies.get, original.after, original.after)] if original.after else ()
        node = original.rewired(inputs, after, original.name)
        if gives_object:
            node.outputs = original.outputs
            dag.nodes.append(node)
            continue
        dtypes = [edge.dtype for edge in original.outputs]
        node.outputs = [*map(Edge, dtypes, output_shapes(node, dtypes))]
        if node.op.from_user:
            _check_foreseen(node, original)
        folded = _fold(node, evaluate)
        if folded is not None and after:
            # Those that wait for it must still wait for what it does.
            node.op, node.inputs, folded = IDENTITY, [dag.constant(folded[0])], None
        if folded is None:
            dag.nodes.append(node)
        outputs = node.outputs if folded is None else map(dag.constant, folded)
        copies.update(zip(original.outputs, outputs, strict=True))
    dag.outputs = [(name, copies.get(edge, edge)) for name, edge in source.outputs]
    return dag


def _check_foreseen(node: Node, original: Node) -> None:
    """The graph was built, and maybe folded, on what a user's rule said of trial shapes."""
    for edge, foreseen in zip(node.outputs, original.outputs, strict=True):
        if None not in (edge.shape, foreseen.shape) and not shapes_agree(edge.dims, foreseen.dims):
            raise rejection(
                node,
                f"its shape rule gave {format_shape(edge.dims)}, but {format_shape(foreseen.dims)} "
                "while the graph was built; declare its inputs' sizes",
            )


def _fold(node: Node, evaluate: Evaluator) -> Sequence[Array] | None:
    if node.op.from_type is not None:
        data = node.op.from_type(node.inputs[0], node.attrs)
        return None if data is None else [data]
    if node.op.has_effects or node.after:
        return None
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
