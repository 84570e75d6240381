"""Finds connected groups of elementwise nodes, and makes each one node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

import numpy as np

from ge_core.engines.vector.fused import PlanTile
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.types import FLOAT32, FLOAT64
from ge_core.ops.control import must_run
from ge_core.ops.elementwise import CAST, FUSED
from ge_core.ops.reduce import REORDERABLE, reduced_axes

_REDUCTIONS = "reduce", "mean"


class _Group:
    """It runs in its last member's place, so it closes once any other node reads from it."""

    def __init__(self, position: int) -> None:
        self.positions, self.is_open = [position], True


def _is_elementwise(node: Node) -> bool:
    if node.op is CAST:
        return bool(node.inputs[0].dtype != node.outputs[0].dtype)
    # ONNX's integer Div and Pow can fail, and a failure has to come in its turn.
    may_fail = node.op.name in ("Div", "Pow") and node.outputs[0].dtype.kind != "f"
    return node.op.family == "elementwise" and not may_fail


def _can_close(node: Node) -> bool:
    """Whether the reduction can be done in parts, in its own dtype."""
    if node.op.ufunc not in REORDERABLE:
        return False
    source = node.inputs[0]
    needs_wider = source.dtype == np.float16 or (
        node.op.family == "mean" and source.dtype not in (FLOAT32, FLOAT64)
    )
    axes = reduced_axes(node.inputs, node.attrs)
    return not needs_wider and any(source.sizes[axis] > 1 for axis in axes)


def _is_movable(node: Node) -> bool:
    if node.after or node.has_owned_operand or must_run(node):
        return False
    # An empty input makes an empty result, unless it is reduced.
    return 0 not in node.outputs[0].sizes and 0 not in node.inputs[0].sizes


def _find_groups(dag: Dag, fixed: Set[Node]) -> list[_Group]:
    groups: dict[Edge, _Group] = {}
    makers: dict[Edge, Node] = {}
    for position, node in enumerate(dag.nodes):
        sources = [edge for edge in (*node.inputs, *node.after) if edge in groups]
        is_elementwise = _is_elementwise(node)
        own = None
        may_join = is_elementwise or (sources and node.op.family in _REDUCTIONS)
        if may_join and node not in fixed and _is_movable(node):
            own = _Group(position) if is_elementwise or _can_close(node) else None
        for edge in sources:
            group, maker = groups[edge], makers[edge]
            if group is own:
                continue
            if (
                own is None
                or not group.is_open
                or (maker.group, maker.priority) != (node.group, node.priority)
                or (is_elementwise and edge.shape != node.outputs[0].shape)
            ):
                group.is_open = False
                continue
            is_larger = len(group.positions) > len(own.positions)
            smaller, own = (own, group) if is_larger else (group, own)
            own.positions += smaller.positions
            for member in smaller.positions:
                groups.update(dict.fromkeys(dag.nodes[member].outputs, own))
        if own is not None:
            own.is_open = is_elementwise
            groups.update(dict.fromkeys(node.outputs, own))
            makers.update(dict.fromkeys(node.outputs, node))
    return [group for group in dict.fromkeys(groups.values()) if len(group.positions) > 1]


def fuse_groups(dag: Dag, fixed: Set[Node], plan_tile: PlanTile) -> None:
    if not any(map(_is_elementwise, dag.nodes)):
        return
    readers = Counter(edge for node in dag.nodes for edge in (*node.inputs, *node.after))
    readers.update(dag.results())
    nodes: list[Node | None] = list(dag.nodes)
    for group in _find_groups(dag, fixed):
        members = [dag.nodes[position] for position in sorted(group.positions)]
        inside = Counter(edge for node in members for edge in node.inputs if edge is not None)
        made = dict.fromkeys(edge for node in members for edge in node.outputs)
        outputs = [edge for edge in made if readers[edge] > inside[edge]]
        fused = members[-1].helper(FUSED, [edge for edge in inside if edge not in made], outputs)
        fused.name = "+".join(dict.fromkeys(member.name for member in members))
        fused.attrs, fused.kernel = {"members": members}, plan_tile
        for position in group.positions:
            nodes[position] = None
        nodes[max(group.positions)] = fused
    dag.nodes = [node for node in nodes if node is not None]
