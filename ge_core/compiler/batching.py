"""Turns a loop over independent rows, which ge.vmap makes, into nodes that take all rows at once.

The nodes that may fail or have effects stay together in one loop, with those between them. So the
first row that fails is the one reported, and users' kernels fire in a plain loop's order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from ge_core import tuning
from ge_core.compiler.epilogues import PRODUCTS
from ge_core.errors import RAGGED_RESULT
from ge_core.graph.edge import Edge, ObjectConstant, constant_of_sizes
from ge_core.graph.ir import Dag, Node, rejection
from ge_core.graph.sizes import greatest
from ge_core.graph.types import BOOL, INT64
from ge_core.ops.batching import Batch
from ge_core.ops.control import NO_LIMIT, Control, Loop, Switch, loop_node
from ge_core.ops.indexing import NONZERO, POSITIONS
from ge_core.ops.memory import PUT
from ge_core.ops.product import MATMUL
from ge_core.ops.registry import shape_inputs


def _reads(node: Node) -> list[Edge]:
    return [*node.operands, *node.after]


def _may_stop(node: Node, varies: bool) -> bool:
    """Whether it may fail, have effects or never end. `varies` is for a branch's selector."""
    op = node.op
    if op.has_effects or op.from_user or node.after or not node.has_fixed_operands:
        return True
    if isinstance(node, Loop) and node.has_condition:
        return True
    if op.can_fail is not None:
        return op.can_fail(node)
    if op.can_raise is not None:
        return op.can_raise(node.inputs)
    # A body that doesn't fit its shapes fails all rows alike, unless only some rows choose it.
    return any(
        (body.failure is not None and varies) or any(_may_stop(x, True) for x in body.nodes)
        for body in node.bodies
    )


def _has_effects(node: Node) -> bool:
    return node.op.has_effects or any(_has_effects(x) for body in node.bodies for x in body.nodes)


def _split(nodes: Sequence[Node], rows: Iterable[Edge], loops_all: bool) -> tuple[list[Node], ...]:
    """The nodes before the loop, those in it, and those after it. With `loops_all`, only the work
    that the rows share stays out of the loop."""
    varying, stopping, downstream = {*rows}, set[Node](), set[Edge]()
    for node in nodes:
        reads = _reads(node)
        # Shared work runs once. But a loop might never end for values that an earlier node refuses.
        is_shared = varying.isdisjoint(reads) and not (node.bodies and stopping)
        is_shared = is_shared and node.has_fixed_operands and not _has_effects(node)
        if is_shared:
            continue
        varying.update(node.outputs)
        if loops_all or _may_stop(node, bool(node.bodies) and node.input(0) in varying):
            stopping.add(node)
        if node in stopping or not downstream.isdisjoint(reads):
            downstream.update(node.outputs)
    needed, parts = set[Edge](), (list[Node](), list[Node](), list[Node]())
    for node in reversed(nodes):
        if node not in stopping and downstream.isdisjoint(node.outputs):
            parts[0].append(node)
        elif node in stopping or not needed.isdisjoint(node.outputs):
            parts[1].append(node)
            needed.update(_reads(node))
        else:
            parts[2].append(node)
    return tuple(part[::-1] for part in parts)


def _row_loop(
    b: Batch,
    nodes: Sequence[Node],
    stacks: Mapping[Edge, Edge],
    shared: Mapping[Edge, Edge],
    results: Sequence[Edge],
    name: str,
) -> Loop:
    """Adds a loop that runs the nodes for each row. The mappings go from the edges that the nodes
    read to those that hold them outside."""
    body, always = Dag(), b.constant(True)
    limit = b.constant(NO_LIMIT) if stacks else constant_of_sizes([b.size], ())
    body.nodes, body.outputs = [*nodes], [("", edge) for edge in (always, *results)]
    loop = loop_node(limit, always, [], [*stacks.values()], body, {}, name)
    body.inputs = {str(i): edge for i, edge in enumerate([Edge(INT64, ()), *stacks, *shared])}
    loop.inputs, loop.is_over_rows = [*loop.inputs, *shared.values()], True
    b.dag.add(loop)
    return loop


def _add_loop(b: Batch, nodes: Sequence[Node], wanted: Set[Edge], name: str) -> None:
    """Runs the nodes row by row, and stacks those of their results that are wanted."""
    made = dict.fromkeys(edge for node in nodes for edge in node.outputs)
    reads = dict.fromkeys(edge for node in nodes for edge in _reads(node) if edge not in made)
    given = [x for x in reads if not x.is_constant and type(x) is not ObjectConstant]
    stacks = {edge: b.stacked(edge) for edge in given if b.varies(edge)}
    shared = {edge: b.shared(edge) for edge in given if edge not in stacks}
    results = [edge for edge in made if edge in wanted]
    loop = _row_loop(b, nodes, stacks, shared, results, name)
    for edge, stack in zip(results, loop.outputs, strict=True):
        b.note(edge, stack)


