"""Finds connected groups of elementwise nodes, and makes each one node."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node, count_uses
from ge_core.graph.operator import Kind
from ge_core.graph.types import FLOAT32, FLOAT64
from ge_core.ops.control import must_run
from ge_core.ops.elementwise import CAST, DIV, POW
from ge_core.ops.fused import FusedGroup
from ge_core.ops.reduce import REORDERABLE, reduced_axes

_REDUCTIONS = Kind.REDUCTION, Kind.MEAN


class _Group:
    """It runs in its last member's place, so it closes once any other node reads from it."""

    def __init__(self, position: int) -> None:
        self.positions, self.is_open = [position], True


def _is_elementwise(node: Node) -> bool:
    if node.op is CAST:
        return bool(node.input(0).dtype != node.outputs[0].dtype)
    # ONNX's integer Div and Pow can fail, and a failure has to come in its turn.
    may_fail = (node.op is DIV or node.op is POW) and node.outputs[0].dtype.kind != "f"
    return node.op.kind is Kind.ELEMENTWISE and not may_fail


def _can_close(node: Node) -> bool:
    """Whether the reduction can be done in parts, in its own dtype."""
    if node.op.ufunc not in REORDERABLE:
        return False
    source = node.input(0)
    needs_wider = source.dtype == np.float16 or (
        node.op.kind is Kind.MEAN and source.dtype not in (FLOAT32, FLOAT64)
    )
    axes = reduced_axes(node.inputs, node.attrs)
    return not needs_wider and any(source.sizes[axis] > 1 for axis in axes)


def _is_movable(node: Node) -> bool:
    if node.after or not node.has_fixed_operands or must_run(node):
        return False
    # An empty input makes an empty result, unless it is reduced.
    return 0 not in node.outputs[0].sizes and 0 not in node.input(0).sizes


def _find_groups(dag: Dag, fixed: Set[Node]) -> list[_Group]:
    groups: dict[Edge, _Group] = {}
    makers: dict[Edge, Node] = {}
    for position, node in enumerate(dag.nodes):
        sources = [edge for edge in (*node.inputs, *node.after) if edge in groups]
        is_elementwise = _is_elementwise(node)
        own = None
        may_join = is_elementwise or (sources and node.op.kind in _REDUCTIONS)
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


def fuse_groups(dag: Dag, fixed: Set[Node]) -> None:
    if not any(map(_is_elementwise, dag.nodes)):
        return
    readers = dag.count_uses()
    nodes: list[Node | None] = list(dag.nodes)
    for group in _find_groups(dag, fixed):
        members = [dag.nodes[position] for position in sorted(group.positions)]
        inside = count_uses(members)
        made = {edge: None for node in members for edge in node.outputs}
        outputs = [edge for edge in made if readers[edge] > inside[edge]]
        # A reduction reads the group's own value, and its constant axes are no operand of a tile.
        read = inside if _is_elementwise(members[-1]) else count_uses(members[:-1])
        inputs = [edge for edge in read if edge is not None and edge not in made]
        for position in group.positions:
            nodes[position] = None
        nodes[max(group.positions)] = FusedGroup(members, inputs, outputs)
    dag.nodes = [node for node in nodes if node is not None]
