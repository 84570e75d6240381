"""Finds the parts of a finished plan that machine code would do faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ge_core import tuning
from ge_core.engines.llvm.listing import Listing, Task
from ge_core.engines.llvm.translation import can_be_inlined, has_code, task_count
from ge_core.ops.control import LOOP
from ge_core.ops.fused import workers_of
from ge_core.ops.region import Region


def _has_loop(task: Task) -> bool:
    inner = (other for body in task.bodies if body for other in body.tasks)
    return bool(task.bodies) and (task.node.op is LOOP or any(map(_has_loop, inner)))


def _stretches(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """Yields the runs of consecutive tasks that have code. Loops are left out, since each is a
    region by itself, which can pause."""
    stretch, count = list[Task](), 0
    for task in tasks:
        fits = has_code(task) and not _has_loop(task)
        count += task_count([task])
        if not fits or count > tuning.MOST_REGION_TASKS:
            yield stretch
            stretch, count = [], task_count([task]) * fits
        stretch += [task] * fits
    yield stretch


def find_regions(tables: Any, loop: Any, fewest_tasks: int) -> tuple[list[Region], int]:
    """The regions, and how many tasks they have. `loop` is as a Listing takes it."""
    listing = Listing(tables, loop)
    if loop is not None and can_be_inlined(listing):
        return [Region(listing, None, tables.nodes)], task_count(listing.tasks) + 1
    regions, count, workers = [], 0, [*workers_of(tables.nodes)]
    for tasks in _stretches(listing.tasks):
        if task_count(tasks) >= fewest_tasks:
            span = range(tasks[0].number, tasks[-1].number + 1)
            regions.append(Region(listing, span, workers[span.start : span.stop]))
            count += task_count(tasks)
    return regions, count
