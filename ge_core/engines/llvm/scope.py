"""The places of one plan's tensors while its tasks are translated, and calls of their kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ge_core import tuning
from ge_core.engines.llvm.formulas import Step
from ge_core.engines.llvm.listing import Listing, Operand, Task, holdable
from ge_core.engines.llvm.places import Memory, Registers, Tensor, alternatives, copy, flat
from ge_core.engines.llvm.source import CONTEXT, Amount, Lanes, Source, address, literal
from ge_core.graph.ir import Node
from ge_core.graph.types import INT64
from ge_core.graph.view import SizeStorage, Storage, aligned_size
from ge_core.kernels._regions import FUNCTIONS, OFFSETS

_CALL_WORK = 10  # what a call counts for, besides the elements of its operands
_FAILED = 1  # GE_FAILED
NO_TASK = -1


class Translation:
    """What all the scopes of one kernel share."""

    def __init__(self, write_tasks: Callable[[Scope, Sequence[Task]], None]) -> None:
        self.source, self.write_tasks = Source(), write_tasks
        self.called, self.held = set[Node](), set[Storage]()
        # The rest is for a loop: its Progress, its present trip, and the work until it next pauses.
        self.progress = self.trip = ""
        self.fuel: list[Registers] = []
        self.needs_saves = True  # false in code that runs only once the undo logs are complete

    def start_loop(self) -> None:
        call = f"call ptr {address(FUNCTIONS['progress_of'])}(ptr {CONTEXT})"
        self.progress = self.source.get(call, at_entry=True)
        self.source.registers = self.source.field(self.progress, OFFSETS["progress.registers"])
        self.fuel = [Registers(self.source, INT64, 1)]
        self._refuel()

    def _refuel(self) -> None:
        self.fuel[0].store(0, literal(tuning.WORK_PER_PAUSE, INT64))

    def spend(self, work: Amount) -> None:
        for fuel in self.fuel:
            fuel.store(0, self.source.apply("sub", fuel.load(0, INT64), Lanes(str(work), INT64)))

    def show_trip(self) -> None:
        if self.progress:
            Memory(self.source, self.progress).store(
                OFFSETS["progress.trip"], Lanes(self.trip, INT64)
            )

    def check(self, status: str) -> None:
        """Returns from the kernel unless the status is GE_OK."""
        failed, succeeded = self.source.new_blocks(2)
        self.source.branch(self.source.get(f"icmp ne i32 {status}, 0"), failed, succeeded, True)
        self.source.start(failed)
        self.show_trip()
        self.source.do(f"ret i32 {status}")
        self.source.start(succeeded)

    def pause(self) -> None:
        """In a loop, looks for signals and cancellation."""
        if self.fuel:
            self.show_trip()
            self.check(self.source.get(f"call i32 {address(FUNCTIONS['pause'])}(ptr {CONTEXT})"))
            self._refuel()

    def pause_if_due(self) -> None:
        for fuel in self.fuel:
            due, not_due = self.source.new_blocks(2)
            is_due = self.source.compare("le", fuel.load(0, INT64), 0)
            self.source.branch(is_due, due, not_due, is_rare=True)
            alternatives(self.source, self.fuel, [(due, self.pause), (not_due, lambda: None)])


class Scope:
    """The places of one plan's tensors. `path` leads to the plan, as kernels/_regions.pyx
    describes.

    The caller must give a place in `externals` to each input and output that the tasks use.
    """

    def __init__(
        self, translation: Translation, listing: Listing, span: range, arena: str, path: list[int]
    ) -> None:
        self.translation, self.source, self.listing = translation, translation.source, listing
        self.tasks, self.path, self._arena = listing.tasks[span.start : span.stop], path, arena
        self.holdable = holdable(self.tasks)
        self.externals: dict[Storage, Memory | Registers] = {}
        self._held = {
            storage: Registers(self.source, dtype, storage.nbytes // dtype.itemsize, storage.data)
            for storage, dtype in self.holdable.items()
            if storage.data is not None
            or (storage.in_arena and all(task in span for task in listing.lives[storage]))
        }
        translation.held.update(self._held)

    def write(self) -> None:
        self.translation.write_tasks(self, self.tasks)

    def _words(self, storage: SizeStorage, operand: Operand) -> Memory:
        words = Memory(self.source, self.source.stack(storage.nbytes))
        for position, size in enumerate(storage.sizes):
            words.store(8 * position, Lanes(str(self.source.size(size)), INT64))
        return Memory(self.source, self.source.moved(words.pointer, operand.offset))

    def tensor(self, operand: Operand) -> Tensor:
        source, storage, kind = self.source, operand.storage, operand[3:6]
        place = self._held.get(storage) or self.externals.get(storage)
        if isinstance(place, Registers):
            return Tensor(place, operand.offset, *kind)
        if type(storage) is SizeStorage:
            return Tensor(self._words(storage, operand), 0, *kind)
        base = place.pointer if place else self._arena if storage.in_arena else address(0)
        return Tensor(Memory(source, source.moved(base, source.size(operand.start))), 0, *kind)

    def registers_of(self, operands: Sequence[Operand]) -> list[Registers]:
        storages = dict.fromkeys(operand.storage for operand in operands)
        places = (self._held.get(storage) or self.externals.get(storage) for storage in storages)
        return [place for place in places if isinstance(place, Registers)]

    @contextmanager
    def in_memory(self, task: Task, used: int = 0) -> Iterator[list[str]]:
        """A pointer to each operand. Those in registers go to the scratch memory, after its first
        `used` bytes, and the outputs come back from there."""
        spilled: dict[Registers, Tensor] = {}
        pointers = []
        for tensor in map(self.tensor, task.operands):
            if isinstance(place := tensor.place, Registers):
                if place not in spilled:
                    nbytes = aligned_size(place.count * place.dtype.itemsize)
                    room = Memory(self.source, self.source.scratch(used, nbytes))
                    spilled[place], used = flat(room, place.dtype, place.count), used + nbytes
                    if place.is_set:
                        copy(place.whole(), spilled[place])
                tensor = tensor._replace(place=spilled[place].place)
            pointers.append(pointer_to(tensor))
        yield pointers
        for place in self.registers_of(task.outputs):
            copy(spilled[place], place.whole())

    def fire(self, task: Task) -> None:
        """Has the task's ordinary kernel do its work, or fail as it would."""
        source, room = self.source, aligned_size(8 * len(task.operands))
        with self.in_memory(task, room) as pointers:
            addresses = source.scratch(0, room)
            for position, pointer in enumerate(pointers):
                source.do(f"store ptr {pointer}, ptr {source.moved(addresses, 8 * position)}")
            path = source.table("i32", [*self.path, task.number, NO_TASK])
            operands = f"ptr {CONTEXT}, ptr {path}, ptr {address(task.kernel.address)}"
            call = f"call i32 {address(FUNCTIONS['fire_task'])}({operands}, ptr {addresses})"
            self.translation.check(source.get(call))

    def call(self, task: Task) -> None:
        """Calls the ordinary kernel of a task that has no code of its own."""
        self.fire(task)
        self.translation.called.add(task.node)
        # Users' kernels, and those that run bodies, may take any time.
        is_endless = task.kernel.owner is not None or callable(task.params)
        if is_endless:
            self.translation.pause()
        else:
            self.translation.spend(_CALL_WORK)
            self.account_for(task.operands)

    def account_for(self, operands: Sequence[Operand]) -> None:
        for operand in operands:
            self.translation.spend(self.source.size(operand.size))
        if not all(operand.is_small for operand in operands):
            self.translation.pause_if_due()

    def fail(self, task: Task, onward: str = "") -> None:
        """Ends the block with the task's kernel, which will fail, and starts another."""
        source, held = self.source, self.registers_of(task.outputs)
        before = [{**registers.elements} for registers in held]
        self.fire(task)
        source.do(f"ret i32 {_FAILED}")
        source.start(onward or source.new_blocks(1)[0])
        for registers, elements in zip(held, before, strict=True):
            registers.elements = elements

    def finish(self, step: Step, write: Callable[[], None]) -> None:
        """Writes the task's results by `write`, with a path to its ordinary kernel for the step's
        doubts and failures."""
        task, doubts = step.task, step.doubts
        if step.failure:
            self.source.jump(onward := self.source.new_blocks(1)[0])
            self.source.start(step.failure)
            self.fail(task, onward)
        if not doubts:
            return write()
        flag, (doubtful, usual) = doubts[0], self.source.new_blocks(2)
        for other in doubts[1:]:
            flag = self.source.apply("or", flag, other)
        self.source.branch(flag, doubtful, usual, is_rare=True)
        held = self.registers_of(task.outputs)
        return alternatives(
            self.source, held, [(usual, write), (doubtful, partial(self.fire, task))]
        )


def pointer_to(tensor: Tensor) -> str:
    """A pointer through which to read the tensor. A tensor in registers is first stored on the
    stack."""
    place = tensor.place
    if isinstance(place, Registers):
        stack = Memory(place.source, place.source.stack(place.count * place.dtype.itemsize))
        copy(place.whole(), flat(stack, place.dtype, place.count))
        place = stack
    return place.source.moved(place.pointer, tensor.offset)