def _batched_body(size: int, body: Dag, varying: Sequence[bool], name: str) -> Dag:
    """A body of a branch or loop, whose results are all stacked."""
    if body.failure is not None:
        return body
    b = Batch(Dag(), size)
    for (key, edge), varies in zip(body.inputs.items(), varying, strict=True):
        b.dag.inputs[key] = Edge(edge.dtype, (size, *edge.sizes) if varies else edge.shape)
        b.note(edge, b.dag.inputs[key], varies)
    _add_body(b, body, name)
    return b.dag


def _with_bodies(b: Batch, node: Control, inputs: Sequence[Edge], varying: Sequence[bool]) -> Any:
    """Adds a copy of the node whose bodies take all rows. `varying` is for the bodies' inputs."""
    other = node.rewired(inputs, (), node.name)
    other.bodies = [_batched_body(b.size, body, varying, node.name) for body in node.bodies]
    return b.dag.add(other).outputs


def _weight_count(node: Node) -> int:
    """How many elements of constant weights it reads."""
    factors = node.operands[:2] if node.op in PRODUCTS else ()
    own = sum(edge.data.size for edge in factors if edge.data is not None)
    return own + sum(_weight_count(inner) for body in node.bodies for inner in body.nodes)


def _by_branch(b: Batch, node: Switch) -> Sequence[Edge]:
    """Makes a batch of the rows that take each branch, whose size is known only at run time."""
    (selector, *operands), last = node.operands, len(node.bodies) - 1
    choices = b.reshape(b.stacked(selector), b.size)
    choices = b.cast(b.Not(choices), INT64) if choices.dtype == BOOL else choices
    choices = b.Where(b.Less(choices, 0), last, b.Min(choices, last))
    totals = [b.stacked(b.Expand(b.constant(0, x.dtype), x.sizes)) for x in node.outputs]
    for number, body in enumerate(node.bodies):
        rows, used = b.emit(POSITIONS, b.Equal(choices, number)), body.count_uses()
        pairs = [pair for pair in zip(body.inputs.values(), operands, strict=True) if used[pair[0]]]
        stacks = {inner: b.Gather(b.stacked(x), rows) for inner, x in pairs if b.varies(x)}
        shared = {inner: b.shared(x) for inner, x in pairs if inner not in stacks}
        stacks = stacks or {Edge(INT64, ()): rows}  # which gives the loop its length
        loop = _row_loop(b, body.nodes, stacks, shared, body.results(), node.name)
        loop.wants_batching = True
        totals = [b.emit(PUT, x, rows, new) for x, new in zip(totals, loop.outputs, strict=True)]
    return totals


def _batch_switch(b: Batch, node: Switch) -> Sequence[Edge] | None:
    if b.varies(node.input(0)):
        is_heavy = _weight_count(node) >= tuning.FEWEST_REGROUPED_WEIGHTS
        return _by_branch(b, node) if is_heavy else None
    inputs = [b.stacked(x) if b.varies(x) else b.shared(x) for x in node.operands]
    return _with_bodies(b, node, inputs, [*map(b.varies, node.operands[1:])])  # type: ignore[no-any-return]


def _batch_loop(b: Batch, node: Loop) -> Sequence[Edge] | None:
    """If all rows take the same trips, each trip takes all rows."""
    if b.varies(*node.inputs[:2]) or node.bodies[0].failure is not None:
        return None

    def swapped(edge: Edge) -> Any:
        return b.Transpose(edge, perm=[1, 0, *range(2, len(edge.dims))])

    inputs = [*map(b.shared, node.inputs[:2]), *map(b.stacked, node.state)]
    inputs += (swapped(b.stacked(x)) if b.varies(x) else b.shared(x) for x in node.sequences)
    inputs += (b.stacked(x) if b.varies(x) else b.shared(x) for x in node.captured)
    count = node.state_count
    varying = [False, *[True] * count, *map(b.varies, node.operands[2 + count :])]
    results = _with_bodies(b, node, inputs, varying)
    return [*results[:count], *map(swapped, results[count:])]


