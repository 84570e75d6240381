"""Checks what must hold of a graph at each level between building and lowering.

It takes about as long as planning, so only the tests turn it on. A failure is a fault in a pass.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable

from ge_core.graph.edge import Edge, NotKnownYet, ObjectConstant
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import example
from ge_core.graph.types import is_static, shapes_agree
from ge_core.graph.view import View

is_enabled = False


class Level(enum.IntEnum):
    """Each level also keeps the promises of those before it."""

    # Each value is made once, before it is used, and has the type that its node's rules give.
    BUILT = enum.auto()
    # The graph is a private copy, and holds no composite node whose inputs are all constant.
    SPECIALISED = enum.auto()
    # It may hold fused groups, which keep their members' values to themselves.
    OPTIMISED = enum.auto()
    # Each node has an engine, and each fixed tensor a place, which lies within its storage.
    LOWERED = enum.auto()


class InvalidGraph(AssertionError):
    pass


def require(holds: object, subject: object, fault: str) -> None:
    if not holds:
        raise InvalidGraph(f"{subject} {fault}")


def verify(dag: Dag, level: Level, after: str) -> None:
    """Checks the graph, if the verifier is enabled. `after` names the pass that has just run."""
    if is_enabled:
        try:
            _check_graph(dag, level)
        except InvalidGraph as error:
            error.add_note(f"at level {level.name}, after {after}")
            raise


def _check_graph(dag: Dag, level: Level) -> None:
    known = {*dag.inputs.values()}
    for node in dag.nodes:
        _check_node(node, known, level)
        if level == Level.LOWERED:
            require(node.engine, node, "has no engine")
            for edge in (*node.operands, *node.outputs):
                _check_place(edge, node)
    _check_known(dag.results(), known, "the graph's results")


def _check_known(edges: Iterable[Edge], known: set[Edge], reader: object) -> None:
    for edge in edges:
        is_constant = edge.is_constant or type(edge) is ObjectConstant
        require(is_constant or edge in known, reader, "uses a value that nothing before it makes")


def _check_node(node: Node, known: set[Edge], level: Level) -> None:
    """Checks one node, given the values that are `known` so far, and adds its outputs to them."""
    kind = node.op.kind
    _check_known((*node.operands, *node.after), known, node)
    require(known.isdisjoint(node.outputs), node, "makes a value that already exists")
    require(not any(edge.is_constant for edge in node.outputs), node, "makes a constant")
    require(
        bool(node.bodies) == (kind is Kind.CONTROL), node, "must have bodies just if it branches"
    )
    carries = kind in (Kind.CALL, Kind.CONTROL, Kind.FUSED)
    require(carries == (type(node) is not Node), node, f"is a {type(node).__name__}")
    if kind is Kind.FUSED:
        require(level >= Level.OPTIMISED, node, "is fused too soon")
        _check_group(node)
    elif not (node.op.from_user or node.op.object_result is not None or carries):
        _check_types(node)
    if level >= Level.SPECIALISED:
        is_copy = node.origin is not node or node.is_shared or kind is Kind.VIEW
        require(is_copy, node, "belongs to the user's graph")
        is_known = all(edge.is_constant for edge in node.operands)
        require(not (kind is Kind.COMPOSITE and is_known), node, "was not replaced")
    for body in node.bodies:
        # A body goes through the later levels when its own plan is made.
        if body.failure is None and level <= Level.SPECIALISED:
            _check_graph(body, level)
    known.update(node.outputs)


def _check_types(node: Node) -> None:
    dtypes = [edge.dtype for edge in node.outputs]
    require([*node.infer_dtypes()] == dtypes, node, "has outputs of the wrong dtypes")
    try:
        shapes = node.infer_shapes()
    except NotKnownYet:
        return
    for edge, shape in zip(node.outputs, shapes, strict=True):
        if edge.shape is not None and shape is not None:
            require(shapes_agree(edge.shape, shape), node, "has an output of the wrong shape")
        require(is_static(shape) or not edge.is_fixed, node, "fixes a size that is open")


def _check_group(node: Node) -> None:
    inside = {*node.operands}
    for member in node.members:
        _check_node(member, inside, Level.SPECIALISED)
        require(member.has_fixed_operands and not member.after, member, "can't be fused")
        is_last = member is node.members[-1]
        is_same = member.outputs[0].shape == node.members[0].outputs[0].shape
        require(is_same or is_last, member, "has another shape than its group")
    require(inside.issuperset(node.outputs), node, "has an output that no member makes")


def _check_place(edge: Edge, node: Node) -> None:
    require(edge.is_placed == edge.is_fixed, node, "must have places just for its fixed tensors")
    if edge.is_fixed:
        view = edge.view
        require((view.dtype, view.shape) == (edge.dtype, edge.shape), node, "has a misfit view")
        check_bounds(view, node)


def check_bounds(view: View, user: Node) -> None:
    """Checks that the view lies inside its storage. A call's argument isn't checked, since its
    strides may leave gaps."""
    view = view.with_sizes(example)
    if view.size and view.storage.external < 0:
        reaches = [(n - 1) * step for n, step in zip(view.shape, view.strides, strict=True)]
        start = view.offset + sum(min(reach, 0) for reach in reaches)
        end = view.offset + sum(max(reach, 0) for reach in reaches) + view.dtype.itemsize
        nbytes = example(view.storage.nbytes)
        require(start >= 0 and end <= nbytes, user, f"uses bytes {start} to {end} of {nbytes}")
