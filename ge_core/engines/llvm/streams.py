"""Code for elementwise tasks on larger tensors. Several tasks of one shape share a loop, so that
the values between them never reach memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from ge_core import tuning
from ge_core._sched import ALIGNMENT
from ge_core.engines.llvm.formulas import Step, formula_of
from ge_core.engines.llvm.listing import Listing, Operand, Task
from ge_core.engines.llvm.places import Memory, alternatives, chunks, lane_count, packed
from ge_core.engines.llvm.scope import Scope, pointer_to
from ge_core.engines.llvm.source import Amount, Lanes, Source
from ge_core.graph.sizes import any_open, example, is_surely, lowest

_VECTORS_ABREAST = 4  # so that each operation needn't wait for the one before
Key = tuple[object, ...]


def _key(operand: Operand) -> Key:
    return operand.storage, operand.layout


def _clash(operands: Sequence[Operand], outputs: Sequence[Operand]) -> bool:
    """Whether a storage that is written is also accessed through a different view."""
    written = {operand.storage: operand.layout for operand in outputs}
    return any(written.get(x.storage, x.layout) != x.layout for x in operands)


def can_stream(task: Task) -> bool:
    if not task.is_fixed or (formula := formula_of(task)) is None:
        return False
    out = task.outputs[0]
    return (
        not formula.is_scalar
        and not out.is_small
        and is_surely(out.strides[-1], out.dtype.itemsize)
        and all(lowest(step) > 0 for step in out.strides)
        and all(lowest(step) >= 0 for x in task.inputs for step in x.strides)
        and all(x.layout[-1] in ((0,), (x.dtype.itemsize,)) for x in task.inputs)
        and not _clash(task.operands, task.outputs)
    )


def _stored(listing: Listing, tasks: Sequence[Task]) -> list[Operand]:
    outputs, last = (task.outputs[0] for task in tasks), tasks[-1].number
    return [x for x in outputs if not x.storage.in_arena or listing.lives[x.storage][1] > last]


def _loaded(tasks: Sequence[Task]) -> list[Operand]:
    made, found = set[object](), dict[object, Operand]()
    for task in tasks:
        found |= {_key(x): x for x in task.inputs if _key(x) not in made}
        made.add(_key(task.outputs[0]))
    return [*found.values()]


def _neighbours(listing: Listing, tasks: Sequence[Task]) -> Iterator[tuple[Operand, Operand]]:
    """Yields each result and input that may overlap in the arena. That is safe when the tasks run
    one after another, but not in a shared loop, unless the two have exactly the same layout."""
    for out in _stored(listing, tasks):
        for x in _loaded(tasks):
            is_dead = listing.lives[x.storage][1] <= listing.lives[out.storage][0]
            is_placed_alike = is_surely(x.start, out.start) and x.layout == out.layout
            if is_dead and x.storage.in_arena and out.storage.in_arena and not is_placed_alike:
                yield out, x


def _end(operand: Operand) -> int:
    """Where the operand ends, with the example's sizes."""
    pairs = zip(map(example, operand.shape), map(example, operand.strides), strict=True)
    return (
        example(operand.start) + sum((n - 1) * step for n, step in pairs) + operand.dtype.itemsize
    )


def _can_share_loop(listing: Listing, tasks: Sequence[Task]) -> bool:
    operands = [operand for task in tasks for operand in task.operands]
    return not _clash(operands, [task.outputs[0] for task in tasks]) and all(
        _end(a) <= example(b.start) or _end(b) <= example(a.start)
        for a, b in _neighbours(listing, tasks)
    )


def next_stream(listing: Listing, tasks: Sequence[Task]) -> Sequence[Task]:
    """The first of the tasks, which `can_stream`, and those after it that can share its loop."""
    shape, count = tasks[0].outputs[0].shape, 1
    for task in tasks[1 : tuning.MOST_STREAMED_TASKS]:
        own = task.outputs[0].shape if can_stream(task) else ()
        if len(own) != len(shape) or not all(map(is_surely, own, shape)):
            break
        count += 1
    while count > 1 and not _can_share_loop(listing, tasks[:count]):
        count -= 1
    return tasks[:count]


def _overlap(source: Source, a: Operand, b: Operand) -> str:
    def ends_after(first: Operand, second: Operand) -> str:
        end = source.plus(source.size(first.start), first.dtype.itemsize)
        for size, step in zip(first.shape, first.strides, strict=True):
            last = source.plus(source.size(size), -1)
            end = source.plus(end, source.times(last, source.size(step)))
        return source.get(f"icmp sgt i64 {end}, {source.size(second.start)}")

    return source.get(f"and i1 {ends_after(a, b)}, {ends_after(b, a)}")


def write_stream(scope: Scope, tasks: Sequence[Task]) -> None:
    source, flag = scope.source, "false"
    for a, b in _neighbours(scope.listing, tasks) if len(tasks) > 1 else ():
        if any_open((a.start, b.start, *a.shape, *a.strides, *b.strides)):
            flag = source.get(f"or i1 {flag}, {_overlap(source, a, b)}")
    write_loop = partial(_write_loop, scope, tasks)
    if flag == "false":
        write_loop()
    else:
        overlapping, apart = source.new_blocks(2)
        source.branch(flag, overlapping, apart, is_rare=True)
        alternatives(
            source, [], [(overlapping, lambda: [*map(scope.fire, tasks)]), (apart, write_loop)]
        )
    scope.account_for(tasks[0].outputs)


