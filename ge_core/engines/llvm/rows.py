"""Lets elementwise tasks read a long row where it lies, so that a gather needn't copy it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ge_core.engines.llvm.formulas import Step
from ge_core.engines.llvm.listing import Task
from ge_core.engines.llvm.places import Memory
from ge_core.engines.llvm.scope import Scope, pointer_to
from ge_core.engines.llvm.streams import can_stream
from ge_core.engines.llvm.unrolled import checked_rows
from ge_core.graph.sizes import is_surely
from ge_core.kernels import _movement


def _takes_one_long_row(task: Task) -> bool:
    if not task.is_fixed or task.kernel.address != _movement.KERNELS["gather"]:
        return False
    table, indices, row = task.operands
    if len(table.shape) != 3 or task.params >> 1 != 1 or row.is_small:
        return False
    is_contiguous = is_surely(table.shape[0], 1) and is_surely(table.strides[2], row.dtype.itemsize)
    is_whole = row.storage.in_arena and is_surely(row.storage.nbytes, row.size * row.dtype.itemsize)
    return is_contiguous and is_whole and indices.is_small and indices.size == 1


def can_borrow(scope: Scope, tasks: Sequence[Task]) -> bool:
    """Whether the first task gathers a row that can't change before its last reader has run."""
    gather, lives = tasks[0], scope.listing.lives
    if not _takes_one_long_row(gather):
        return False
    table, row = gather.inputs[0].storage, gather.outputs[0].storage
    first_use, last_use = lives[row]
    if first_use != gather.number or last_use > tasks[-1].number or row in scope.holdable:
        return False
    # The last reader may share its loop with the tasks that follow it.
    end = last_use - first_use + 1
    meanwhile = [*tasks[1:end], *itertools.takewhile(can_stream, tasks[end:])]
    if not meanwhile or (table.in_arena and lives[table][1] <= meanwhile[-1].number):
        return False  # another tensor may take the table's place in the arena
    for task in meanwhile:
        if not task.is_fixed or task.bodies or task.kernel.owner is not None:
            return False
        if any(x.storage is row for x in task.inputs) and not can_stream(task):
            return False
        # Inputs and outputs of the plan may be the same memory.
        written = [x.storage for x in (*task.outputs, *task.workspace)]
        if any(storage is row or storage is table or not storage.in_arena for storage in written):
            return False
    return True


def borrow(scope: Scope, gather: Task) -> None:
    """Checks the index, and points the gather's result at the table's row."""
    source, table, row = scope.source, scope.tensor(gather.inputs[0]), gather.outputs[0]
    (index,) = checked_rows(scope, step := Step(source, gather), 1, table.shape[1])
    scope.finish(step, lambda: None)
    start = source.moved(pointer_to(table), source.times(index, source.size(table.strides[1])))
    # Scope.tensor adds the result's place in the arena.
    base = source.moved(start, source.times(source.size(row.start), -1))
    scope.externals[row.storage] = Memory(source, base)
