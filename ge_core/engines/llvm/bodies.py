"""Code for bodies, written in line, and for the branches that choose between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from ge_core import tuning
from ge_core.engines.llvm.formulas import formula_of
from ge_core.engines.llvm.listing import Listing, Task
from ge_core.engines.llvm.places import (
    Memory,
    Registers,
    Tensor,
    alternatives,
    copy,
    flat,
    values_of,
)
from ge_core.engines.llvm.scope import Scope, Translation, pointer_to
from ge_core.engines.llvm.source import Lanes, Source
from ge_core.engines.steps import COPY_KERNELS
from ge_core.graph.sizes import any_open
from ge_core.graph.types import BOOL


def held_count(tensor: Tensor) -> int | None:
    """The tensor's number of elements, or None unless it is small enough for registers."""
    count = 0 if any_open(tensor.shape) else math.prod(tensor.shape)
    return count if 0 < count <= tuning.MOST_HELD else None


def flattened(tensor: Tensor, count: int) -> Tensor:
    """An operand of a branch or loop as a vector, which works since those are contiguous."""
    return flat(tensor.place, tensor.dtype, count, tensor.offset)


def only_element(tensor: Tensor) -> Lanes:
    return tensor.load([0] * len(tensor.shape))


def write_body(
    translation: Translation, body: Listing, path: list[int], arena: str, ends: Sequence[Tensor]
) -> None:
    """Writes a body's code in line. `ends` are its inputs and then its outputs."""
    source, scope = (
        translation.source,
        Scope(translation, body, range(len(body.tasks)), arena, path),
    )
    written = {operand.storage for task in body.tasks for operand in task.outputs}
    results = []
    for storage in (storage for storage in body.lives if storage.external >= 0):
        end, count = ends[storage.external], held_count(ends[storage.external])
        can_hold = count is not None and storage in scope.holdable
        is_held = can_hold and scope.holdable[storage] == end.dtype
        if isinstance(end.place, Memory) and not (is_held and (count == 1 or storage in written)):
            scope.externals[storage] = Memory(source, pointer_to(end))
            continue
        count = math.prod(end.shape)
        own: Memory | Registers = Registers(source, end.dtype, count)
        if not is_held:
            own = Memory(source, source.stack(count * end.dtype.itemsize))
        scope.externals[storage], pair = own, (flat(own, end.dtype, count), flattened(end, count))
        if storage.external < body.input_count:
            copy(pair[1], pair[0])
        results += [pair] * (storage in written)
    scope.write()
    translation.spend(len(body.tasks) + 1)
    for pair in results:
        copy(*pair)


def _is_cheap(body: Listing | None) -> bool:
    """Whether the body has no side effects, and takes less time than a mispredicted jump."""

    def is_harmless(task: Task) -> bool:
        formula = formula_of(task) if task.kernel.loop else None
        is_plain = task.kernel in COPY_KERNELS or (formula is not None and not formula.is_scalar)
        return is_plain and all(x.is_small and x.size <= 4 for x in task.operands)

    is_short = body is not None and len(body.tasks) <= tuning.MOST_SPECULATED_TASKS
    return body is not None and is_short and all(map(is_harmless, body.tasks))


def write_switch(scope: Scope, task: Task) -> None:
    """Writes a branch. Two cheap bodies both run, and their results are selected; others get
    jumps."""
    source, translation = scope.source, scope.translation
    selector, *ends, arena = map(scope.tensor, task.operands)
    index, held = only_element(selector), [*scope.registers_of(task.outputs), *translation.fuel]
    writers: list[Callable[[], None]] = [
        partial(scope.fail, task)
        if body.always_fails
        else partial(
            write_body, translation, body, [*scope.path, task.number, i], pointer_to(arena), ends
        )
        for i, body in enumerate(task.bodies)
        if body is not None
    ]
    # A condition is true for the first branch. Any other index takes the last.
    is_first = source.compare("ne" if index.dtype == BOOL else "eq", index, 0)
    are_held = all(scope.registers_of([operand]) for operand in task.outputs)
    if len(writers) == 2 and are_held and all(map(_is_cheap, task.bodies)):
        return _select(source, is_first, held[: len(held) - len(translation.fuel)], writers)
    blocks = source.new_blocks(len(writers))
    if len(writers) == 1:
        source.jump(blocks[0])
    elif index.dtype == BOOL:
        source.branch(is_first, blocks[0], blocks[1])
    else:
        cases = " ".join(f"i64 {i}, label %{block}" for i, block in enumerate(blocks[:-1]))
        source.do(f"switch {index.typed}, label %{blocks[-1]} [{cases}]")
    return alternatives(source, held, [*zip(blocks, writers, strict=True)])


def _select(
    source: Source, flag: Lanes, held: Sequence[Registers], writers: Sequence[Callable[[], None]]
) -> None:
    before, outcomes = [registers.elements for registers in held], []
    for write in writers:
        for registers, elements in zip(held, before, strict=True):
            registers.elements = {**elements}
        write()
        outcomes.append(values_of(held))
    names = (source.select(flag, *pair).name for pair in zip(*outcomes, strict=True))
    for registers in held:
        registers.assign(names)
