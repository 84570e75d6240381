"""Code for loops, with their bodies written in line."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from ge_core import tuning
from ge_core.core import _undo
from ge_core.engines.control import IN_PLACE, LoopForm
from ge_core.engines.llvm.bodies import flattened, held_count, only_element, write_body
from ge_core.engines.llvm.listing import Listing, Task, holdable
from ge_core.engines.llvm.places import (
    Meeting,
    Memory,
    Registers,
    Tensor,
    alternatives,
    copy,
    flat,
)
from ge_core.engines.llvm.scope import Scope, Translation, pointer_to
from ge_core.engines.llvm.source import Amount, Lanes, Source, address, literal
from ge_core.graph.sizes import is_surely
from ge_core.graph.types import BOOL, INT64
from ge_core.ops.control import NO_LIMIT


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
        if (count := held_count(out)) and (can_hold or spare):
            self.held = [Registers(source, out.dtype, count)]
            self.given = self.held[0].whole()
            self.made = Registers(source, out.dtype, count).whole() if spare else self.given
            copy(flattened(first, count), self.given)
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
            copy(last, flattened(self._out, last.shape[0]))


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


class LoopWriter:
    """Writes a loop over the trips from `first_trip` to `trips`, with its body in line.

    `operands` are those of the loop's task, less the limit and the condition.
    """

    def __init__(
        self,
        translation: Translation,
        body: Listing,
        path: list[int],
        operands: Sequence[Tensor],
        first_trip: Amount,
        trips: Amount,
        is_outermost: bool,
    ) -> None:
        source, form = translation.source, body.loop
        assert isinstance(form, LoopForm)
        self._translation, self._source, self._body, self._form = translation, source, body, form
        self._path, self._trips, self._is_outermost = path, trips, is_outermost
        self._arena = pointer_to(operands[-1])
        inputs, outputs = operands[: body.input_count - 1], operands[body.input_count - 1 : -1]
        self._state = self._carry(inputs, outputs)
        first_shared = form.state_count + form.sequence_count
        self._stacks = [*inputs[form.state_count : first_shared], *outputs[form.state_count :]]
        self._starts, self._shared = [*map(pointer_to, self._stacks)], inputs[first_shared:]

        self._going, self._counter = Registers(source, BOOL, 1), Registers(source, INT64, 1)
        self._going.store(0, literal(True, BOOL))
        self._counter.store(0, Lanes(str(first_trip), INT64))
        self._held = [self._going, self._counter, *translation.fuel]
        self._held += (registers for value in self._state for registers in value.held)
        self._turns = [phi for value in self._state for phi in value.turns]

    def write(self) -> None:
        source = self._source
        # A loop that calls nothing runs up to twice as fast, and the loop around it still pauses.
        may_be_plain = self._translation.fuel and not (self._is_outermost or self._turns)
        if may_be_plain and (logs := _undo_logs(self._body)):
            saving, saved = source.new_blocks(2)
            source.branch(is_log_open(source, sorted(logs)), saving, saved, is_rare=True)
            ways = [(saved, self._take_plain_trips), (saving, lambda: None)]
            alternatives(source, self._held, ways)
        self._take_trips(is_plain=False)
        self._present_trip()
        for value in self._state:
            value.finish()
        stacks = [*zip(self._stacks, self._starts, strict=True)]
        for out, start in stacks[self._form.sequence_count :]:
            if isinstance(out.place, Registers):
                size = math.prod(out.shape)
                copy(flat(Memory(source, start), out.dtype, size), flattened(out, size))

    def _carry(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[_Carried]:
        source, holdables = self._source, holdable(self._body.tasks)
        unholdable = {storage.external for storage in self._body.lives if storage not in holdables}
        state = []
        for i, (nbytes, spare, _) in enumerate(self._form.slots[: self._form.state_count]):
            is_in_place = is_surely(spare, IN_PLACE)
            second = "" if is_in_place else source.moved(self._arena, source.size(spare))
            size, can_hold = source.size(nbytes), 1 + i not in unholdable
            self._translation.spend(size if second else 0)  # it is copied in and out
            state.append(_Carried(source, inputs[i], outputs[i], size, second, can_hold))
        return state

    def _present_trip(self) -> str:
        """The trip's number. The outermost loop also notes it, for failures and pauses."""
        name = self._counter.load(0, INT64).name
        if self._is_outermost:
            self._translation.trip = name
        return name

    def _has_more(self) -> str:
        source = self._source
        is_early = source.get(f"icmp slt i64 {self._present_trip()}, {self._trips}")
        if not self._form.has_condition:
            return is_early
        goes_on = source.compare("ne", only_element(self._going.whole()), 0).name
        return goes_on if self._trips == NO_LIMIT else source.get(f"and i1 {is_early}, {goes_on}")

    def _take_trip(self) -> None:
        source, form, state = self._source, self._form, self._state
        row = trip = self._present_trip()
        if form.reverse:
            row = source.get(f"sub i64 {source.plus(self._trips, -1)}, {trip}")
        position, rows = Registers(source, INT64, 1), []
        position.store(0, Lanes(row, INT64))
        for stack, start in zip(self._stacks, self._starts, strict=True):
            offset = source.times(row, source.size(stack.strides[0]))
            place = Memory(source, source.moved(start, offset))
            rows.append(Tensor(place, 0, stack.dtype, stack.shape[1:], stack.strides[1:]))
        ends = [position.whole(), *(value.given for value in state), *rows[: form.sequence_count]]
        ends += [*self._shared, *[self._going.whole()] * form.has_condition]
        ends += [*(value.made for value in state), *rows[form.sequence_count :]]
        write_body(self._translation, self._body, self._path, self._arena, ends)
        self._counter.store(0, Lanes(str(source.plus(trip, 1)), INT64))
        for value in state:
            value.advance()

    def _take_trips(self, is_plain: bool) -> None:
        """Plain trips are few, and neither save old elements nor pause."""
        source, translation = self._source, self._translation
        head, (inside, after) = Meeting(source, self._held), source.new_blocks(2)
        head.arrive()
        head.start(self._turns)
        at_head, goes_on = [{**registers.elements} for registers in self._held], self._has_more()
        if is_plain:
            is_early = source.get(f"icmp slt i64 {self._present_trip()}, {tuning.MOST_PLAIN_TRIPS}")
            goes_on = source.get(f"and i1 {goes_on}, {is_early}")
        source.branch(goes_on, inside, after)

        source.start(inside)
        translation.needs_saves = not is_plain
        if is_plain:  # so that only a trip with much work of its own counts it, and pauses
            translation.fuel[0].store(0, literal(tuning.PLAIN_TRIP_WORK, INT64))
        self._take_trip()
        translation.needs_saves = True
        self._present_trip()
        if not is_plain:
            translation.pause_if_due()
        for value in self._state:
            value.swap_buffers()
        head.arrive()

        source.start(after)
        for registers, elements in zip(self._held, at_head, strict=True):
            registers.elements = elements

    def _take_plain_trips(self) -> None:
        fuel = self._translation.fuel[0]
        before = fuel.load(0, INT64)
        self._take_trips(is_plain=True)
        fuel.store(0, before)
        self._translation.spend(self._source.times(self._present_trip(), tuning.PLAIN_TRIP_WORK))


def write_loop(scope: Scope, task: Task) -> None:
    """Writes a loop that is nested in another."""
    source, (body,) = scope.source, task.bodies
    assert body is not None
    limit, condition, *operands = map(scope.tensor, task.operands)
    if body.loop.sequence_count:
        trips = source.size(operands[body.loop.state_count].shape[0])
    elif (flag := only_element(condition)).number and only_element(limit).number is not None:
        trips = int(only_element(limit).number)
    else:
        starts = source.compare("ne", flag, 0)
        trips = source.select(starts, only_element(limit), literal(0, INT64)).name
    path = [*scope.path, task.number, 0]
    LoopWriter(scope.translation, body, path, operands, 0, trips, is_outermost=False).write()
