"""Chooses the code for each task of a region, and gives the whole kernel's source."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ge_core import tuning
from ge_core._sched import Schedule
from ge_core.core import _undo
from ge_core.engines import control, tiers
from ge_core.engines.llvm import bodies, loops, products, rows, streams, unrolled
from ge_core.engines.llvm.formulas import Step
from ge_core.engines.llvm.listing import Listing, Task
from ge_core.engines.llvm.places import Memory, Tensor
from ge_core.engines.llvm.scope import NO_TASK, Scope, Translation
from ge_core.engines.llvm.source import CONTEXT
from ge_core.engines.steps import COPY_KERNELS
from ge_core.graph.view import SizeStorage
from ge_core.kernels import _movement
from ge_core.kernels._regions import OFFSETS
from ge_core.kernels.simd import _simd
from ge_core.ops.region import Region


class _Writer(NamedTuple):
    takes: Callable[[Task], bool]
    write: Callable[[Scope, Task], None] | None  # None for a task that may share its loop


def task_count(tasks: Sequence[Task]) -> int:
    """The number of tasks, including those of their bodies."""
    return len(tasks) + sum(task_count(b.tasks) for task in tasks for b in task.bodies if b)


def can_be_inlined(body: Listing | None) -> bool:
    """Whether a body can be written in line. It can't if it has objects or Boxes, which need their
    chains, or if it is parallel or too long."""
    return (
        body is not None
        and body.schedule < Schedule.PARALLEL
        and all(task.is_fixed and task.kernel.then_release is None for task in body.tasks)
        and task_count(body.tasks) <= tuning.MOST_REGION_TASKS
    )


def _can_branch(task: Task) -> bool:
    return all(can_be_inlined(body) or (body and body.always_fails) for body in task.bodies)


def _can_loop(task: Task) -> bool:
    (body,), (limit, condition) = task.bodies, task.inputs[:2]
    if body is None or body.loop is None or not can_be_inlined(body):
        return False
    if body.loop.is_over_rows:  # only its own kernel keeps count, to name the row that fails
        return False
    # Otherwise only the kernel could tell that the sequences have another length.
    is_known = limit.storage.data is not None or type(limit.storage) is SizeStorage
    is_entered = condition.storage.data is not None and condition.storage.data.all()
    return not body.loop.sequence_count or (is_known and bool(is_entered))


def _write_save(scope: Scope, task: Task) -> None:
    if scope.translation.needs_saves:
        step = Step(scope.source, task)
        step.doubts.append(loops.is_log_open(scope.source, [task.params]))
        scope.finish(step, lambda: None)


_OF_LOOPS = [
    _Writer(unrolled.can_map, unrolled.write_map),
    _Writer(streams.can_stream, None),
    _Writer(unrolled.can_call_loop, unrolled.write_loop_call),
]


@functools.cache
def _writers(isa: str) -> dict[int, _Writer]:
    """The writer for each kind of task, by the address of the kernel that it replaces."""
    found = {
        **{copy.address: _Writer(unrolled.can_copy, unrolled.write_copy) for copy in COPY_KERNELS},
        _movement.KERNELS["gather"]: _Writer(unrolled.can_gather, unrolled.write_gather),
        _movement.KERNELS["scatter"]: _Writer(unrolled.can_scatter, unrolled.write_scatter),
        **dict.fromkeys(_undo.KERNELS.values(), _Writer(lambda task: True, _write_save)),
        control.KERNELS["switch"]: _Writer(_can_branch, bodies.write_switch),
        control.KERNELS["loop"]: _Writer(_can_loop, loops.write_loop),
    }
    for dtype in tiers.SIMD_DTYPES:
        tier = tiers.USABLE[isa]
        found[tier.address("dots", dtype)] = _Writer(products.can_dot, products.write_dots)
        for columns in range(1, _simd.TINY + 1):
            address = tier.address(f"tiny_product {columns}", dtype)
            found[address] = _Writer(products.can_multiply, products.write_product)
    return found


def _writer_of(task: Task) -> _Writer | None:
    if not task.is_fixed:
        return None
    own = _writers(tiers.active.name).get(task.kernel.address)
    choices = _OF_LOOPS if task.kernel.loop else [own] if own else []
    return next((writer for writer in choices if writer.takes(task)), None)


def has_code(task: Task) -> bool:
    """Whether code would do its work, and not just call its kernel."""
    return _writer_of(task) is not None


def _write_tasks(scope: Scope, tasks: Sequence[Task]) -> None:
    position = 0
    while position < len(tasks):
        writer, done = _writer_of(task := tasks[position]), 1
        if writer is None and rows.can_borrow(scope, tasks[position:]):
            rows.borrow(scope, task)
        elif writer is None:
            scope.call(task)
        elif writer.write is not None:
            writer.write(scope, task)
        else:
            stream = streams.next_stream(scope.listing, tasks[position:])
            streams.write_stream(scope, stream)
            done = len(stream)
        position += done


def _write_span(translation: Translation, listing: Listing, span: range) -> None:
    source = translation.source
    run = source.field(CONTEXT, OFFSETS["context.run"])
    source.registers = source.field(run, OFFSETS["run.registers"])
    chains = source.field(run, OFFSETS["run.chains"])
    scope = Scope(translation, listing, span, source.field(run, OFFSETS["run.arena"]), [])
    # A loop moves its body's chains from row to row, and leaves the externals behind.
    for storage, x in {x.storage: x for task in scope.tasks for x in task.operands}.items():
        if storage.external >= 0:
            data = source.field(chains, x.chain * OFFSETS["chain"])
            start = source.moved(data, source.times(source.size(x.start), -1))
            scope.externals[storage] = Memory(source, start)
    scope.write()


def _write_remaining_trips(translation: Translation, body: Listing) -> None:
    source, form = translation.source, body.loop
    translation.start_loop()
    operands = []
    for position, view in enumerate(form.operands):
        offset = OFFSETS["context.operands"] + position * OFFSETS["operand"]
        place = Memory(source, source.field(source.field(CONTEXT, offset), 0))
        operands.append(Tensor(place, 0, view.dtype, view.shape, view.strides))
    # The kernel has moved the state to the outputs.
    operands[2 : 2 + form.state_count] = operands[body.input_count + 1 :][: form.state_count]
    first, trips = (
        source.field(translation.progress, OFFSETS[name], "i64")
        for name in ("progress.trip", "progress.trips")
    )
    loops.LoopWriter(translation, body, [NO_TASK, 0], operands[2:], first, trips, True).write()
    translation.show_trip()


def translated(region: Region) -> str:
    translation = Translation(_write_tasks)
    if region.span is None:
        _write_remaining_trips(translation, region.listing)
    else:
        _write_span(translation, region.listing, region.span)
    translation.source.do("ret i32 0")
    region.called, region.held, region.listing = translation.called, translation.held, None
    text = translation.source.text()
    # Loops that work out their own indices repeat checks, which the passes merge or move out.
    has_index_loops = region.span is None and translation.source.checks_indices
    region.needs_passes = has_index_loops and text.count("\n") <= tuning.MOST_OPTIMISED_LINES
    return text
