"""Code for tasks on small tensors, with an instruction for each element or vector."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ge_core.engines.llvm.formulas import Step, checked_index, formula_of, inner_loop
from ge_core.engines.llvm.listing import Task
from ge_core.engines.llvm.places import Memory, Tensor, copy, flat, lane_count
from ge_core.engines.llvm.scope import Scope, pointer_to
from ge_core.engines.llvm.source import Lanes, Source, address
from ge_core.graph.sizes import any_open
from ge_core.graph.types import INT64

_NUMPY_PARTIAL_SUMS = 8
_LOOP_CALL_WORK = 10


def _is_small(task: Task) -> bool:
    return all(operand.is_small for operand in task.operands)


def _is_reduction(task: Task) -> bool:
    """Whether each row of the second input is folded into one element."""
    first, out = task.inputs[0], task.outputs[0]
    return first.storage is out.storage and not out.strides[-1] and out.shape[-1] > 1


def can_map(task: Task) -> bool:
    if (formula := formula_of(task)) is None or not _is_small(task):
        return False
    out = task.outputs[0]
    if _is_reduction(task) and out.dtype.kind == "f":
        # NumPy finds an extreme in an order of its own, which decides the sign of a zero.
        return task.kernel.loop.function in (np.add, np.multiply)
    # With doubts, nothing is stored until every element is worked out.
    return not (formula.is_scalar and _feeds_itself(task))


def _feeds_itself(task: Task) -> bool:
    """Whether an element of the output is read after it is written."""
    out = task.outputs[0]
    is_revisited = any(n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True))
    aliases = [operand for operand in task.inputs if operand.storage is out.storage]
    return any(is_revisited or operand.layout != out.layout for operand in aliases)


def _pairwise_sum(source: Source, terms: Sequence[Lanes]) -> Lanes:
    """In the order of NumPy's loop, for up to 128 terms."""
    add, count = partial(source.apply, "fadd"), _NUMPY_PARTIAL_SUMS
    if len(terms) < count:
        return reduce(add, terms)
    whole = len(terms) - len(terms) % count
    sums = [reduce(add, terms[first:whole:count]) for first in range(count)]
    while len(sums) > 1:
        sums = [*map(add, sums[::2], sums[1::2])]
    return reduce(add, terms[whole:], sums[0])


def write_map(scope: Scope, task: Task) -> None:
    *inputs, out = map(scope.tensor, task.operands)
    formula, step = formula_of(task), Step(scope.source, task, [])
    assert formula is not None
    if _is_reduction(task) and task.kernel.loop.function is np.add and out.dtype.kind == "f":
        for row in itertools.product(*map(range, out.shape[:-1])):
            terms = [inputs[1].load((*row, i)) for i in range(out.shape[-1])]
            total = _pairwise_sum(scope.source, terms)
            out.store((*row, 0), formula.write(step, out.load((*row, 0)), total))
        return
    is_serial = formula.is_scalar or _feeds_itself(task)
    widest = 1 if is_serial else min(lane_count(operand.dtype) for operand in task.operands)
    results = (
        (index, formula.write(step, *(tensor.load(index, width) for tensor in inputs)))
        for index, width in out.walk(widest)
    )
    pending = [*results] if formula.is_scalar else results

    def store() -> None:
        for index, value in pending:
            out.store(index, value)

    scope.unless(step.doubts, task, store)


def can_call_loop(task: Task) -> bool:
    loop = task.kernel.loop
    return bool(loop) and not loop.may_raise and _is_small(task) and len(task.inputs[0].shape) == 1


def write_loop_call(scope: Scope, task: Task) -> None:
    """Calls the inner loop as its kernel would, for a function that has no formula."""
    source, count = scope.source, len(task.operands)
    numbers = [task.outputs[0].size, *(operand.strides[0] for operand in task.operands)]
    arguments, table = source.stack(8 * count), source.table("i64", numbers)
    with scope.in_memory(task) as pointers:
        for position, pointer in enumerate(pointers):
            source.do(f"store ptr {pointer}, ptr {source.moved(arguments, 8 * position)}")
        function, data = map(address, inner_loop(task))
        steps = source.moved(table, 8)
        source.do(f"call void {function}(ptr {arguments}, ptr {table}, ptr {steps}, ptr {data})")
    scope.translation.spend(_LOOP_CALL_WORK * task.outputs[0].size)


def can_copy(task: Task) -> bool:
    return all(
        (origin.is_small and target.is_small)
        or (origin.layout[3:] == target.layout[3:] == ((target.dtype.itemsize,),))
        for origin, target in zip(task.inputs, task.outputs, strict=True)
    )


def write_copy(scope: Scope, task: Task) -> None:
    source = scope.source
    for pair in zip(task.inputs, task.outputs, strict=True):
        origin, target = map(scope.tensor, pair)
        if all(operand.is_small for operand in pair):
            copy(origin, target)
        else:
            nbytes = source.times(source.size(pair[1].size), target.dtype.itemsize)
            source.move_bytes(pointer_to(target), pointer_to(origin), nbytes)
            scope.account_for(pair[1:])


def _row_starts(scope: Scope, step: Step, indices: Tensor, count: int, length: int) -> list[str]:
    """The indices, counted from the start of an axis of this length."""
    source, starts = scope.source, []
    size, may_count_back = Lanes(str(source.size(length)), INT64), step.task.params != 0
    for position in range(count):
        index = flat(indices.place, indices.dtype, count, indices.offset).load([position])
        index = index if index.dtype.itemsize == 8 else source.convert("sext", index, INT64)
        if not may_count_back:
            step.doubts.append(source.compare("lt", index, 0))
        starts.append(checked_index(step, index, size).name)
    return starts


def can_gather(task: Task) -> bool:
    table, indices, out = task.operands
    is_static = not any_open(table.shape[::2]) and (table.shape[0] == 1 or table.is_static)
    return is_static and indices.is_small and out.is_small


def write_gather(scope: Scope, task: Task) -> None:
    source, (table, indices, out) = scope.source, map(scope.tensor, task.operands)
    (outer, length, inner), step = table.shape, Step(source, task, [])
    rows = _row_starts(scope, step, indices, task.inputs[1].size, length)
    row_bytes = inner * out.dtype.itemsize

    def write() -> None:
        start = pointer_to(table)
        for position, (block, row) in enumerate(itertools.product(range(outer), rows)):
            first = source.times(source.plus(block and block * length, row), row_bytes)
            origin = flat(Memory(source, source.moved(start, first)), out.dtype, inner)
            copy(origin, flat(out.place, out.dtype, inner, out.offset + position * row_bytes))

    scope.unless(step.doubts, task, write)


def can_scatter(task: Task) -> bool:
    indices, values, out = task.operands
    return not task.params and indices.is_small and values.is_small and not any_open(out.shape[1:])


def write_scatter(scope: Scope, task: Task) -> None:
    source, (indices, values, out) = scope.source, map(scope.tensor, task.operands)
    (length, inner), step = out.shape, Step(source, task, [])
    rows = _row_starts(scope, step, indices, task.inputs[0].size, length)
    row_bytes = inner * out.dtype.itemsize

    def write() -> None:
        for position, row in enumerate(rows):
            start = source.moved(pointer_to(out), source.times(row, row_bytes))
            origin = flat(values.place, out.dtype, inner, values.offset + position * row_bytes)
            copy(origin, flat(Memory(source, start), out.dtype, inner))

    scope.unless(step.doubts, task, write)
