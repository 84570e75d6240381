"""Makes the remaining trips of one of Python's loops a loop in the graph.

The state at the end of a trip is merged with that at the end of the next. What differs is carried.
A trip is then traced from the merged state, until it ends in a state that is no wider.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ge_core import tuning
from ge_core.errors import GraphError, NestingError
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64
from ge_core.ops.control import NO_LIMIT, loop_node
from ge_core.tracing.bodies import close, take_in_windows
from ge_core.tracing.buffer import Buffer
from ge_core.tracing.functions.operands import lift, tensor
from ge_core.tracing.python import stops
from ge_core.tracing.python.iteration import Counter, Cursor, Generator
from ge_core.tracing.python.lessons import Restart
from ge_core.tracing.python.merging import Merger, written_buffers
from ge_core.tracing.python.slots import Slot, Slots, filler
from ge_core.tracing.python.state import (
    CannotRoll,
    Choice,
    Dead,
    Frame,
    Path,
    Paths,
    Side,
    Tracer,
    Trips,
)


class _State(NamedTuple):
    """The state at the start of any trip. Each slot's edge is an input of the body."""

    path: Path
    slots: list[Slot]
    made: Sequence[Buffer]
    written: dict[Buffer, Slot]


class _Trip(NamedTuple):
    side: Side
    back: Path  # the one that goes on to the next trip


def _trace_trip(t: Tracer, state: _State, head: int) -> _Trip:
    """Traces one trip from the state, as a loop body. Raises CannotRoll if it can't be one."""
    limit, side_effects = state.path.label, t.outside.write_counts[False]
    with t.side() as side:
        edges = [Edge(INT64, ()), *(slot.edge for slot in state.slots)]
        side.dag.inputs = {str(position): edge for position, edge in enumerate(edges)}
        for buffer, slot in state.written.items():
            buffer.take(slot.edge)
        for buffer in state.made:
            buffer.borrow()
            buffer.agree_with_origin()
        t.enter(state.path)
        frame = t.frames[-1]
        frame.pc, frame.loops = (
            head,
            {**frame.loops, head: Trips(0, side.dag, t.node_count, t.steps)},
        )
        side.outcome = t.advance(limit)
    back = next((path for path in side.outcome.paths if path.label == limit), None)
    if back is None or side_effects != t.outside.write_counts[False]:
        raise CannotRoll
    return _Trip(side, back)


def _covering(t: Tracer, first: Path, trips: Sequence[_Trip], start: int) -> _State:
    slots = Slots(t.graph, [Side(t.graph._dag), *(trip.side for trip in trips)], False)
    merger = Merger(t, slots, dict(enumerate([first, *(trip.back for trip in trips)])), start)
    path = merger.path()
    written = {x: slot for x, slot in written_buffers(slots, [merger]).items() if x.birth < start}
    return _State(path, slots.all(), merger.made, written)


def _following(t: Tracer, state: _State, trip: _Trip, start: int) -> list[Edge] | None:
    """Each slot's next value, or None if the trip ends in a state that this one doesn't cover."""
    before = Side(trip.side.dag)
    before.contents = {buffer: slot.edge for buffer, slot in state.written.items()}
    before.contents |= {buffer: buffer.contents() for buffer in state.made}
    slots = Slots(t.graph, [before, trip.side], False)
    merger = Merger(t, slots, {0: state.path, 1: trip.back}, start)
    merger.path()
    written_buffers(slots, [merger])
    following: dict[Edge | None, Edge | None] = {slot.edge: None for slot in state.slots}
    for column in (slot.column for slot in slots.all()):
        if column.get(0) not in following:
            return None
        if 1 in column:
            if following[column[0]] not in (None, column[1]):
                return None
            following[column[0]] = column[1]
    return None if merger.is_wider else [after or edge for edge, after in following.items()]  # type: ignore[misc]


def _add_loop(t: Tracer, state: _State, trip: _Trip, following: list[Edge], start: int) -> Paths:
    """Adds the loop's node, and returns the paths out of it. The values that those paths hold are
    carried too, so that the loop gives their last values."""
    graph, side, (paths, selector) = t.graph, trip.side, trip.side.outcome
    slots, exits = Slots(graph, [side]), [path for path in paths if path is not trip.back]
    mergers = [Merger(t, slots, {0: path}, start) for path in exits]
    merged, which = [merger.path() for merger in mergers], None
    place = next(i for i, path in enumerate(paths) if path is trip.back)
    if len(exits) > 1:
        numbers = [max(i - (i >= place), 0) for i in range(len(paths))]
        which = slots.selector({0: (selector, numbers)}, len(exits))
    written = written_buffers(slots, mergers)
    with graph._scope(side.dag):
        is_flag = selector is not None and selector._edge.dtype == bool
        goes_on = (
            True
            if selector is None
            else (~tensor(selector) if place else selector)
            if is_flag
            else tensor(selector) == place
        )
        condition = lift(graph, goes_on)
    firsts = [slot.column.get(0) or filler(graph, slot.edge) for slot in state.slots]
    for slot in slots.all():
        if slots.is_local(last := slot.column[0]) and last not in following:
            side.dag.inputs[str(len(side.dag.inputs))] = Edge(last.dtype, last.shape)
            firsts.append(filler(graph, last))
            following.append(last)
    take_in_windows(graph, side.dag, state.written)
    captures = close(graph, side.dag, [condition, *following])
    bounds = graph._constant(np.int64(NO_LIMIT)), graph._constant(np.True_)
    node = loop_node(*bounds, firsts, [], side.dag, captures, f"loop#{t.node_count}")
    outputs = dict(zip(following, graph._add(node), strict=True))
    for slot in slots.all():
        slot.become(outputs[slot.column[0]] if slots.is_local(slot.column[0]) else slot.column[0])
    for buffer, slot in written.items():
        buffer.take(slot.edge)
    for buffer in (buffer for merger in mergers for buffer in merger.made):
        buffer.agree_with_origin()
    return Paths(merged, which)


