"""Makes Boxes of the values whose shapes change from one trip of a loop, or one branch, to
another."""

from __future__ import annotations

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.types import INT64
from ge_core.ops.control import Control, Loop
from ge_core.ops.layout import IDENTITY, RESHAPE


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
