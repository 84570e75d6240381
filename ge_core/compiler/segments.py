"""Gathers the nodes whose sizes depend on data, and so get their values only in mid-run.

Each stretch of them becomes a segment: one node, which runs a nested graph. That graph is planned
like any other when it is first reached, with those sizes open, and again if a guard fails.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import chain

import numpy as np

from ge_core import tuning
from ge_core.compiler.footprint import Blocks
from ge_core.compiler.opening import Pin, pins_of
from ge_core.compiler.substitution import substituted
from ge_core.core._cache import PlanCache
from ge_core.core._plan import Plan
from ge_core.graph.edge import Edge, constant_of_sizes
from ge_core.graph.ir import Dag, Node, count_uses, rejection
from ge_core.graph.sizes import highest
from ge_core.graph.symbols import Symbols
from ge_core.graph.types import INT64, Array, DType, is_static
from ge_core.ops.control import LOOP, Loop, must_run
from ge_core.ops.indexing import NONZERO, POSITIONS
from ge_core.ops.registry import shape_inputs
from ge_core.ops.segment import SegmentCall

# Plans a graph for inputs like these, some of them constants, whose open sizes have these symbols.
MakePlan = Callable[[Dag, Sequence[Edge], Symbols], tuple[Plan, Blocks]]
# A weak reference to the Executor's cache, which holds the plan that holds the segment.
CacheReference = Callable[[], PlanCache | None]


def _holds_sizes(dtype: DType, count: int) -> bool:
    """Whether the elements of such a value get symbols, as in kernels/_segments.pyx."""
    return dtype in (INT64, np.int32) and count * INT64.itemsize <= tuning.SMALL_CONSTANT_BYTES


class Segment:
    """A nested graph, which kernels/_segments.pyx has planned in mid-run.

    The first `value_count` of the graph's inputs decide shapes. If the plan around it has
    `symbols`, the very first input holds their values.
    """

    def __init__(
        self,
        dag: Dag,
        value_count: int,
        symbols: Symbols | None,
        cache: CacheReference,
        make_plan: MakePlan,
    ) -> None:
        self._dag, self._value_count, self._outer = dag, value_count, symbols
        self._cache, self._make_plan = cache, make_plan
        self.pins: list[Pin] = []  # of its latest plan

    def cache(self) -> PlanCache:
        return self._cache() or PlanCache()  # a finalizer may call an Executor that is garbage

    def plan(
        self, exact: Array, sizes: Sequence[int], leaders: list[int | None]
    ) -> tuple[Plan, Blocks]:
        """Plans the graph for the operands that a run has reached it with.

        The kernel has read two lists of words from them: `exact`, which a plan must match, and
        `sizes`, which it may leave open.
        """
        inputs, words, start = [*self._dag.inputs.values()], exact, 0
        spans: list[tuple[Edge, slice, Array | None]] = []  # where each input's sizes are
        for position, edge in enumerate(inputs):
            count, data = 0, None
            if position < self._value_count:
                shape, words = np.split(words[1:], words[:1])
                count, edge = math.prod(shape.tolist()), Edge(edge.dtype, tuple(shape.tolist()))
                if not _holds_sizes(edge.dtype, count):
                    raw, words = np.split(words, [-(-edge.nbytes // INT64.itemsize)])
                    count, data = 0, raw.view(edge.dtype)[:count].reshape(edge.sizes).copy()
            elif not edge.is_fixed:
                count, words = int(words[0]), words[1:]
                for axis, dim in enumerate((edge.shape or ())[:count]):
                    leaders[start + axis] = None if type(dim) is int else leaders[start + axis]
            spans.append((edge, slice(start, start + count), data))
            start += count

        symbols = Symbols(sizes, leaders)
        dag = self._dag
        if self._outer is not None:
            own = symbols.sizes[spans[0][1]] if spans[0][2] is None else spans[0][2].tolist()
            positions = [position for position, _ in self._outer.open_names()]
            dag = substituted(dag, self._outer.evaluator(dict(zip(positions, own, strict=True))))
        given = []
        for position, (name, like) in enumerate(dag.inputs.items()):
            edge, span, data = spans[position]
            is_value = position < self._value_count
            for index, place in enumerate(range(len(sizes))[span]):
                symbols.names[place] = f"{name}{'' if is_value else '.shape'}[{index}]"
            if data is not None:
                given.append(dag.constant(data))
            elif is_value:
                given.append(constant_of_sizes(symbols.sizes[span], edge.sizes, edge.dtype))
            else:
                given.append(
                    like if like.is_fixed else Edge(like.dtype, tuple(symbols.sizes[span]))
                )
        plan, blocks = self._make_plan(dag, given, symbols)
        self.pins = pins_of(symbols)
        return plan, blocks | {(id(plan.report), exact.nbytes)}  # its key


def sizes_depend_on_data(dag: Dag) -> bool:
    """Whether its plans will have segments, as far as can be told before the shapes are known."""
    from_data: set[Edge | None] = {*dag.inputs.values()}
    for node in dag.nodes:
        if node.op.from_type is None and not from_data.isdisjoint(node.inputs):
            if node.op in (NONZERO, POSITIONS) or not from_data.isdisjoint(shape_inputs(node)):
                return True
            from_data.update(node.outputs)
    return False


def _has_unknown_size(node: Node) -> bool:
    return not all(edge is None or is_static(edge.shape) for edge in (*node.inputs, *node.outputs))


def _needs_segment(node: Node) -> bool:
    """Whether the node must wait for run-time sizes. Kernels that take or make Boxes needn't."""
    if isinstance(node, Loop):
        if node.wants_batching and not any(edge.dtype.hasobject for edge in node.operands):
            return not all(edge.is_fixed for edge in node.sequences)
        return not all(e.shape is not None and is_static(e.shape[1:]) for e in node.sequences)
    if node.op in (NONZERO, POSITIONS):
        return not node.input(0).is_fixed
    return not node.op.takes_objects and _has_unknown_size(node)


