"""Puts tasks in the order in which their scheduler fires them."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge_core._sched import Schedule, firing_order
from ge_core.compiler.lowering import Lowered
from ge_core.graph.ir import Edge, Node

Indices = NDArray[np.int32]

SCHEDULERS = {
    "auto": Schedule.SEQUENTIAL,
    "sequential": Schedule.SEQUENTIAL,
    "topological": Schedule.TOPOLOGICAL,
    "priority": Schedule.PRIORITY,
}
_CONTROL = 1 << 30  # sorts after the position of any output


class Topology(NamedTuple):
    """Each task's successors, in CSR form."""

    watcher_starts: Indices
    watchers: Indices


def _links(nodes: Sequence[Node], owners: Sequence[Node]) -> tuple[Indices, Indices]:
    """Task `sources[i]` runs before task `targets[i]`. `owners` has the node of each task.

    The links of one source come in the order of its outputs, and those of `after` last.
    """
    links: list[int] = []  # source, output, target
    made_by: dict[Edge, Sequence[tuple[int, int]]] = {}  # tasks, each with its output
    task, count = 0, len(owners)
    for node in nodes:
        awaited = [link for edge in node.inputs for link in made_by.get(edge, ())]
        if node.after:
            awaited += [(t, _CONTROL) for edge in node.after for t, _ in made_by.get(edge, ())]
        first = task
        while task < count and owners[task] is node:
            for link in awaited:
                links += (*link, task)
            awaited = [(task, 0)]
            task += 1
        for position, edge in enumerate(node.outputs):
            # A node with no task passes on what it waits for.
            made_by[edge] = ((task - 1, position),) if task > first else (*dict.fromkeys(awaited),)
    sources, outputs, targets = np.array(links, np.int32).reshape(-1, 3).T
    order = np.argsort(outputs, kind="stable")
    return sources[order], targets[order]


def _topology(sources: Indices, targets: Indices, count: int) -> Topology:
    starts = np.zeros(count + 1, np.int32)
    np.cumsum(np.bincount(sources, minlength=count), out=starts[1:])
    return Topology(starts, targets[np.argsort(sources, kind="stable")])


def _order_by_priority(topology: Topology, owners: Sequence[Node]) -> Indices:
    """Among the ready tasks, the lowest number; among equals, the one that was ready first."""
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


def schedule(nodes: Sequence[Node], lowered: Lowered, scheduler: str) -> tuple[Lowered, Topology]:
    """The topology is empty for a sequential schedule, which needs none at run time."""
    count = len(lowered.tasks)
    unused = Topology(np.zeros(1, np.int32), np.zeros(0, np.int32))
    by_priority = scheduler != "topological" and any(n.priority is not None for n in nodes)
    if scheduler == "auto" and not by_priority:
        # The order of writing keeps a value's uses close to it, and so in the cache.
        return lowered, unused
    sources, targets = _links(nodes, lowered.nodes)
    topology = _topology(sources, targets, count)
    order = _order_by_priority(topology, lowered.nodes) if by_priority else firing_order(*topology)
    indices = order.tolist()
    columns: Any = lowered
    ordered = Lowered(*([*map(column.__getitem__, indices)] for column in columns))
    if SCHEDULERS[scheduler] == Schedule.SEQUENTIAL:
        return ordered, unused
    # Renaming keeps each watcher list in order, so the queue yields 0, 1, 2 and so on.
    renamed = np.empty(count, np.int32)
    renamed[order] = np.arange(count, dtype=np.int32)
    return ordered, _topology(renamed[sources], renamed[targets], count)
