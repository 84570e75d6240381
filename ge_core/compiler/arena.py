"""Lays intermediates out in one arena, reusing the bytes of those that are no longer read."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence

from ge_core.engines.base import TaskDef
from ge_core.errors import GraphError
from ge_core.graph.ir import Edge
from ge_core.graph.types import MAX_TENSOR_BYTES
from ge_core.graph.view import Storage, View, aligned_size


class _Allocator:
    """Best fit among the gaps; failing that, the arena grows."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # (length, start), sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, length: int) -> int:
        position = bisect_left(self._gaps, (length, 0))
        if position < len(self._gaps):
            start = self._gaps[position][1]
        else:
            start = self._start_of.get(self.size, self.size)
        if start in self._end_of:
            end = self._remove_gap(start)
            if start + length < end:
                self._add_gap(start + length, end)
        self.size = max(self.size, start + length)
        return start

    def give_back(self, start: int, length: int) -> None:
        end = start + length
        if end in self._end_of:
            end = self._remove_gap(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove_gap(start)
        self._add_gap(start, end)

    def _add_gap(self, start: int, end: int) -> None:
        self._end_of[start], self._start_of[end] = end, start
        insort(self._gaps, (end - start, start))

    def _remove_gap(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end


def plan_arena(tasks: Sequence[TaskDef], kept: Iterable[Edge] = ()) -> int:
    """Sets the offset of every storage in the arena, for tasks that run in this order."""
    pinned = [edge.view.storage for edge in kept if not edge.is_owned]
    first_use = dict.fromkeys((s for s in pinned if s.nbytes and s.in_arena), 0)
    lasting = dict.fromkeys(first_use, len(tasks))
    last_use: dict[Storage, int] = {}
    for index, task in enumerate(tasks):
        for view in (*task.inputs, *task.outputs, *task.workspace):
            if type(view) is View and (storage := view.storage).nbytes and storage.in_arena:
                first_use.setdefault(storage, index)
                last_use[storage] = index
    last_use |= lasting

    allocator = _Allocator()
    by_last_use = sorted(last_use, key=last_use.__getitem__, reverse=True)
    for storage, index in first_use.items():
        while last_use[by_last_use[-1]] < index:
            dead = by_last_use.pop()
            allocator.give_back(dead.offset, aligned_size(dead.nbytes))
        storage.offset = allocator.take(aligned_size(storage.nbytes))
    if allocator.size > MAX_TENSOR_BYTES:
        raise GraphError(
            f"the intermediates need {allocator.size} bytes, above the limit of {MAX_TENSOR_BYTES}"
        )
    return allocator.size