def _leading_to(members: Set[Node], dag: Dag) -> set[Node]:
    """The nodes whose results reach these, and that may run inside a segment."""
    found, needed = set[Node](), set[Edge | None]()
    for node in reversed(dag.nodes):
        is_movable = not node.op.takes_objects and not _has_unknown_size(node)
        if is_movable and dag.bound.keys().isdisjoint((*node.inputs, *node.outputs)):
            found.update([node] * (not needed.isdisjoint(node.outputs)))
        if node in members or node in found:
            needed.update(node.inputs)
    return found


class _Stretch:
    """The nodes of the segment that is being gathered."""

    def __init__(self) -> None:
        self.members: list[Node] = []
        self.made: set[Edge | None] = set()
        self.values: list[Edge] = []  # from outside, which decide shapes
        self.selections: set[Edge] = set()  # the results of NonZero and Positions that it reads
        # The values inside that planning will know, each with those from outside that it needs.
        self._foreseen: dict[Edge, list[Edge]] = {}

    def _sources(self, edge: Edge) -> list[Edge] | None:
        """The values from outside that decide this one, or None if it needs other data."""
        if edge in self.made:
            return self._foreseen.get(edge)
        return [] if edge.is_constant else [edge]

    def can_plan(self, node: Node) -> bool:
        """Whether the node's sizes would be known when the segment is planned."""
        makes_sizes = node.op.takes_objects or node.op in (NONZERO, POSITIONS)
        return not makes_sizes and None not in map(self._sources, shape_inputs(node))

    def has_room_for(self, selections: Set[Edge]) -> bool:
        """Whether it may also read these selections. Each may have 0, 1 or more elements, so a
        segment's plans multiply with their number."""
        most = max(len(self.selections), tuning.SEGMENT_SELECTIONS)
        return len(self.selections | selections) <= most

    def add(self, node: Node) -> None:
        for edge in shape_inputs(node):
            self.values += self._sources(edge) or ()
        sources = [] if node.op.from_type else [*map(self._sources, node.operands)]
        are_integers = all(edge.dtype.kind in "bi" for edge in node.outputs)
        if None not in sources and are_integers and not node.op.has_effects:
            needed = [*dict.fromkeys(edge for part in sources for edge in part or ())]
            if all(
                e.is_fixed and _holds_sizes(e.dtype, highest(math.prod(e.sizes))) for e in needed
            ):
                self._foreseen.update(dict.fromkeys(node.outputs, needed))
        self.members.append(node)
        self.made.update(node.outputs)

    def from_outside(self, edges: Iterable[Edge | None]) -> list[Edge]:
        return [e for e in dict.fromkeys(edges) if e and not e.is_constant and e not in self.made]