def _by_rule(b: Batch, node: Node) -> Sequence[Edge] | None:
    if type(node) is Switch:
        return _batch_switch(b, node)
    if type(node) is Loop:
        return _batch_loop(b, node)
    made = node.op.batch and node.op.batch(b, node)
    return [made] if isinstance(made, Edge) else made


def _add_node(b: Batch, node: Node) -> None:
    """Adds a node that can't fail: once if the rows share it, and else by its rule or in a loop."""
    start, varies = len(b.dag.nodes), b.varies(*node.inputs)
    if varies:
        results = _by_rule(b, node)
    else:
        inputs, after = ([*map(b.shared, edges)] for edges in (node.inputs, node.after))
        b.dag.nodes.append(once := node.rewired(inputs, after, node.name))
        results = once.outputs = [Edge(edge.dtype, edge.shape) for edge in node.outputs]
    if results is None:
        _add_loop(b, [node], {*node.outputs}, node.name)
    for edge, holder in zip(node.outputs, results or (), strict=False):
        b.note(edge, holder, varies)
    for added in b.dag.nodes[start:]:
        added.name, added.source, added.priority = node.name, node.source, node.priority


def _is_quicker_by_row(body: Dag, rows: Sequence[Edge]) -> bool:
    """A loop keeps tiny matrices in registers once it is machine code, and large tensors in the
    cache. Stacking those would gain nothing, unless the weights are far larger still."""
    varying, largest, weights, multiplies_matrices = {*rows}, 0, 0, False
    for node in body.nodes:
        if varying.isdisjoint(node.operands) or not node.has_fixed_operands:
            continue
        varying.update(node.outputs)
        for edge in node.outputs:
            largest = greatest(largest, math.prod(edge.sizes))
        if node.op in PRODUCTS:
            shared = (edge for edge in node.operands[:2] if edge not in varying)
            weights = greatest(weights, sum(math.prod(edge.sizes) for edge in shared))
            multiplies_matrices |= node.op is MATMUL and node.outputs[0].sizes[-2:-1] > (1,)
    if multiplies_matrices and greatest(largest, weights) <= tuning.MOST_LOOPED_ELEMENTS:
        return True
    if any(node.bodies for node in body.nodes):  # which may read weights once for each trip
        return False
    return (
        largest > tuning.MOST_STACKED_ELEMENTS and weights <= tuning.WEIGHTS_PER_ELEMENT * largest
    )


def _add_body(b: Batch, body: Dag, name: str) -> None:
    """Adds the body's work for all rows, and makes its stacked results the batch's outputs."""
    rows = [*filter(b.varies, body.inputs.values())]
    before, looped, after = _split(body.nodes, rows, _is_quicker_by_row(body, rows))
    for node in before:
        _add_node(b, node)
    if looped:
        _add_loop(b, looped, {*body.results(), *(x for node in after for x in _reads(node))}, name)
    for node in after:
        _add_node(b, node)
    b.dag.outputs = [("", b.stacked(edge)) for _, edge in body.outputs]


def _check_sizes(loop: Loop, body: Dag, rows: Sequence[Edge]) -> None:
    """Refuses a result whose size depends on a row's data. The loop's kernel checks the sizes that
    come out of branches, loops and kernels."""
    varying, ragged = {*rows}, set[Edge]()
    for node in body.nodes:
        if varying.isdisjoint(node.operands) and not node.op.has_effects:
            continue
        varying.update(node.outputs)
        if node.op in (NONZERO, POSITIONS) or not (
            ragged.isdisjoint(node.operands) and varying.isdisjoint(shape_inputs(node))
        ):
            ragged.update(edge for edge in node.outputs if not edge.is_fixed)
    if not ragged.isdisjoint(body.results()):
        raise rejection(loop, RAGGED_RESULT)


def batched(loop: Loop) -> Dag | None:
    """The nodes that stand for the loop, as a graph that reads its inputs. Its body has been
    specialised. None while sizes are unknown, or if the loop must stay as it is."""
    (body,) = loop.bodies
    if body.failure is not None:
        raise body.failure
    _, *inner = body.inputs.values()
    if not all(edge.is_fixed or edge.dtype.hasobject for edge in inner):
        return None
    _check_sizes(loop, body, inner[: loop.sequence_count])
    if body.bound or not all(edge.is_fixed for edge in (*loop.sequences, *loop.outputs)):
        return None
    b = Batch(Dag(), loop.sequences[0].sizes[0])
    for position, (edge, holder) in enumerate(zip(inner, loop.operands[2:], strict=True)):
        b.note(edge, holder, position < loop.sequence_count)
    _add_body(b, body, loop.name)
    for node in b.dag.nodes:
        node.source = node.source or loop.source
    return b.dag
