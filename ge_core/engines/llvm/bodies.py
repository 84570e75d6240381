"""Code for branches and loops, with their bodies written in line."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ge_core import tuning
from ge_core.core import _undo
from ge_core.engines.control import IN_PLACE, LoopForm
from ge_core.engines.llvm.formulas import formula_of
from ge_core.engines.llvm.listing import Listing, Task, holdable
from ge_core.engines.llvm.places import (
    Meeting,
    Memory,
    Registers,
    Tensor,
    alternatives,
    copy,
    flat,
    values_of,
)
from ge_core.engines.llvm.scope import Scope, Translation, pointer_to
from ge_core.engines.llvm.source import Amount, Lanes, Source, address, literal
from ge_core.engines.steps import COPY_KERNELS
from ge_core.graph.sizes import any_open, is_surely
from ge_core.graph.types import BOOL, INT64
from ge_core.ops.control import NO_LIMIT


def _count(tensor: Tensor) -> int | None:
    """The tensor's number of elements, or None unless it is small enough for registers."""
    count = 0 if any_open(tensor.shape) else math.prod(tensor.shape)
    return count if 0 < count <= tuning.MOST_HELD else None


def _flattened(tensor: Tensor, count: int) -> Tensor:
    """An operand of a branch or loop as a vector, which works since those are contiguous."""
    return flat(tensor.place, tensor.dtype, count, tensor.offset)


def _single(tensor: Tensor) -> Lanes:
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
        end, count = ends[storage.external], _count(ends[storage.external])
        can_hold = count is not None and storage in scope.holdable
        is_held = can_hold and scope.holdable[storage] == end.dtype
        if isinstance(end.place, Memory) and not (is_held and (count == 1 or storage in written)):
            scope.externals[storage] = Memory(source, pointer_to(end))
            continue
        count = math.prod(end.shape)
        own: Memory | Registers = Registers(source, end.dtype, count)
        if not is_held:
            own = Memory(source, source.stack(count * end.dtype.itemsize))
        scope.externals[storage], pair = own, (flat(own, end.dtype, count), _flattened(end, count))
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
    index, held = _single(selector), [*scope.registers_of(task.outputs), *translation.fuel]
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


class _Carried:
    """One value of a loop's state. `given` and `made` are where a trip reads and writes it."""

    def __init__(
        self, source: Source, first: Tensor, out: Tensor, nbytes: Amount, spare: str, can_hold: bool
    ) -> None:
        """Keeps the value in registers if it can, and else in memory. `spare` is a second buffer,
        or empty if the body updates the value in place."""
        self._source, self._out, self._nbytes, self._spare = source, out, nbytes, spare
        self.held: list[Registers] = []
        self._home = out
        if (count := _count(out)) and (can_hold or spare):
            self.held = [Registers(source, out.dtype, count)]
            self.given = self.held[0].whole()
            self.made = Registers(source, out.dtype, count).whole() if spare else self.given
            copy(_flattened(first, count), self.given)
        else:
            if isinstance(out.place, Registers):
                self._home = flat(Memory(source, pointer_to(out)), out.dtype, math.prod(out.shape))
            self.given = self.made = self._home
            if spare and first is not out:
                source.move_bytes(pointer_to(self._home), pointer_to(first), nbytes)
        pointers = () if self.held or not spare else (pointer_to(self._home), spare)
        # Two buffers take turns, so that carried values may swap or alias.
        self.turns = [source.phi("ptr", pointer) for pointer in pointers]
        if self.turns:
            self.given, self.made = (
                out._replace(place=Memory(source, phi.name), offset=0) for phi in self.turns
            )

    def advance(self) -> None:
        if self.held:
            copy(self.made, self.given)

    def swap_buffers(self) -> None:
        for phi, other in zip(self.turns, self.turns[::-1], strict=True):
            phi.add(other.name)

    def finish(self) -> None:
        if self.turns:
            self._source.move_bytes(pointer_to(self._home), self.turns[0].name, self._nbytes)
        if self.held or self._home is not self._out:
            last = self.given if self.held else self._home
            copy(last, _flattened(self._out, last.shape[0]))


def _undo_logs(body: Listing) -> set[int]:
    """The addresses of the logs in which an innermost loop saves what it overwrites."""
    tasks = [*body.tasks]
    for task in tasks:
        if any(inner and inner.loop for inner in task.bodies):
            return set()
        tasks += (x for inner in task.bodies if inner for x in inner.tasks)
    return {task.params for task in tasks if task.kernel.address in _undo.KERNELS.values()}


def is_log_open(source: Source, logs: Sequence[int]) -> Lanes:
    """Whether any of these undo logs has yet to save its whole array."""
    credits = (Memory(source, address(log)).load(0, INT64) for log in logs)
    return source.compare("ne", reduce(partial(source.apply, "or"), credits), 0)


