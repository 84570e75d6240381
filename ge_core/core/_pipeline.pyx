"""Takes items through the stages of their plans, several at a time.

- A stage takes the items in order, one at a time. So items of one plan share an arena, in which
  each stage has bytes of its own, and what passes between stages lies in rings of blocks.
- The owner works only on the oldest item, so a later one can never hold back a result.
- An item's progress, failure and cancellation are in its ExecutionData, with a latch for each
  stage. Its last latch is set when it has ended, also by a failure.
- The pool's lock guards Line, Stage and Flight, and changes to the latches.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t

from ge_core._chain cimport GE_OK, RunInfo, hold_gil, release_gil, start_thread_info
from ge_core._sched cimport Cancellation, ExecutionData, run_between
from ge_core.core._arena cimport Arena
from ge_core.core._latches cimport check_for_stop, clear_latches, is_done, set_done
from ge_core.core._plan cimport Plan, Ring, Run, notify
from ge_core.core._polling cimport NEVER
from ge_core.core._pool cimport (
    NO_TASK,
    Job,
    announce,
    atomic_read,
    atomic_swap,
    await_news,
    close_job,
    get_float_mode,
    inherited_cancellation,
    lock,
    open_job,
    provide,
    swap_float_mode,
    unlock,
    watch,
)

import atexit
import collections
import os
import sys
import time
import weakref

from ge_core import tuning
from ge_core.errors import Cancelled


cdef struct Flight:  # an item on its way
    int64_t index
    ExecutionData* data
    const Ring* rings    # [ring_count] its plan's
    Py_ssize_t ring_count
    void* item           # the Item that holds this
    uint64_t float_mode  # the owner's, when it fed the item
    Flight* next

cdef struct Stage:
    Flight* flight  # the one that it is on or takes next, or NULL
    int64_t done    # how many it has finished
    bint is_busy

cdef struct Line:
    Job job
    Stage* stages          # [stage_count] owned
    int32_t stage_count
    int32_t shared_stages  # workers take the stages before this one
    int64_t first_failed   # no stage starts on this item or a later one
    Cancellation closed


@cython.final
cdef class Item:
    cdef Flight flight
    cdef Plan plan
    cdef Run run
    cdef Arena arena
    cdef tuple inputs, outputs
    cdef object observer

    cdef void give_back(self) noexcept:
        self.run.running = self.run.is_nested = False
        self.plan.give_back(self.run)


cdef bint is_ready(const Line* line, int32_t stage) noexcept nogil:
    cdef const Flight* flight = line.stages[stage].flight
    cdef const Ring* ring
    cdef const Stage* reader
    cdef Py_ssize_t i
    if flight == NULL or line.stages[stage].is_busy or flight.index >= line.first_failed:
        return False
    for i in range(flight.ring_count):
        ring = &flight.rings[i]
        if ring.first_stage == stage < ring.last_stage:
            # It needs a free block, and the item before must have found room in the queue.
            reader = &line.stages[stage + 1]
            if flight.index - line.stages[ring.last_stage].done >= ring.buf_num:
                return False
            if flight.index - reader.done - reader.is_busy > ring.depth:
                return False
    return stage == 0 or is_done(&flight.data.latches[stage - 1])


cdef int32_t take(Job* job) noexcept nogil:
    cdef int32_t stage
    for stage in reversed(range((<Line*>job).shared_stages)):
        if is_ready(<Line*>job, stage):
            return stage
    return NO_TASK


cdef void announce_stages(const Line* line) noexcept nogil:
    cdef int32_t stage, count = 0
    for stage in range(line.shared_stages):
        count += is_ready(line, stage)
    announce(min(count, line.job.seats))


cdef int around_each_node(void* item, int32_t node, bint finished) noexcept nogil:
    cdef int status = GE_OK
    if not finished:
        status = check_for_stop((<Item>item).flight.data, (<Item>item).plan.polling != NEVER)
    if status != GE_OK or (<Item>item).observer is None:
        return status
    return notify(<void*>(<Item>item).observer, node, finished)


cdef int run_stage(const Line* line, Flight* flight, int32_t stage, RunInfo* run) noexcept nogil:
    cdef ExecutionData* data = flight.data
    cdef int status
    cdef uint64_t own_mode = swap_float_mode(flight.float_mode)
    data.run.released_thread, data.run.next_poll = run.released_thread, run.next_poll
    if line.stage_count > 1:
        bounds = (<Item>flight.item).plan.stage_starts + stage
        status = run_between(data, bounds[0], bounds[1], around_each_node, flight.item)
    else:
        status = (<Item>flight.item).plan.run_nodes(data, <void*>(<Item>flight.item).observer)
    if own_mode != flight.float_mode:
        swap_float_mode(own_mode)
    release_gil(&data.run)
    data.run.released_thread, run.next_poll = NULL, data.run.next_poll
    return status


cdef void work(Job* job, int32_t index, RunInfo* run) noexcept nogil:
    cdef Line* line = <Line*>job
    cdef Stage* stage = &line.stages[index]
    cdef Flight* flight = stage.flight
    cdef const Cancellation* before = watch(&flight.data.stop)
    stage.is_busy = True
    announce_stages(line)
    unlock()
    cdef int status = run_stage(line, flight, index, run)
    lock()
    watch(before)
    stage.is_busy, stage.flight, stage.done = False, flight.next, stage.done + 1
    set_done(&flight.data.latches[index if status == GE_OK else line.stage_count - 1])
    if status != GE_OK:
        line.first_failed = min(line.first_failed, flight.index)
    announce_stages(line)


cdef bint finish(Line* line, const Flight* flight, RunInfo* run) noexcept nogil:
    """False if it has waited long enough to look for signals."""
    cdef bint is_patient = True
    cdef int64_t next_poll = 0
    cdef int32_t stage = 0
    lock()
    while is_patient and not is_done(&flight.data.latches[line.stage_count - 1]):
        if is_done(&flight.data.latches[stage]):
            stage += 1
        elif is_ready(line, stage):
            work(&line.job, stage, run)
        else:
            is_patient = await_news(&next_poll)
    unlock()
    return is_patient


cdef bint is_at_work(const Line* line) noexcept nogil:
    cdef int32_t stage
    for stage in range(line.stage_count):
        if line.stages[stage].is_busy:
            return True
    return False


cdef object unreleased = weakref.WeakSet()
# Closed pipelines that a kernel was still using. Each later one to close looks at them again.
cdef object lingering = collections.deque()


def _end_parents_pipelines():
    """Their stages may be half done, by workers that a child doesn't have."""
    cdef Pipeline pipeline
    for pipeline in unreleased:
        pipeline.line.closed.is_set |= len(pipeline.items) > 0


