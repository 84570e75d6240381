"""Deals with shapes that are still open when a plan is made, because they depend on data.

Where the `dynamic` engine has a kernel, it reads them at run time. Any other node begins a
segment: a nested graph that is planned for the shapes, and shape-deciding values, that arrive.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ge_core.compiler.footprint import Blocks
from ge_core.core._cache import PlanCache
from ge_core.core._plan import Plan
from ge_core.engines.registry import ENGINES
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node, count_uses, rejection
from ge_core.graph.types import INT64, Array, is_static
from ge_core.ops.control import LOOP, Control, Loop
from ge_core.ops.custom import TensorCall, python_tensor_call
from ge_core.ops.indexing import NONZERO, POSITIONS
from ge_core.ops.layout import IDENTITY, RESHAPE
from ge_core.ops.registry import shape_inputs

# Plans a graph for inputs like these, some of them constants.
MakePlan = Callable[[Dag, Sequence[Edge]], tuple[Plan, Blocks]]
# A weak reference to the Executor's cache, which holds the plan that holds the segment.
CacheReference = Callable[[], PlanCache | None]

_SEGMENT = replace(python_tensor_call([]), name="segment", engines=("segment",))


class _Segment:
    """A Python kernel that runs a nested graph. Its first `value_count` inputs decide shapes."""

    def __init__(self, dag: Dag, value_count: int, plans: CacheReference, make_plan: MakePlan):
        self._dag, self._value_count = dag, value_count
        self._plans, self._make_plan = plans, make_plan

    def __call__(self, *inputs: Array) -> Any:
        values, arrays = inputs[: self._value_count], inputs[self._value_count :]
        static = [(value.shape, value.tobytes()) for value in values]
        plans = self._plans() or PlanCache()  # a finalizer may call an Executor that is garbage
        return plans.call(self, tuple(static), arrays, partial(self._plan, values, arrays))

    def _plan(self, values: Sequence[Array], arrays: Sequence[Array]) -> tuple[Plan, Blocks]:
        given = [*map(self._dag.constant, values), *(Edge(a.dtype, a.shape) for a in arrays)]
        plan, blocks = self._make_plan(self._dag, given)
        return plan, blocks | {(id(plan.report), sum(value.nbytes for value in values))}  # the key


def _boxed(edge: Edge, like: Edge, owner: Node, nodes: list[Node]) -> Edge:
    """`edge`, as a Box if `like` is one. The node that makes it goes into `nodes`."""
    if not edge.is_fixed or like.is_fixed:
        return edge
    nodes.append(owner.helper(IDENTITY, [edge], [Edge(edge.dtype, like.shape)]))
    return nodes[-1].outputs[0]


def box_carried_values(dag: Dag) -> None:
    """A value that will change its shape must enter its loop as a Box."""
    nodes: list[Node] = []
    for node in dag.nodes:
        if type(node) is Loop:
            node.inputs = inputs = node.operands
            for position, like in enumerate(node.outputs[: node.state_count], 2):
                inputs[position] = _boxed(inputs[position], like, node, nodes)
        nodes.append(node)
    dag.nodes = nodes


def box_results(node: Control, body: Dag) -> None:
    """Where the node's output has a run-time shape, makes the body's result have one too."""
    has_condition = isinstance(node, Loop) and node.has_condition
    likes = node.outputs[: node.state_count] if isinstance(node, Loop) else node.outputs
    for position, like in enumerate(likes, has_condition):
        name, edge = body.outputs[position]
        body.outputs[position] = name, _boxed(edge, like, node, body.nodes)
    if has_condition and not (flag := body.outputs[0][1]).is_fixed:
        # The loop reads it in place. This also checks that it has one element.
        shape = body.constant(np.zeros(0, INT64))
        body.nodes.append(node.helper(RESHAPE, [flag, shape], [Edge(flag.dtype, ())]))
        body.nodes[-1].attrs = {"allowzero": True}
        body.outputs[0] = "", body.nodes[-1].outputs[0]


def _has_open_shape(node: Node) -> bool:
    return not all(edge is None or is_static(edge.shape) for edge in (*node.inputs, *node.outputs))


def _takes_boxes(node: Node) -> bool:
    if isinstance(node, Loop):
        return all(edge.shape is not None and is_static(edge.shape[1:]) for edge in node.sequences)
    return node.op.takes_objects


def _opens_shapes(node: Node) -> bool:
    """Whether fixed inputs might still leave its outputs' shapes open."""
    return node.op.takes_objects or node.op in (NONZERO, POSITIONS)


def cut_segments(dag: Dag, plans: CacheReference, make_plan: MakePlan) -> None:
    made_tensors = (e for node in dag.nodes if node.op.object_result is None for e in node.outputs)
    if all(is_static(edge.shape) for edge in chain(dag.inputs.values(), made_tensors)):
        return
    readers = dag.count_uses()
    nodes: list[Node] = []
    segment: list[Node] = []
    made: set[Edge] = set()

    def close() -> None:
        if segment:
            nodes.append(_segment_node(segment, made, readers, plans, make_plan))
            segment.clear()
            made.clear()

    for node in dag.nodes:
        is_open = _has_open_shape(node)
        # Someone may be watching each node of a graph that keeps values.
        if (
            dag.kept
            or not is_open
            or (segment and segment[0].group != node.group)
            or _opens_shapes(node)
            or not made.isdisjoint(shape_inputs(node))
        ):
            close()
        if not is_open or _takes_boxes(node):
            nodes.append(node)
        elif not segment and ENGINES["dynamic"].supports(node):
            node.engine = "dynamic"
            nodes.append(node)
        else:
            segment.append(node)
            made.update(node.outputs)
    close()
    dag.nodes = nodes


def _segment_node(
    members: list[Node],
    made: set[Edge],
    readers: Counter[Edge | None],
    plans: CacheReference,
    make_plan: MakePlan,
) -> Node:
    def from_outside(edges: Any) -> list[Edge]:
        return [
            *dict.fromkeys(e for e in edges if e is not None and e.data is None and e not in made)
        ]

    values = from_outside(edge for node in members for edge in shape_inputs(node))
    inputs = from_outside([*values, *(edge for node in members for edge in node.inputs)])
    inside = count_uses(members)
    outputs = [edge for node in members for edge in node.outputs if readers[edge] > inside[edge]]
    first = members[0]
    if first.op is LOOP and any(edge.dtype.hasobject for edge in first.operands):
        raise rejection(first, "a loop with Python objects needs rows of fixed shape")

    dag = Dag()
    dag.inputs = {str(position): edge for position, edge in enumerate(inputs)}
    dag.nodes = list(members)
    dag.outputs = [("", edge) for edge in outputs if not edge.dtype.hasobject]
    function = _Segment(dag, len(values), plans, make_plan)
    name = "+".join(member.name for member in members)
    node = TensorCall(function, inputs, name, _SEGMENT, returns_tuple=True).stand_for(first)
    node.outputs = outputs
    node.after = from_outside(edge for member in members for edge in member.after)
    return node
