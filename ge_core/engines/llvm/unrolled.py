"""Code for tasks on small tensors, with an instruction for each element or vector."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from ge_core.engines.llvm.formulas import Step, checked_index, formula_of, inner_loop
from ge_core.engines.llvm.listing import Operand, Task
from ge_core.engines.llvm.places import Memory, Tensor, copy, flat, lane_count
from ge_core.engines.llvm.scope import Scope, pointer_to
from ge_core.engines.llvm.source import Amount, Lanes, Source, address, literal
from ge_core.graph.sizes import any_open, is_surely
from ge_core.graph.types import INT64

_NUMPY_PARTIAL_SUMS = 8
_LOOP_CALL_WORK = 10
_EXTREMES: dict[object, str] = {np.maximum: "gt", np.minimum: "lt"}


def _is_small(task: Task) -> bool:
    return all(operand.is_small for operand in task.operands)


def _is_reduction(task: Task) -> bool:
    """Whether each row of the second input is folded into one element."""
    first, out = task.inputs[0], task.outputs[0]
    return first.storage is out.storage and not out.strides[-1] and out.shape[-1] > 1


def can_map(task: Task) -> bool:
    if (formula := formula_of(task)) is None or not _is_small(task):
        return False
    out, function = task.outputs[0], task.kernel.loop.function
    if _is_reduction(task) and out.dtype.kind == "f":
        is_one_row = len(out.shape) == 1
        return function in (np.add, np.multiply) or (function in _EXTREMES and is_one_row)
    # With doubts, nothing is stored until every element is worked out.
    return not (formula.is_scalar and _feeds_itself(task))


def _feeds_itself(task: Task) -> bool:
    """Whether an element of the output is read after it is written."""
    out = task.outputs[0]
    is_revisited = any(n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True))
    aliases = [operand for operand in task.inputs if operand.storage is out.storage]
    return any(is_revisited or operand.layout != out.layout for operand in aliases)


def _pairwise_sum(source: Source, terms: Sequence[Lanes]) -> Lanes:
    """Adds up to 128 terms in the same order as NumPy's loop."""
    add, count = partial(source.apply, "fadd"), _NUMPY_PARTIAL_SUMS
    if len(terms) < count:
        return reduce(add, terms)
    whole = len(terms) - len(terms) % count
    sums = [reduce(add, terms[first:whole:count]) for first in range(count)]
    while len(sums) > 1:
        sums = [*map(add, sums[::2], sums[1::2])]
    return reduce(add, terms[whole:], sums[0])


def _write_extreme(scope: Scope, task: Task) -> None:
    """Writes a row's minimum or maximum. NumPy's order decides only which zero or NaN results, so
    those cases go to the kernel."""
    source, (_, row, out) = scope.source, map(scope.tensor, task.operands)
    terms = [out.load([0]), *(row.load([i]) for i in range(row.shape[0]))]
    relation, pairs = _EXTREMES[task.kernel.loop.function], itertools.pairwise(terms)
    doubts = [Lanes(source.get(f"fcmp uno {a.typed}, {b}"), None) for a, b in pairs]
    result = reduce(lambda a, b: source.select(source.compare(relation, a, b), a, b), terms)
    step = Step(source, task)
    step.doubts += [*doubts[:-1:2], doubts[-1], source.compare("eq", result, 0)]
    scope.finish(step, partial(out.store, [0], result))


def write_map(scope: Scope, task: Task) -> None:
    """Writes an elementwise task or a reduction on small tensors, with no loop."""
    *inputs, out = map(scope.tensor, task.operands)
    formula, step = formula_of(task), Step(scope.source, task)
    assert formula is not None
    folded = _is_reduction(task) and out.dtype.kind == "f" and task.kernel.loop.function
    if folded in _EXTREMES:
        return _write_extreme(scope, task)
    if folded is np.add:
        for row in itertools.product(*map(range, out.shape[:-1])):
            terms = [inputs[1].load((*row, i)) for i in range(out.shape[-1])]
            total = _pairwise_sum(scope.source, terms)
            out.store((*row, 0), formula.write(step, out.load((*row, 0)), total))
        return None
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

    return scope.finish(step, store)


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


def checked_rows(scope: Scope, step: Step, position: int, length: int) -> list[str]:
    """The indices in this input, counted from the start of an axis of this length."""
    source, operand, rows = scope.source, step.task.inputs[position], []
    indices, size = scope.tensor(operand), Lanes(str(source.size(length)), INT64)
    size = size if any_open([length]) else literal(length, INT64)
    for i in range(operand.size):
        index = flat(indices.place, indices.dtype, operand.size, indices.offset).load([i])
        index = index if index.dtype.itemsize == 8 else source.convert("sext", index, INT64)
        if step.task.params is not None and not step.task.params & 1:
            step.fail_if(source.compare("lt", index, 0))
        rows.append(checked_index(step, index, size).name)
    return rows


def _pieces(
    source: Source, table: Tensor, axis: int, rows: Sequence[str], packed: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each contiguous piece of the table that the rows select, and its place in C order."""
    itemsize, ranges = table.dtype.itemsize, [*table.shape]
    width = ranges.pop() if is_surely(table.strides[-1], itemsize) else 1
    choices: list[Sequence[Amount]] = [
        rows if i == axis else range(size) for i, size in enumerate(ranges)
    ]
    for position, index in enumerate(itertools.product(*choices)):
        steps = map(source.times, index, map(source.size, table.strides))
        start = source.moved(pointer_to(table), reduce(source.plus, steps))
        offset = packed.offset + position * width * itemsize
        piece = flat(Memory(source, start), table.dtype, width)
        yield piece, flat(packed.place, table.dtype, width, offset)


def _has_fixed_rows(table: Operand, axis: int) -> bool:
    return not any_open((*table.shape[:axis], *table.shape[axis + 1 :]))


def can_gather(task: Task) -> bool:
    table, indices, out = task.operands
    return _has_fixed_rows(table, task.params >> 1) and indices.is_small and out.is_small


def write_gather(scope: Scope, task: Task) -> None:
    source, (table, _, out), axis = scope.source, map(scope.tensor, task.operands), task.params >> 1
    rows = checked_rows(scope, step := Step(source, task), 1, table.shape[axis])

    def write() -> None:
        for piece, target in _pieces(source, table, axis, rows, out):
            copy(piece, target)

    scope.finish(step, write)


def can_scatter(task: Task) -> bool:
    indices, values, out = task.operands
    return not task.params and indices.is_small and values.is_small and _has_fixed_rows(out, 0)


def write_scatter(scope: Scope, task: Task) -> None:
    source, (_, values, out) = scope.source, map(scope.tensor, task.operands)
    rows = checked_rows(scope, step := Step(source, task), 0, out.shape[0])

    def write() -> None:
        for piece, origin in _pieces(source, out, 0, rows, values):
            copy(origin, piece)

    scope.finish(step, write)