def _stop_pipelines():
    cdef Pipeline pipeline
    for pipeline in unreleased:
        pipeline.stop()


os.register_at_fork(after_in_child=_end_parents_pipelines)
atexit.register(_stop_pipelines)  # so it comes before the pool's own wait


@cython.final
cdef class Pipeline:
    """For one thread at a time, which closes it."""

    cdef Line line
    cdef object items  # in flight, oldest first
    cdef Item failed   # later stages still point at it
    cdef Arena spare
    cdef int64_t fed
    cdef bint is_closed
    cdef object __weakref__

    def __cinit__(self, int stage_count, int threads):
        self.items = collections.deque()
        self.line.stages = <Stage*>PyMem_RawCalloc(stage_count, sizeof(Stage))
        if self.line.stages == NULL:
            raise MemoryError()
        provide(threads)
        self.line.job = Job(take, work, threads - 1, NULL)
        self.line.stage_count, self.line.first_failed = stage_count, INT64_MAX
        # With no worker to spare, one that took the last stage would leave the owner idle.
        self.line.shared_stages = stage_count - (stage_count >= threads)
        unreleased.add(self)
        lock()
        open_job(&self.line.job)
        unlock()

    def __del__(self):
        self.close()  # if a worker is still in it, this keeps it alive

    def __dealloc__(self):
        PyMem_RawFree(self.line.stages)

    def __len__(self):
        return len(self.items)

    cdef Arena arena_for(self, Plan plan):
        cdef Item item
        for item in reversed(self.items):
            if item.plan is plan:
                return item.arena
        for item in self.items:
            if item.arena is self.spare:
                return Arena()
        return self.spare or Arena()

    def feed(self, Plan plan not None, tuple inputs not None, observer):
        """`inputs` are as Dispatcher._take gives them."""
        cdef Item item = Item.__new__(Item)
        cdef int32_t stage
        item.plan, item.inputs, item.observer = plan, inputs, observer
        item.outputs, item.arena = plan.new_outputs(), self.arena_for(plan)
        cdef char* arena = item.arena.reserve(plan.arena_bytes)
        item.run = plan.borrow()
        if observer is not None:
            observer.run_started()
        plan.point_rings(item.run, arena, self.fed)
        plan.point(item.run, arena, inputs, item.outputs)
        item.run.running = item.run.is_nested = True  # so the collector leaves it open
        cdef ExecutionData* data = item.run.data
        clear_latches(data.latches, self.line.stage_count)
        data.stop.outer, data.run.watched = &self.line.closed, &data.stop
        item.flight = Flight(
            self.fed, data, plan.rings, plan.ring_count, <void*>item, get_float_mode(), NULL
        )
        cdef Flight* latest = &(<Item>self.items[len(self.items) - 1]).flight if self else NULL
        self.items.append(item)
        self.fed += 1
        lock()
        if latest != NULL:
            latest.next = &item.flight
        for stage in range(self.line.stage_count):
            if self.line.stages[stage].flight == NULL:
                self.line.stages[stage].flight = &item.flight
        announce_stages(&self.line)
        unlock()

    def collect(self):
        """The plan and the outputs of the oldest item. After an error, it can only be closed."""
        if atomic_read(&self.line.closed.is_set):
            raise Cancelled("a map can't go on after the process has forked or begun to exit")
        cdef Item item = self.items[0]
        cdef RunInfo run
        cdef bint is_finished = False
        inherited_cancellation()  # only closing cancels a pipeline, but its stages `watch`
        start_thread_info(&run, NULL)
        while not is_finished:
            PyErr_CheckSignals()
            release_gil(&run)
            is_finished = finish(&self.line, &item.flight, &run)
            hold_gil(&run)
        self.items.popleft()
        self.spare = item.arena
        cdef int status = item.run.data.failure.status
        if status != GE_OK:
            self.failed = item
        try:
            item.plan.conclude(item.run, status, item.outputs, item.observer)
        finally:
            item.give_back()
        return item.plan, item.outputs

    cdef bint stop(self) noexcept:
        """Whether it had stopped already."""
        lock()
        self.line.first_failed = 0
        close_job(&self.line.job)
        unlock()
        return atomic_swap(&self.line.closed.is_set, True)

    def close(self):
        """Starts nothing more, stops loops, and waits a little for the kernels that are running."""
        cdef int64_t next_poll = 0
        # After a fork or at exit, no kernel is going to end.
        cdef bint is_busy = not (self.stop() or sys.is_finalizing())
        if self.is_closed:
            return
        self.is_closed = True
        lingering.append(self)
        # Not for ever: the collector may have called this from one of those very kernels.
        deadline = time.monotonic() + tuning.CLOSE_WAIT_S
        while is_busy and time.monotonic() < deadline:
            with nogil:
                lock()
                is_busy = is_at_work(&self.line)
                if is_busy:
                    await_news(&next_poll)
                unlock()
        for _ in range(len(lingering)):
            try:
                pipeline = lingering.popleft()
            except IndexError:  # another thread took it, or releasing an object closed another
                break
            (<Pipeline>pipeline).release()

    cdef int release(self) except -1:
        cdef Item item
        lock()
        is_busy = is_at_work(&self.line)
        unlock()
        if is_busy:
            lingering.append(self)
            return 0
        unreleased.discard(self)
        self.failed = self.spare = None
        while self.items:
            item = self.items.popleft()
            item.run.clear()
            item.give_back()
            if item.observer is not None:
                item.observer.run_abandoned()
        return 0