class _Row:
    """The tasks' work along the last axis. `starts` and `scalars` have the operands, by key."""

    def __init__(
        self, scope: Scope, tasks: Sequence[Task], starts: dict[Key, str], scalars: dict[Key, Lanes]
    ) -> None:
        self._source, self._tasks, self._starts, self._scalars = (
            scope.source,
            tasks,
            starts,
            scalars,
        )
        self._stored = _stored(scope.listing, tasks)
        self._lanes = min(lane_count(x.dtype) for task in tasks for x in task.operands)

    def _at(self, operand: Operand, first: Amount) -> Memory:
        offset = self._source.times(first, operand.dtype.itemsize)
        return Memory(self._source, self._source.moved(self._starts[_key(operand)], offset))

    def _results(self, first: Amount, width: int) -> list[Lanes]:
        values: dict[Key, Lanes] = {}
        for task in self._tasks:
            for x in task.inputs:
                if (key := _key(x)) in self._scalars and key not in values:
                    values[key] = packed(self._source, [(self._scalars[key], 0)] * width)
                elif key not in values:
                    values[key] = self._at(x, first).load(0, x.dtype, width, x.dtype.itemsize)
            formula, operands = formula_of(task), (values[_key(x)] for x in task.inputs)
            assert formula is not None
            values[_key(task.outputs[0])] = formula.write(Step(self._source, task), *operands)
        return [values[_key(operand)] for operand in self._stored]

    def _store(self, first: Amount, results: Sequence[Lanes]) -> None:
        for operand, value in zip(self._stored, results, strict=True):
            self._at(operand, first).store(0, value)

    def _fetch_ahead(self, first: Amount, width: int) -> None:
        """Prefetches the operands, since the processor's own prefetching stops at each page. The
        arena is left out, as it is in the cache anyway."""
        for x in {_key(x): x for task in self._tasks for x in task.operands}.values():
            if _key(x) in self._starts and not x.storage.in_arena:
                start = self._at(x, first).pointer
                for offset in range(0, width * x.dtype.itemsize, ALIGNMENT):
                    self._source.prefetch(
                        self._source.moved(start, tuning.FETCH_AHEAD_BYTES + offset)
                    )

    def _write_steps(self, first: Amount, size: Amount, width: int) -> Amount:
        """A loop from `first` on, for as long as `width` elements are left. Gives where it ends."""
        source, end = self._source, size
        if isinstance(first, int) and isinstance(size, int):
            end = first + (size - first & -width)
        elif width > 1:
            left = source.get(f"sub i64 {size}, {first}")
            end = source.plus(first, source.get(f"and i64 {left}, {-width}"))
        if end != first:
            with source.counting(first, end, width) as index:
                if width > self._lanes:
                    self._fetch_ahead(index, width)
                self._store(index, self._results(index, width))
        return end

    def _write_aligned(self, size: Amount) -> None:
        """Writes the row with aligned stores, since a store that crosses a cache line takes twice
        as long.

        NumPy's arrays start anywhere, so the first and last vectors overlap aligned ones. They are
        computed before those are stored, in case a result lies where an input does.
        """
        source, lanes = self._source, self._lanes
        ends = [(first, self._results(first, lanes)) for first in (0, source.plus(size, -lanes))]
        widest = max(self._stored, key=lambda operand: operand.dtype.itemsize)
        start = source.get(f"ptrtoint ptr {self._starts[_key(widest)]} to i64")
        items = source.get(f"udiv i64 {start}, {widest.dtype.itemsize}")
        done: Amount = source.get(f"and i64 {source.times(items, -1)}, {lanes - 1}")
        for width in _VECTORS_ABREAST * lanes, lanes:
            done = self._write_steps(done, size, width)
        for first, results in ends:
            self._store(first, results)

    def write(self, size: Amount) -> None:
        source, lanes = self._source, self._lanes
        if isinstance(size, str):
            short, long = source.new_blocks(2)
            source.branch(source.get(f"icmp slt i64 {size}, {lanes}"), short, long)
            write_short = partial(self._write_steps, 0, size, 1)
            alternatives(
                source, [], [(short, write_short), (long, partial(self._write_aligned, size))]
            )
        elif size >= tuning.ALIGNED_ROW_VECTORS * lanes:
            self._write_aligned(size)
        else:
            self._write_steps(0, size, _VECTORS_ABREAST * lanes)
            for first, width in chunks(size, lanes, size & -_VECTORS_ABREAST * lanes):
                self._store(first, self._results(first, width))


def _write_loop(scope: Scope, tasks: Sequence[Task]) -> None:
    """Writes the nested loops that do all these tasks in one pass over their elements."""
    source, (*outer, inner) = scope.source, tasks[0].outputs[0].shape
    loaded, stored = _loaded(tasks), _stored(scope.listing, tasks)
    if not stored:
        return
    operands = {_key(x): x for x in (*loaded, *stored)}
    # A single element is read first, where it lies. It may be in a register, or be overwritten.
    scalars = {
        _key(x): scope.tensor(x).load([0] * len(x.shape))
        for x in loaded
        if all(is_surely(step, 0) for step in x.strides)
    }
    rows = {key: pointer_to(scope.tensor(x)) for key, x in operands.items() if key not in scalars}
    with ExitStack() as loops:
        for axis, count in enumerate(outer):
            index = loops.enter_context(source.counting(0, source.size(count), 1))
            steps = {key: source.size(operands[key].strides[axis]) for key in rows}
            rows = {key: source.moved(rows[key], source.times(index, steps[key])) for key in rows}
        for key in [key for key in rows if is_surely(operands[key].strides[-1], 0)]:
            scalars[key] = Memory(source, rows.pop(key)).load(0, operands[key].dtype)
        _Row(scope, tasks, rows, scalars).write(source.size(inner))
