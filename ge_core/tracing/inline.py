"""Copies an Executor's graph into the graph of the Values that it is called on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import MAX_NODES, Dag, too_many_nodes
from ge_core.graph.memory import renumbered
from ge_core.graph.types import TensorInfo, describe, is_static
from ge_core.ops.layout import REQUIRE_SHAPE
from ge_core.runtime import arguments
from ge_core.tracing.calls import python_argument
from ge_core.tracing.functions.operands import example, lift, packed
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import NumberValue, ScalarValue, Value, value_of


def _argument(graph: Recorder, info: TensorInfo, item: Any) -> Edge:
    """The edge for one of the Executor's inputs, checked as a call would check it."""
    if info.dtype.hasobject:
        return python_argument(graph, item, info.name)
    if type(item) in (NumberValue, ScalarValue) or (
        type(item) in (list, tuple) and is_traced(item)
    ):
        arguments.as_input(info, np.asarray(example(item)).tolist())  # checks its kind
        item = packed(item, info.dtype)
    operand = item if isinstance(item, Value) else arguments.as_input(info, item)
    value = lift(graph, operand, info.name)
    if value.dtype != info.dtype:
        raise arguments.mismatch(info, describe(value.dtype, value.shape))
    if value.shape is not None:
        arguments.check_shape(info, value.shape)
    if info.shape is None or is_static(value.shape) or value.shape == info.shape:
        return value
    # The graph was folded for the declared shape, so each plan has to check it.
    return graph._emit(REQUIRE_SHAPE, [value], {"input": info})[0]


def inline(graph: Recorder, dag: Dag, infos: Sequence[TensorInfo], given: Sequence[Any]) -> Any:
    """Adds the nodes of `dag`, with `given` as its inputs, and returns what a call would."""
    target = graph._dag
    if len(target.nodes) + len(dag.nodes) > MAX_NODES:
        raise too_many_nodes()
    copies: dict[Any, Any] = {None: None}
    for info, edge, item in zip(infos, dag.inputs.values(), given, strict=True):
        copies[edge] = _argument(graph, info, item)

    def copy_of(edge: Any) -> Any:
        if edge not in copies:
            copies[edge] = edge if type(edge) is ObjectConstant else target.constant(edge.data)
        return copies[edge]

    for node in dag.nodes:
        inputs, after = [*map(copy_of, node.inputs)], [*map(copy_of, node.after)]
        added = target.add(node.rewired(inputs, after, f"{node.name}#{len(target.nodes)}"))
        added.join_graph(graph._group)
        copies.update(zip(node.outputs, added.outputs, strict=True))
    bindings = renumbered(dag.bound.values())
    target.bound.update(zip(map(copies.__getitem__, dag.bound), bindings, strict=True))
    edges = (copy_of(edge) for _, edge in dag.outputs)
    outputs = tuple(
        edge.value if type(edge) is ObjectConstant else value_of(graph, edge) for edge in edges
    )
    return outputs[0] if len(outputs) == 1 else outputs or None