def _roll(t: Tracer, head: int, could_unroll: bool) -> Paths | None:
    """Tries to make the remaining trips a loop in the graph. Returns the paths out of it, or None
    if the state doesn't settle."""
    first, start, trips = t.path(), t.graph._clock + 1, list[_Trip]()
    t.graph._clock = start
    t.trials = [*t.trials, could_unroll]
    try:
        trips.append(_trace_trip(t, _State(first, [], [], {}), head))
        for _ in range(tuning.MOST_LOOP_TRIALS):
            state = _covering(t, first, trips, start)
            trips.append(_trace_trip(t, state, head))
            if (following := _following(t, state, trips[-1], start)) is not None:
                t.frames = first.frames
                return _add_loop(t, state, trips[-1], following, start)
    except NestingError:
        raise
    except (CannotRoll, GraphError):
        pass
    finally:
        t.trials = t.trials[:-1]
    t.enter(first)
    return None


def _counters_in(iterator: Any) -> list[Counter] | None:
    """The Counters that the iterator advances, or None if it goes through a Python container."""
    found, pending, seen = [], [iterator], set()
    for item in pending:
        if type(item) is Choice:
            pending += item.options
        elif id(item) in seen:
            continue
        elif type(item) is Cursor:
            return None
        elif type(item) is Counter:
            found.append(item)
        elif type(item) is Generator:
            pending.append(item.frame)
        elif type(item) is Frame:
            live = item.program.live[item.pc]
            values = [*item.stack, *(x for i, x in enumerate(item.locals) if live >> i & 1)]
            pending += (y for x in values for y in (x if type(x) is tuple else [x]))
        seen.add(id(item))
    return found


def _trips_left(counter: Counter) -> float:
    """The number of trips left, which is infinite if it isn't known while tracing."""
    bounds = counter.next, counter.stop, counter.step
    return len(range(*bounds)) + 1 if all(type(x) is int for x in bounds) else math.inf


def _is_worth_rolling(t: Tracer, trips: Trips, trips_left: float) -> bool:
    nodes, steps = t.node_count - trips.nodes, t.steps - trips.steps
    most = tuning.MOST_UNROLLED_NODES_IN_LOOP if t.trials else tuning.MOST_UNROLLED_NODES
    if trips_left < tuning.FEWEST_ROLLED_TRIPS:
        return False
    return trips_left * nodes > most or (
        t.is_live and trips_left * steps > tuning.MOST_TRACED_INSTRUCTIONS
    )


def loop_back(t: Tracer, head: int) -> Paths | None:
    """Decides at the end of a trip whether to roll the loop. Returns the paths out of it, or None
    to trace one more trip."""
    frame = t.frames[-1]
    program, trips = frame.program, frame.loops[head]
    counters = _counters_in(frame.stack[-2]) if head in program.for_loops else []
    can_roll = counters is not None and (
        head not in program.yielding_loops or frame.sink is not None
    )
    left = min(map(_trips_left, counters or ()), default=None)
    # Whether nothing but data can end it.
    is_open = left == math.inf or (left is None and t.graph._dag is not trips.dag)
    estimate = left or trips.count_so_far * (trips.count_so_far >= tuning.TRIPS_BEFORE_ROLLING)
    failed = loop_back, frame.label, bool(t.trials)
    if can_roll and failed not in t.memo and (is_open or _is_worth_rolling(t, trips, estimate)):
        if (paths := _roll(t, head, left is not None or not is_open)) is not None:
            if not paths.paths:
                t.has_stops = True
                raise Dead
            return paths
        t.memo[failed], frame = True, t.frames[-1]
    if can_roll and is_open:
        t.needs_unrolling()
        sites = {x.site for x in counters or () if x.site is not None} - t.lessons.fixed_ranges
        if sites:
            t.check_can_retrace("this loop needs its number of trips")
            t.lessons.fixed_ranges |= sites
            raise Restart
        if trips.count_so_far.bit_count() == 1:
            stops.only_if_reached(t, (frame.label, trips.count_so_far))
    frame.loops = {
        **frame.loops,
        head: Trips(trips.count_so_far + 1, trips.dag, t.node_count, t.steps),
    }
    frame.pc = head
    return None
