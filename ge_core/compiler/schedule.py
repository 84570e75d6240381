"""Puts tasks in the order in which their scheduler fires them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge_core._sched import Schedule, firing_order
from ge_core.compiler.lowering import Lowered

Indices = NDArray[np.int32]

SCHEDULERS = {
    "auto": Schedule.SEQUENTIAL,
    "sequential": Schedule.SEQUENTIAL,
    "topological": Schedule.TOPOLOGICAL,
}


class Topology(NamedTuple):
    """Each task's successors, in CSR form."""

    watcher_starts: Indices
    watchers: Indices


def _topology(sources: Indices, targets: Indices, count: int) -> Topology:
    starts = np.zeros(count + 1, np.int32)
    np.cumsum(np.bincount(sources, minlength=count), out=starts[1:])
    return Topology(starts, targets[np.argsort(sources, kind="stable")])


def schedule(lowered: Lowered, scheduler: str) -> tuple[Lowered, Topology]:
    """The topology is empty for a sequential schedule, which needs none at run time."""
    count = len(lowered.tasks)
    unused = Topology(np.zeros(1, np.int32), np.zeros(0, np.int32))
    if scheduler == "auto":
        # The order of writing keeps a value's uses close to it, and so in the cache.
        return lowered, unused
    sources, targets = np.array(lowered.sources, np.int32), np.array(lowered.targets, np.int32)
    order = firing_order(*_topology(sources, targets, count))
    indices = order.tolist()
    ordered = Lowered(
        [lowered.tasks[i] for i in indices],
        [lowered.nodes[i] for i in indices],
        [lowered.engines[i] for i in indices],
        [],
        [],
    )
    if SCHEDULERS[scheduler] == Schedule.SEQUENTIAL:
        return ordered, unused
    # Renaming keeps each watcher list in order, so the queue yields 0, 1, 2 and so on.
    renamed = np.empty(count, np.int32)
    renamed[order] = np.arange(count, dtype=np.int32)
    return ordered, _topology(renamed[sources], renamed[targets], count)
