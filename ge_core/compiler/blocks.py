"""Decides which tensors share a block: those that MemUtils bound, and those that safely can.

A step is a task, with the slices that may run beside it. Steps are numbered in firing order.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

from ge_core import tuning
from ge_core._sched import ALIGNMENT
from ge_core.compiler._operands import note_steps
from ge_core.engines.base import TaskDef
from ge_core.graph.memory import UNBOUND, UNSET
from ge_core.graph.sizes import example, greatest, highest, is_surely
from ge_core.graph.view import Storage, aligned_size

# Whether the first step has always ended when the second begins.
Precedes = Callable[[int, int], bool]
FOR_EVER = 1 << 62


class Uses(NamedTuple):
    tasks: dict[int, list[TaskDef]]  # of each step that touches the arena
    steps: dict[
        Storage, list[int]
    ]  # the steps that touch each storage, in order; the first writes it


class Block:
    """Bytes that are taken from step `first` to step `last`."""

    __slots__ = ("first", "last", "members", "nbytes", "offset", "size", "users", "writers")

    def __init__(self, members: dict[Storage, int], uses: Uses) -> None:
        self.members = members  # each with its offset in the block
        self.size = reduce(greatest, [aligned_size(s.nbytes) + at for s, at in members.items()])
        self.nbytes = example(self.size) or ALIGNMENT  # by which it is placed, if the size is open
        self.writers = [uses.steps[storage][0] for storage in members]
        self.users = [step for storage in members for step in uses.steps[storage]]
        self.first, self.last = min(self.writers), max(self.users)
        self.offset = 0

    def pass_to(self, heir: Block) -> None:
        self.members.update(heir.members)
        self.size, self.nbytes = greatest(self.size, heir.size), max(self.nbytes, heir.nbytes)
        self.users, self.last = heir.users, heir.last


def find_uses(tasks: Iterable[tuple[int, TaskDef]], kept: Iterable[Storage]) -> Uses:
    """Finds the steps that touch each storage. Each task comes with its step, and a `kept` storage
    lives from before a run until after it."""
    uses = Uses(defaultdict(list), {s: [-1] for s in kept if highest(s.nbytes) and s.in_arena})
    lasting = [*uses.steps.values()]
    for step, task in tasks:
        uses.tasks[step].append(task)
    note_steps(uses.tasks, uses.steps)
    for steps in lasting:
        steps.append(FOR_EVER)
    return uses


def bound_block(storages: Iterable[Storage], uses: Uses) -> Block:
    """One block for storages that were bound to it. Those of one merge scope lie side by side, and
    any other starts at the block's start."""
    ends: dict[int, int] = defaultdict(int)
    members = {}
    for storage in storages:
        scope = storage._binding.opt.merge_scope
        members[storage] = 0 if scope == UNSET else ends[scope]
        ends[scope] += aligned_size(storage.nbytes)
    return Block(members, uses)


def runs_in_place(tasks: Sequence[TaskDef], source: Storage, target: Storage) -> bool:
    """Whether the step writes each element of `target` just where it read it from `source`."""
    for task in tasks:
        if not task.in_place or (out := task.outputs[0]).storage is not target:
            return False
        for view in task.inputs:
            if view.storage is source and not (
                view.offset == out.offset
                and view.shape == out.shape
                and view.strides == out.strides
                and view.dtype.itemsize == out.dtype.itemsize
            ):
                return False
    return True


def _overwritable(storage: Storage, uses: Uses, precedes: Precedes | None) -> Storage | None:
    """The input whose bytes this storage can take, if the step that writes it works in place and is
    that input's last reader."""
    step = uses.steps[storage][0]
    tasks = uses.tasks.get(step)
    for view in tasks[0].inputs if tasks and tasks[0].in_place else ():
        if (
            (steps := uses.steps.get(source := view.storage))
            and steps[-1] == step
            and source._binding is UNBOUND
            and source is not storage
            and is_surely(source.nbytes, storage.nbytes)
            and runs_in_place(tasks or (), source, storage)
            and (precedes is None or all(precedes(other, step) for other in steps[:-1]))
        ):
            return source  # type: ignore[no-any-return]
    return None


def form_blocks(
    storages: Iterable[Storage], uses: Uses, in_place: bool, precedes: Precedes | None
) -> list[Block]:
    """Groups the storages into blocks, in order of first use. `precedes` is None if the steps run
    in order."""
    blocks: list[Block] = []
    homes: dict[Storage, Block] = {}
    containers: dict[str, list[Storage]] = defaultdict(list)
    for storage in storages:
        if storage._binding is not UNBOUND:
            containers[storage._binding.container].append(storage)
            continue
        source = _overwritable(storage, uses, precedes) if in_place else None
        if source is None:
            blocks.append(block := Block({storage: 0}, uses))
        else:
            block, steps = homes[source], uses.steps[storage]
            block.members[storage], block.users, block.last = 0, steps, steps[-1]
        homes[storage] = block
    blocks += [bound_block(members, uses) for members in containers.values()]
    blocks.sort(key=lambda block: block.first)
    return blocks if precedes is None else _handed_down(blocks, precedes)


def _handed_down(blocks: Sequence[Block], precedes: Precedes) -> list[Block]:
    """Reuses blocks in a parallel plan. Steps have no fixed order there, so a block is reused only
    by steps that depend on all of its earlier users."""
    by_last_use = sorted(blocks, key=lambda block: block.last, reverse=True)
    dead: deque[Block] = deque()
    homes: dict[Block, Block] = {}
    for block in blocks:
        while by_last_use[-1].last < block.first:
            dead.appendleft(homes[by_last_use.pop()])
        free = [
            other
            for other in islice(dead, tuning.REUSE_CANDIDATES)
            if all(precedes(user, writer) for user in other.users for writer in block.writers)
        ]
        homes[block] = min(free, key=lambda other: abs(other.nbytes - block.nbytes), default=block)
        if free:
            dead.remove(homes[block])
            homes[block].pass_to(block)
    lasting = [*dict.fromkeys(homes.values())]
    for block in lasting:
        block.first, block.last = -1, FOR_EVER
    return lasting