def write_trips(
    translation: Translation,
    body: Listing,
    path: list[int],
    operands: Sequence[Tensor],
    first_trip: Amount,
    trips: Amount,
    is_outermost: bool,
) -> None:
    """Writes a loop over the trips from `first_trip` to `trips`, with its body in line.

    `operands` are those of the loop's task, less the limit and the condition.
    """
    source, form = translation.source, body.loop
    assert isinstance(form, LoopForm)
    count, arena = form.state_count, pointer_to(operands[-1])
    inputs, outputs = operands[: body.input_count - 1], operands[body.input_count - 1 : -1]
    holdables = holdable(body.tasks)
    unholdable = {storage.external for storage in body.lives if storage not in holdables}
    state = []
    for i, (nbytes, spare, _) in enumerate(form.slots[:count]):
        second = "" if is_surely(spare, IN_PLACE) else source.moved(arena, source.size(spare))
        can_hold = 1 + i not in unholdable
        translation.spend(source.size(nbytes) if second else 0)  # it is copied in and out
        state.append(_Carried(source, inputs[i], outputs[i], source.size(nbytes), second, can_hold))
    stacks = [*inputs[count : count + form.sequence_count], *outputs[count:]]
    starts = [*map(pointer_to, stacks)]

    going, counter = Registers(source, BOOL, 1), Registers(source, INT64, 1)
    going.store(0, literal(True, BOOL))
    counter.store(0, Lanes(str(first_trip), INT64))
    held = [going, counter, *translation.fuel, *(x for value in state for x in value.held)]
    turns = [phi for value in state for phi in value.turns]

    def present_trip() -> str:
        name = counter.load(0, INT64).name
        translation.trip = name if is_outermost else translation.trip
        return name

    def has_more() -> str:
        is_early = source.get(f"icmp slt i64 {present_trip()}, {trips}")
        if not form.has_condition:
            return is_early
        goes_on = source.compare("ne", _single(going.whole()), 0).name
        return goes_on if trips == NO_LIMIT else source.get(f"and i1 {is_early}, {goes_on}")

    def take_trip() -> None:
        trip, position = present_trip(), Registers(source, INT64, 1)
        row = source.get(f"sub i64 {source.plus(trips, -1)}, {trip}") if form.reverse else trip
        position.store(0, Lanes(row, INT64))
        rows = []
        for stack, start in zip(stacks, starts, strict=True):
            offset = source.times(row, source.size(stack.strides[0]))
            place = Memory(source, source.moved(start, offset))
            rows.append(Tensor(place, 0, stack.dtype, stack.shape[1:], stack.strides[1:]))
        ends = [position.whole(), *(value.given for value in state), *rows[: form.sequence_count]]
        ends += [*inputs[count + form.sequence_count :], *[going.whole()] * form.has_condition]
        ends += [*(value.made for value in state), *rows[form.sequence_count :]]
        write_body(translation, body, path, arena, ends)
        counter.store(0, Lanes(str(source.plus(trip, 1)), INT64))
        for value in state:
            value.advance()

    def take_trips(is_plain: bool) -> None:
        """Plain trips are few, and neither save old elements nor pause."""
        head, (inside, after) = Meeting(source, held), source.new_blocks(2)
        head.arrive()
        head.start(turns)
        at_head, goes_on = [{**registers.elements} for registers in held], has_more()
        if is_plain:
            is_early = source.get(f"icmp slt i64 {present_trip()}, {tuning.MOST_PLAIN_TRIPS}")
            goes_on = source.get(f"and i1 {goes_on}, {is_early}")
        source.branch(goes_on, inside, after)

        source.start(inside)
        translation.needs_saves = not is_plain
        if is_plain:  # so that only a trip with much work of its own counts it, and pauses
            translation.fuel[0].store(0, literal(tuning.PLAIN_TRIP_WORK, INT64))
        take_trip()
        translation.needs_saves = True
        present_trip()
        if not is_plain:
            translation.pause_if_due()
        for value in state:
            value.swap_buffers()
        head.arrive()

        source.start(after)
        for registers, elements in zip(held, at_head, strict=True):
            registers.elements = elements

    def take_plain_trips() -> None:
        fuel = translation.fuel[0].load(0, INT64)
        take_trips(True)
        translation.fuel[0].store(0, fuel)
        translation.spend(source.times(present_trip(), tuning.PLAIN_TRIP_WORK))

    # A loop that calls nothing runs up to twice as fast, and the loop around it still pauses.
    if translation.fuel and not (is_outermost or turns) and (logs := _undo_logs(body)):
        saving, saved = source.new_blocks(2)
        source.branch(is_log_open(source, sorted(logs)), saving, saved, is_rare=True)
        alternatives(source, held, [(saved, take_plain_trips), (saving, lambda: None)])
    take_trips(False)
    present_trip()
    for value in state:
        value.finish()
    for out, start in zip(outputs[count:], starts[form.sequence_count :], strict=True):
        if isinstance(out.place, Registers):
            size = math.prod(out.shape)
            copy(flat(Memory(source, start), out.dtype, size), _flattened(out, size))


def write_loop(scope: Scope, task: Task) -> None:
    """Writes a loop that is nested in another."""
    source, (body,) = scope.source, task.bodies
    assert body is not None
    limit, condition, *operands = map(scope.tensor, task.operands)
    if body.loop.sequence_count:
        trips = source.size(operands[body.loop.state_count].shape[0])
    elif (flag := _single(condition)).number and _single(limit).number is not None:
        trips = int(_single(limit).number)
    else:
        trips = source.select(source.compare("ne", flag, 0), _single(limit), literal(0, INT64)).name
    path = [*scope.path, task.number, 0]
    write_trips(scope.translation, body, path, operands, 0, trips, is_outermost=False)
