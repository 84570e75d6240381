"""Code for elementwise tasks on larger tensors. Several of one shape share a loop, so that the
values between them never reach memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from ge_core import tuning
from ge_core.engines.llvm.formulas import Step, formula_of
from ge_core.engines.llvm.listing import Listing, Operand, Task
from ge_core.engines.llvm.places import Memory, alternatives, chunks, lane_count, packed
from ge_core.engines.llvm.scope import Scope, pointer_to
from ge_core.engines.llvm.source import Amount, Lanes, Source
from ge_core.graph.sizes import any_open, example, is_surely, lowest

_VECTORS_ABREAST = 4  # so that each operation needn't wait for the one before


def _key(operand: Operand) -> tuple[object, ...]:
    return operand.storage, operand.layout


def _clash(operands: Sequence[Operand], outputs: Sequence[Operand]) -> bool:
    """Whether a storage that is written is seen in two ways."""
    written = {operand.storage: operand.layout for operand in outputs}
    return any(written.get(x.storage, x.layout) != x.layout for x in operands)


def can_stream(task: Task) -> bool:
    formula, out = formula_of(task), task.outputs[0]
    return (
        formula is not None
        and not formula.is_scalar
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
    """A result and an input that the arena might let overlap. The tasks, one after another, are
    safe from that, but their loop isn't, unless the two lie exactly alike."""
    for out in _stored(listing, tasks):
        for x in _loaded(tasks):
            is_dead = listing.lives[x.storage][1] <= listing.lives[out.storage][0]
            is_placed_alike = is_surely(x.start, out.start) and x.layout == out.layout
            if is_dead and x.storage.in_arena and out.storage.in_arena and not is_placed_alike:
                yield out, x


def _end(operand: Operand) -> int:
    """For the example."""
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
        own = task.outputs[0].shape if task.kernel.loop and can_stream(task) else ()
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


def _write_loop(scope: Scope, tasks: Sequence[Task]) -> None:
    source, (*outer, inner) = scope.source, tasks[0].outputs[0].shape
    loaded, stored = _loaded(tasks), _stored(scope.listing, tasks)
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

        def write(first: Amount, width: int) -> None:
            def at(operand: Operand) -> Memory:
                offset = source.times(first, operand.dtype.itemsize)
                return Memory(source, source.moved(rows[_key(operand)], offset))

            values: dict[object, Lanes] = {}

            def value_of(x: Operand) -> Lanes:
                if (key := _key(x)) in scalars:
                    return packed(source, [(scalars[key], 0)] * width)
                if key not in values:
                    values[key] = at(x).load(0, x.dtype, width, x.dtype.itemsize)
                return values[key]

            for task in tasks:
                formula = formula_of(task)
                assert formula is not None
                value = formula.write(Step(source, task, []), *map(value_of, task.inputs))
                values[_key(task.outputs[0])] = value
            for operand in stored:
                at(operand).store(0, values[_key(operand)])

        lanes = min(lane_count(x.dtype) for task in tasks for x in task.operands)
        done: Amount = 0
        for width in (_VECTORS_ABREAST * lanes, lanes, 1)[: 3 if any_open([inner]) else 1]:
            size = source.size(inner)
            end = (
                size & -width if isinstance(size, int) else source.get(f"and i64 {size}, {-width}")
            )
            if end != done:
                with source.counting(done, end, width) as index:
                    write(index, width)
            done = end
        for first, width in chunks(inner, lanes, done) if isinstance(done, int) else ():
            write(first, width)
