"""Follows the paths that fork from one, in the bodies of switch nodes, until they meet again."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ge_core import tuning
from ge_core.errors import GraphError, NestingError, without_frames
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.operator import Kind
from ge_core.graph.source import located
from ge_core.ops.control import must_run, switch_node
from ge_core.tracing.bodies import close, take_in_windows
from ge_core.tracing.functions.operands import lift
from ge_core.tracing.python import stops
from ge_core.tracing.python.lessons import Site
from ge_core.tracing.python.merging import Merger, written_buffers
from ge_core.tracing.python.slots import Slot, Slots, filler, select
from ge_core.tracing.python.state import Dead, Path, Paths, Side, Tracer
from ge_core.tracing.value import array_of


def is_doomed(path: Path) -> bool:
    return path.frames[-1].pc in path.frames[-1].program.doomed


def _is_small(edge: Edge) -> bool:
    is_fixed = edge.is_fixed and all(type(size) is int for size in edge.sizes)
    return is_fixed and math.prod(edge.sizes) <= tuning.MOST_SELECTED


def _is_harmless(node: Node) -> bool:
    """Whether the node is so cheap and free of effects that it may run on every path."""
    is_simple = node.op.kind is Kind.ELEMENTWISE or node.op.views is not None
    return is_simple and all(map(_is_small, node.outputs)) and not must_run(node)


def _select_outputs(t: Tracer, selector: object, slots: Slots, needed: Sequence[Slot]) -> None:
    """Runs all the sides and selects among their results, in place of a switch with tiny bodies."""
    graph = t.graph
    for side in slots.sides:
        graph._dag.nodes += side.dag.nodes
    for slot in needed:
        *_, some = slot.column.values()
        edges = [slot.column.get(side, some) for side in range(len(slots.sides))]
        flags = [None if edge.data is None else edge.data.tolist() for edge in edges]
        if len({*edges}) == 1:
            slot.become(some)
        elif flags[0] is True and flags[1] is False and len(flags) == 2:
            slot.become(lift(graph, selector))
        else:
            slot.become(lift(graph, select(selector, [array_of(graph, edge) for edge in edges])))


def _add_switch(t: Tracer, selector: object, slots: Slots) -> None:
    """Adds the node that runs one of the sides, and makes each slot one of its outputs."""
    graph, needed = t.graph, []
    for slot in slots.all():
        if (edge := slots.common_edge(slot.column)) is None:
            needed.append(slot)
        else:
            slot.become(edge)
    nodes = [node for side in slots.sides for node in side.dag.nodes]
    are_small = all(len({*slot.column.values()}) == 1 or _is_small(slot.edge) for slot in needed)
    if len(nodes) <= tuning.MOST_SELECTED_NODES and are_small and all(map(_is_harmless, nodes)):
        return _select_outputs(t, selector, slots, needed)
    branches = []
    for i, side in enumerate(slots.sides):
        edges = [
            slot.column.get(i) or slots.on_side(i, filler, graph, slot.edge) for slot in needed
        ]
        take_in_windows(graph, side.dag)
        branches.append((side.dag, close(graph, side.dag, edges)))
    node = switch_node(lift(graph, selector), branches, f"if#{t.node_count}")
    for slot, edge in zip(needed, graph._add(node), strict=True):
        slot.become(edge)
    return None


def _joined(t: Tracer, selector: object, sides: Sequence[Side], start: int) -> Paths:
    """Adds the switch, and merges the paths out of it that have one label."""
    groups: dict[Site, dict[int, Path]] = {}
    for i, side in enumerate(sides):
        for path in side.outcome.paths:
            groups.setdefault(path.label, {})[i] = path
    slots, numbers = Slots(t.graph, sides), {label: i for i, label in enumerate(groups)}
    mergers = [Merger(t, slots, paths, start) for paths in groups.values()]
    merged, which = [merger.path() for merger in mergers], None
    if len(groups) > 1:
        answers = {
            i: (side.outcome.selector, [numbers[path.label] for path in side.outcome.paths])
            for i, side in enumerate(sides)
            if side.outcome.paths
        }
        which = slots.selector(answers, len(groups))
    written = written_buffers(slots, mergers)
    _add_switch(t, selector, slots)
    for buffer, slot in written.items():
        buffer.take(slot.edge)
    for buffer in (buffer for merger in mergers for buffer in merger.made):
        buffer.agree_with_origin()
    return Paths(merged, which)


def _follow(t: Tracer, path: Path, limit: Site) -> Paths:
    """Traces the path up to the limit. Code that can't be traced becomes a node that raises, so it
    is an error only in a call that takes this path."""
    t.enter(path)
    try:
        return t.advance(limit, may_leave_forks=t.is_deep)
    except GraphError as error:
        if (
            t.trials
            or isinstance(error, NestingError)
            or (t.graph._open_sizes and not t.lessons.has_refusals)
        ):
            raise
        t.lessons.has_refusals = True
        try:
            stops.stop_by_refusing(t, without_frames(located(error, t.source())))
        except Dead:
            return Paths(())


def _step(t: Tracer, pending: Paths, limit: Site) -> Paths:
    """Takes each path, the earliest first, as far as it can go before another might join it."""
    paths, start, sides = pending.paths, t.graph._clock + 1, {}
    order = sorted(range(len(paths)), key=lambda i: paths[i].label)
    labels, bound, has_outcome = [paths[i].label for i in order], limit, False
    for place, i in enumerate(order):
        path, label = paths[i], labels[place]
        until = min([bound, *labels[place + 1 : place + 2]])
        # The only path that is left needs no branch around it.
        is_alone = place == len(order) - 1 and not has_outcome and place > 0
        with t.side() as sides[i]:
            if path.answers:
                sides[i].outcome = _follow(t, path, (*label[:-1], label[-1] + 1))
            elif is_doomed(path) or (label < until and not is_alone):
                sides[i].outcome = _follow(t, path, until)
            else:
                sides[i].outcome = Paths([path])
        bound = min([bound, *(path.label for path in sides[i].outcome.paths)])
        has_outcome = has_outcome or bool(sides[i].outcome.paths)
    t.frames = paths[order[0]].frames  # for the line that the node gets
    return _joined(t, pending.selector, [sides[i] for i in range(len(paths))], start)


def resolve(t: Tracer, pending: Paths, limit: Site, may_leave_forks: bool) -> Paths:
    """Goes on until one path is left, or all have reached the limit and differ in their labels."""
    while len(pending.paths) > 1:
        labels = [path.label for path in pending.paths]
        must_go_on = len({*labels}) < len(labels) or any(
            x.answers or is_doomed(x) for x in pending.paths
        )
        if not must_go_on and (may_leave_forks or min(labels) >= limit):
            break
        pending = _step(t, pending, limit)
    return pending