def cut_segments(
    dag: Dag, symbols: Symbols | None, cache: CacheReference, make_plan: MakePlan
) -> None:
    """Replaces each stretch of nodes whose sizes depend on data with a node that runs a segment."""
    made_tensors = (e for node in dag.nodes if node.op.object_result is None for e in node.outputs)
    if all(edge.is_fixed or edge.shape == () for edge in chain(dag.inputs.values(), made_tensors)):
        return
    readers, members = dag.count_uses(), {*filter(_needs_segment, dag.nodes)}
    between = _leading_to(members, dag)
    names = {edge: node.name for node in dag.nodes for edge in node.outputs}
    names |= {edge: name for name, edge in dag.inputs.items()}
    selections = {e for node in dag.nodes if node.op in (NONZERO, POSITIONS) for e in node.outputs}
    nodes: list[Node] = []
    stretch = _Stretch()

    def close() -> _Stretch:
        if stretch.members:
            nodes.append(_segment_node(stretch, readers, names, symbols, cache, make_plan))
        return _Stretch()

    for node in dag.nodes:
        # Someone may be watching each node of a graph that keeps values.
        if dag.kept or (stretch.members and stretch.members[0].group != node.group):
            stretch = close()
        follows = not stretch.made.isdisjoint((*node.inputs, *node.after))
        if node in members or (follows and node in between):
            read = selections.intersection(node.operands)
            fits = stretch.can_plan(node) and (follows or stretch.has_room_for(read))
            stretch = stretch if fits else close()
            stretch.selections |= read
            stretch.add(node)
        else:
            stretch = close() if follows or must_run(node) else stretch
            nodes.append(node)
    close()
    dag.nodes = nodes


def _segment_node(
    stretch: _Stretch,
    readers: Counter[Edge | None],
    names: Mapping[Edge, str],
    symbols: Symbols | None,
    cache: CacheReference,
    make_plan: MakePlan,
) -> Node:
    """Moves the stretch's nodes into a nested graph, and returns the node that runs it."""
    members, values = stretch.members, stretch.from_outside(stretch.values)
    inputs = stretch.from_outside([*values, *(edge for node in members for edge in node.inputs)])
    inside = count_uses(members)
    outputs = [edge for node in members for edge in node.outputs if readers[edge] > inside[edge]]
    first = members[0]
    if first.op is LOOP and any(edge.dtype.hasobject for edge in first.operands):
        raise rejection(first, "a loop with Python objects needs rows of fixed shape")

    dag = Dag()
    if symbols is not None and symbols.open_names():
        sizes = [symbols.sizes[position] for position, _ in symbols.open_names()]
        values.insert(0, constant_of_sizes(sizes, (len(sizes),)))
        dag.inputs["outer"] = Edge(INT64, (len(sizes),))
    outer = symbols if dag.inputs else None
    for position, edge in enumerate(inputs):
        name = names.get(edge, "value")
        dag.inputs[f"{name}:{position}" if name in dag.inputs else name] = edge
    dag.nodes = list(members)
    dag.outputs = [("", edge) for edge in outputs if not edge.dtype.hasobject]
    segment = Segment(dag, len(values), outer, cache, make_plan)
    name = "+".join(dict.fromkeys(member.name for member in members))
    others = [edge for edge in inputs if edge not in values]
    node = SegmentCall(segment, values, others, name).stand_for(first)
    node.outputs = outputs
    node.after = stretch.from_outside(edge for member in members for edge in member.after)
    return node
