"""Finds connected groups of elementwise nodes, and makes each one node."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node, count_uses
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import have_one_shape
from ge_core.graph.types import FLOAT32, FLOAT64
from ge_core.ops.control import must_run
from ge_core.ops.elementwise import CAST, DIV, POW
from ge_core.ops.fused import FusedGroup
from ge_core.ops.reduce import REORDERABLE, reduced_axes

_ELEMENTWISE = Kind.ELEMENTWISE  # looked up once, since an Enum's attributes are slow
_REDUCTIONS = Kind.REDUCTION, Kind.MEAN


class _Group:
    """Nodes that may be fused. The group runs in its last member's place, so it closes to new
    members as soon as a node outside it reads from it."""

    __slots__ = ("is_open", "positions", "turn")

    def __init__(self, turn: tuple[int, float | None, bool]) -> None:
        self.positions: list[int] = []
        self.is_open = True
        self.turn = turn  # what its members share: stage, priority, and whether they read no input


def _is_elementwise(node: Node) -> bool:
    op = node.op
    if op is CAST:
        return bool(node.input(0).dtype != node.outputs[0].dtype)
    # ONNX's integer Div and Pow can fail, and a failure must come in the order of the nodes.
    may_fail = (op is DIV or op is POW) and node.outputs[0].dtype.kind != "f"
    return op.kind is _ELEMENTWISE and not may_fail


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


def _merged(a: _Group, b: _Group, dag: Dag, groups: dict[Edge | None, _Group]) -> _Group:
    smaller, larger = (a, b) if len(a.positions) < len(b.positions) else (b, a)
    larger.positions += smaller.positions
    for position in smaller.positions:
        groups.update(dict.fromkeys(dag.nodes[position].outputs, larger))
    return larger


def _find_groups(dag: Dag, fixed: Set[Node]) -> list[_Group]:
    """Finds the groups of two or more nodes that can be fused, in one pass over the graph."""
    groups: dict[Edge | None, _Group] = {}  # by the values that their members make
    # `steady` holds the values that depend on no input. Other plans fold those into constants, so
    # if their nodes joined a sum's group, its tiles and thus its bits would differ between plans.
    steady = set[Edge | None]([None])
    for position, node in enumerate(dag.nodes):
        for edge in node.inputs:
            if not (is_steady := edge in steady or edge.is_constant):  # type: ignore[union-attr]
                break
        else:
            is_steady = not node.op.has_effects
            steady.update(node.outputs if is_steady else ())
        is_elementwise = _is_elementwise(node)
        may_join = is_elementwise or (node.op.kind in _REDUCTIONS and node.inputs[0] in groups)
        may_join = may_join and node not in fixed and _is_movable(node)
        may_join = may_join and (is_elementwise or _can_close(node))
        own, turn = None, (node.group, node.priority, is_steady)
        for edge in (*node.inputs, *node.after):
            if edge is None or (group := groups.get(edge)) is None or group is own:
                continue
            fits = may_join and (
                not is_elementwise or have_one_shape(edge.shape, node.outputs[0].shape)
            )
            if fits and group.is_open and group.turn == turn:
                own = group if own is None else _merged(own, group, dag, groups)
            else:
                group.is_open = False
        if may_join:
            own = own or _Group(turn)
            own.positions.append(position)
            own.is_open = is_elementwise
            for edge in node.outputs:
                groups[edge] = own
    return [group for group in dict.fromkeys(groups.values()) if len(group.positions) > 1]


def fuse_groups(dag: Dag, fixed: Set[Node]) -> None:
    """Replaces each group with one FusedGroup node. The `fixed` nodes join no group."""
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
