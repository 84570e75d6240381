"""Where a tensor lies: a storage, an offset into it, and strides."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ge_core._sched import ALIGNMENT, ARENA, WORDS
from ge_core.graph.memory import UNBOUND
from ge_core.graph.sizes import any_open, cached_while_planning, is_plainly, is_surely
from ge_core.graph.types import UINT8, Array, DType, Sizes

# Planning makes thousands of views, and a named tuple's own constructor is slow Python code.
_new_tuple = tuple.__new__


class Storage:
    """Bytes that views share. They are in the arena, unless `data` or `external` says otherwise."""

    __slots__ = ("__weakref__", "_binding", "data", "external", "nbytes", "offset")

    def __init__(self, nbytes: int, data: Array | None = None, external: int = ARENA) -> None:
        self.nbytes = nbytes
        self.data = data  # a constant's contiguous array
        self.external = external  # position among a call's inputs, its outputs, then its rings
        self.offset = 0  # in the arena or in a ring's block, once that is planned
        self._binding = UNBOUND

    @property
    def in_arena(self) -> bool:
        return self.data is None and self.external == ARENA


class SizeStorage(Storage):
    """Holds an int64 for each of these sizes. It lies in the execution data, which keeps it up to
    date."""

    __slots__ = ("sizes",)

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__(8 * len(sizes), None, WORDS)
        self.sizes = sizes


def aligned_size(nbytes: int) -> int:
    return (nbytes + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT


def aligned_zeros(nbytes: int) -> Array:
    """Bytes that start on a cache line."""
    memory = np.zeros(nbytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


@cached_while_planning
def contiguous_strides(shape: Sizes, itemsize: int) -> Sizes:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size or 1
    return tuple(reversed(strides))


class View(NamedTuple):
    storage: Storage
    offset: int  # bytes
    dtype: DType
    shape: Sizes
    strides: Sizes  # bytes

    @staticmethod
    def allocate(dtype: DType, shape: Sizes, axes: Sequence[int] | None = None) -> View:
        """A view of new storage. `axes` orders the axes in memory, outermost first."""
        if axes is not None:
            stored = View.allocate(dtype, tuple(shape[axis] for axis in axes))
            return stored.transposed(sorted(range(len(axes)), key=axes.__getitem__))
        itemsize = dtype.itemsize
        storage, strides = Storage(math.prod(shape) * itemsize), contiguous_strides(shape, itemsize)
        return _new_tuple(View, (storage, 0, dtype, shape, strides))

    @staticmethod
    def workspace(nbytes: int) -> View:
        return View(Storage(nbytes), 0, UINT8, (nbytes,), (1,))

    @staticmethod
    def of_constant(data: Array) -> View:
        shape = data.shape
        strides = contiguous_strides(shape, data.itemsize)
        return _new_tuple(View, (Storage(data.nbytes, data), 0, data.dtype, shape, strides))

    @staticmethod
    def of_sizes(sizes: Sequence[int], shape: Sizes, dtype: DType) -> View:
        """A view of open sizes, each stored as an int64. A narrower dtype reads the start of each
        word, which is right because words are little-endian."""
        return View(SizeStorage(sizes), 0, dtype, shape, contiguous_strides(shape, 8))

    @property
    def is_constant(self) -> bool:
        """Whether it has the same elements in every call."""
        return self.storage.data is not None and not any_open(
            (self.offset, *self.shape, *self.strides)
        )

    def with_sizes(self, value_of: Callable[[int], int]) -> View:
        """This view, with each open size replaced by its value in one call."""
        shape, strides = (tuple(map(value_of, sizes)) for sizes in (self.shape, self.strides))
        return View(self.storage, value_of(self.offset), self.dtype, shape, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether it is in C order. It may say no for open sizes that only happen to make it so."""
        expected = contiguous_strides(self.shape, self.dtype.itemsize)
        return self.strides is expected or all(
            got is wanted or size == 1 or is_plainly(got, wanted)
            for size, got, wanted in zip(self.shape, self.strides, expected, strict=True)
        )

    @property
    def is_whole(self) -> bool:
        """Whether it is surely all of its storage, in C order."""
        nbytes = self.size * self.dtype.itemsize
        is_all = is_surely(self.offset, 0) and is_surely(nbytes, self.storage.nbytes)
        return is_all and self.is_contiguous

    def over(self, buffer: Array) -> Array:
        """This view as an array, given the contiguous array that holds its storage."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, buffer, self.offset, self.strides)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        fields = self.storage, self.offset + shift, self.dtype, tuple(shape), tuple(strides)
        return _new_tuple(View, fields)

    def transposed(self, axes: Sequence[int]) -> View:
        if [*axes] == [*range(len(self.shape))]:
            return self
        return self.restrided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def with_unit_axis(self, axis: int) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis, 1)
        strides.insert(axis, self.dtype.itemsize)
        return self.restrided(shape, strides)

    def split_axis(self, axis: int, outer: int) -> View:
        """Makes two axes of one, the first of size `outer`."""
        shape, strides = list(self.shape), list(self.strides)
        inner = shape[axis] // outer
        shape[axis : axis + 1] = outer, inner
        strides.insert(axis, strides[axis] * inner)
        return self.restrided(shape, strides)

    def broadcast(self, shape: Sizes) -> View:
        if len(shape) == len(self.shape) and shape == self.shape:
            return self
        strides = [0] * (len(shape) - len(self.shape))
        strides += [0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, strides)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shift = start * strides[axis] if count else 0
        shape[axis] = count
        if step != 1 and count > 1:
            strides[axis] *= step
        return self.restrided(shape, strides, shift)

    def reshaped(self, shape: Sizes) -> View | None:
        """The same elements in C order under another shape, or None if that takes a copy."""
        if self.is_contiguous or self.size == 0:
            return self.restrided(shape, contiguous_strides(shape, self.dtype.itemsize))
        if any_open(shape) and _differ_only_by_units(shape, self.shape):
            steps = (step for n, step in zip(self.shape, self.strides, strict=True) if n != 1)
            return self.restrided(
                shape, [next(steps) if n != 1 else self.dtype.itemsize for n in shape]
            )
        # Each evenly spaced run of elements must divide into whole axes of the new shape.
        (runs,) = merge_axes([self], 0, len(self.shape), is_exact=True)
        pending = list(zip(runs.shape, runs.strides, strict=True))
        left, step = pending.pop()
        strides = []
        for size in reversed(shape):
            if left == 1 and pending:
                left, step = pending.pop()
            if left % size:
                return None
            strides.append(step)
            left //= size
            step *= size
        return self.restrided(shape, strides[::-1])

    def flattened(self, *shape: int) -> View:
        """Reshapes a view that is known to be contiguous."""
        return self.restrided(shape, contiguous_strides(shape, self.dtype.itemsize))


def _differ_only_by_units(*shapes: Sizes) -> bool:
    first, second = ([size for size in shape if size != 1] for shape in shapes)
    return len(first) == len(second) and all(map(is_surely, first, second))


def merge_axes(views: Sequence[View], first: int, end: int, is_exact: bool = False) -> list[View]:
    """Drops unit axes in [first, end), and joins neighbours that every view steps through evenly.

    The views agree on those axes' sizes. The range always comes out with at least one axis. Axes
    that can be joined only for some values of the open sizes are joined, under a guard, if
    `is_exact`. Callers set that where the join affects the result and not just the speed.
    """
    if end - first == 1 and views[0].shape[first] != 1:
        return list(views)
    are_equal = operator.eq if is_exact else is_plainly
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis in range(first, end):
        size = views[0].shape[axis]
        if size == 1:
            continue
        inner = [view.strides[axis] for view in views]
        if sizes and all(map(are_equal, steps[-1], [step * size for step in inner])):
            sizes[-1] *= size
            steps[-1] = inner
        else:
            sizes.append(size)
            steps.append(inner)
    if not sizes:
        sizes, steps = [1], [[view.dtype.itemsize for view in views]]
    return [
        view.restrided(
            (*view.shape[:first], *sizes, *view.shape[end:]),
            (*view.strides[:first], *(step[i] for step in steps), *view.strides[end:]),
        )
        for i, view in enumerate(views)
    ]


def memory_order(view: View) -> list[int]:
    """The axes from outermost in memory to innermost."""
    return sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))


def iteration_space(views: Sequence[View], leader: View, is_exact: bool = False) -> list[View]:
    """Views of one shape, rearranged into the fewest axes, in the leader's order."""
    rank = len(leader.shape)
    if rank == 1:
        return list(views)
    if all(view.is_contiguous for view in views):
        return [view.flattened(leader.size) for view in views]
    order = memory_order(leader)
    return merge_axes([view.transposed(order) for view in views], 0, rank, is_exact)
