"""Puts tasks in the order in which their scheduler fires them."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_right
from collections.abc import Callable, Container, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ge_core import tuning
from ge_core._sched import Schedule, firing_order
from ge_core.compiler._links import by_source, find_links, longest_path
from ge_core.compiler.lowering import Lowered
from ge_core.compiler.options import AS_WRITTEN
from ge_core.engines.base import TaskDef
from ge_core.engines.costs import OpenCost
from ge_core.graph.ir import Node
from ge_core.graph.types import Array

Indices = np.ndarray[Any, np.dtype[np.int32]]

_SCHEDULES = {
    "auto": Schedule.SEQUENTIAL,
    AS_WRITTEN: Schedule.SEQUENTIAL,
    "sequential": Schedule.SEQUENTIAL,
    "topological": Schedule.TOPOLOGICAL,
    "priority": Schedule.PRIORITY,
    "parallel": Schedule.PARALLEL,
}
_is_concurrent = attrgetter("concurrent")


class Topology(NamedTuple):
    """Each task's successors, in CSR form."""

    watcher_starts: Indices
    watchers: Indices


_NO_TOPOLOGY = Topology(np.zeros(1, np.int32), np.zeros(0, np.int32))


class Scheduled(NamedTuple):
    lowered: Lowered
    schedule: Schedule
    steps: Sequence[int]  # of each task: concurrent ones share a step
    topology: Topology = _NO_TOPOLOGY  # of the tasks; a sequential schedule needs none
    step_topology: Topology = _NO_TOPOLOGY
    stage_starts: Sequence[int] = ()  # of a pipeline: each stage's first task, then the end

    def stage_of(self, task: int) -> int:
        return bisect_right(self.stage_starts, task) - 1

    def precedes(self, asked: Container[int]) -> Callable[[int, int], bool] | None:
        """Gives a function that says whether one step surely ends before a later one begins.

        It answers only for later steps that are in `asked`. It is None if the steps run in order.
        """
        if self.schedule not in (Schedule.PARALLEL, Schedule.MEASURED):
            return None
        starts, watchers = (column.tolist() for column in self.step_topology)
        # Bit k of a step's word says that the step k + 1 places earlier is an ancestor.
        words, window = [0] * (len(starts) - 1), (1 << tuning.ANCESTOR_WINDOW) - 1
        for step, word in enumerate(words):
            for watcher in watchers[starts[step] : starts[step + 1]]:
                if watcher - step <= tuning.ANCESTOR_WINDOW:
                    words[watcher] |= (word << 1 | 1) << (watcher - step - 1) & window
            if step not in asked:
                words[step] = 0
        return lambda first, then: bool(words[then] >> (then - first - 1) & 1)


def _topology(sources: Indices, targets: Indices, count: int) -> Topology:
    return Topology(*by_source(sources, targets, count))


def _order_by_priority(topology: Topology, owners: Sequence[Node]) -> Indices:
    """Takes the ready task with the lowest number, and among equals the one ready first."""
    priorities = [math.inf if node.priority is None else node.priority for node in owners]
    starts, watchers = topology.watcher_starts.tolist(), topology.watchers.tolist()
    awaited = np.bincount(topology.watchers, minlength=len(owners)).tolist()
    ready = sorted((priorities[task], task, task) for task, n in enumerate(awaited) if not n)
    order, arrival = [], len(owners)
    while ready:
        task = heapq.heappop(ready)[2]
        order.append(task)
        for watcher in watchers[starts[task] : starts[task + 1]]:
            awaited[watcher] -= 1
            if not awaited[watcher]:
                heapq.heappush(ready, (priorities[watcher], arrival, watcher))
                arrival += 1
    return np.array(order, np.int32)


def _between_tasks(sources: Indices, targets: Indices, widths: Indices) -> Topology:
    """Turns links between steps into links between tasks. `widths` counts each step's tasks.

    Each task of a step waits for every task of the steps that it is linked from.
    """
    firsts = np.cumsum(widths) - widths
    if widths.max(initial=1) > 1:
        for _ in range(2):
            copies = widths[sources]
            within = np.arange(copies.sum()) - np.repeat(np.cumsum(copies) - copies, copies)
            # The sources are now tasks. Swap the ends, so that the next round expands the targets.
            sources, targets = (
                np.repeat(targets, copies),
                np.repeat(firsts[sources], copies) + within,
            )
    return _topology(sources, targets, int(widths.sum()))


def _costs(tasks: Sequence[TaskDef]) -> Array:
    """The estimated times. A task that may take any time counts as just worth sharing."""
    costs = np.fromiter(map(attrgetter("cost"), tasks), float, len(tasks))
    costs[np.isinf(costs)] = tuning.SHARED_NS
    return costs


def guard_work(cost: float) -> None:
    """Guards that later calls have about as much work as the example, for which the slices and the
    use of threads were chosen."""
    if type(cost) is OpenCost:
        limit, work = tuning.SHARED_NS, cost.picoseconds // 1000
        while limit < tuning.MOST_SLICED_NS and work >= limit:  # each comparison is a guard
            limit *= tuning.WORK_RATIO


def _stages_of(nodes: Sequence[Node], stages: Mapping[int, int]) -> Indices:
    # A node that only copies an output may have a label that the user never gave.
    return np.array([stages.get(node.group, len(stages) - 1) for node in nodes], np.int32)


def schedule(
    nodes: Sequence[Node],
    lowered: Lowered,
    scheduler: str,
    threads: int,
    stages: Mapping[int, int] | None = None,
) -> Scheduled:
    """Chooses the run loop, and puts the tasks in the order in which it will fire them.

    `stages` numbers the groups of a pipeline, each of which runs in order.
    """
    kind, count = _SCHEDULES[scheduler], len(lowered.tasks)
    costs = _costs(lowered.tasks if scheduler == "auto" and threads > 1 else ())
    if costs.sum() >= tuning.SHARED_NS:
        kind = Schedule.MEASURED
    leaders: Sequence[int] = range(count)
    steps, owners = leaders, lowered.nodes
    widths = np.ones(count, np.int32)
    if any(map(_is_concurrent, lowered.tasks)):
        leaders = [index for index, task in enumerate(lowered.tasks) if not task.concurrent]
        widths, owners = np.diff([*leaders, count]), [owners[index] for index in leaders]
        steps = np.repeat(np.arange(len(leaders)), widths).tolist()

    has_priorities = any(node.priority is not None for node in nodes)
    by_priority = has_priorities and scheduler not in ("topological", AS_WRITTEN)
    # Otherwise nodes stay in the order written, which keeps values in the cache until used.
    is_reordered = by_priority or scheduler not in ("auto", "parallel", AS_WRITTEN)
    if is_reordered or kind != Schedule.SEQUENTIAL:
        sources, targets = find_links(nodes, owners)
    if is_reordered:
        topology = _topology(sources, targets, len(owners))
        order = _order_by_priority(topology, owners) if by_priority else firing_order(*topology)
        if stages:
            order = order[np.argsort(_stages_of(owners, stages)[order], kind="stable")]
        # Renaming keeps each watcher list in order, so the queue yields 0, 1, 2 and so on.
        renamed = np.argsort(order).astype(np.int32)
        sources, targets, widths = renamed[sources], renamed[targets], widths[order]
        indices = np.argsort(renamed[np.asarray(steps, np.intp)], kind="stable").tolist()
        steps = np.repeat(np.arange(len(owners)), widths).tolist()
        columns: Any = lowered
        lowered = Lowered(*([*map(column.__getitem__, indices)] for column in columns))
        costs = costs[indices] if kind == Schedule.MEASURED else costs

    if stages:
        starts = np.searchsorted(_stages_of(lowered.nodes, stages), range(len(stages) + 1)).tolist()
        return Scheduled(lowered, Schedule.SEQUENTIAL, steps, stage_starts=starts)
    if kind == Schedule.SEQUENTIAL:
        return Scheduled(lowered, kind, steps)
    topology = _between_tasks(sources, targets, widths)
    if kind == Schedule.MEASURED and costs.sum() - longest_path(*topology, costs) < tuning.SLICE_NS:
        return Scheduled(lowered, Schedule.SEQUENTIAL, steps)  # too little could overlap
    of_steps = topology if len(owners) == count else _topology(sources, targets, len(owners))
    return Scheduled(lowered, kind, steps, topology, of_steps)
