"""Runs the part of a plan that its latches ask for, and sets them as the nodes end."""

from cpython.ref cimport Py_XDECREF, PyObject

from ge_core._chain cimport GE_CANCELLED, GE_FAILED, GE_OK, release_gil
from ge_core._sched cimport SKIP, abandon, node_id, run_between
from ge_core.core._parallel cimport run_faster_way_observed, run_parallel_observed
from ge_core.core._plan cimport notify
from ge_core.core._polling cimport is_poll_due, poll
from ge_core.core._pool cimport atomic_add, atomic_replace, is_cancelled


cdef extern from "Python.h":
    # Declared so that Cython leaves the exception set, for the run loop to record.
    PyObject* PyObject_CallMethod(void* target, const char* name, const char* format, ...)


cdef void set_fired(Latch* latch) noexcept nogil:
    cdef int32_t seen = atomic_read(&latch.state), state = ~seen
    write_count(&latch.firings, latch.firings + 1)
    while seen != state:
        state = seen
        seen = atomic_replace(
            &latch.state, state, state & ~(WANTED | STARTED | AWAITED) | DONE | HAS_VALUES
        )
    if state & AWAITED:
        wake_waiters()


cdef inline int32_t try_start(Latch* latch) noexcept nogil:
    """The node's first task decides for them all: a wanted node becomes STARTED, unless it was
    marked DONE meanwhile, and then it stops being wanted. Gives the state from before."""
    cdef int32_t seen = atomic_read(&latch.state), state = ~seen
    while seen != state and seen & (WANTED | STARTED) == WANTED:
        state = seen
        seen = atomic_replace(
            &latch.state, state, state & ~WANTED if state & DONE else state & ~HAS_VALUES | STARTED
        )
    return seen


cdef int check_for_stop(ExecutionData* data, bint polls) noexcept nogil:
    if is_cancelled(&data.stop):
        return GE_CANCELLED
    return poll(&data.run) if polls and is_poll_due(&data.run) else GE_OK


cdef int check_ready(void* context) noexcept nogil:
    cdef PyObject* result
    with gil:
        result = PyObject_CallMethod(context, "_check_ready", NULL)
        Py_XDECREF(result)
    return GE_FAILED if result == NULL else GE_OK


cdef inline int before_task(const Steering* self, Latch* latch, bint is_node) noexcept nogil:
    # The parallel loop polls, and lets go of the GIL, by itself.
    cdef bint polls = self.polls and (not self.data.threads or self.data.trial.in_order)
    cdef int status = check_for_stop(self.data, polls)
    if status != GE_OK:
        return status
    cdef int32_t state = try_start(latch) if is_node else atomic_read(&latch.state)
    if state & (WANTED | STARTED | DONE) == WANTED | DONE:
        # It was marked during the run, so the nodes that read it may lack their inputs.
        if check_ready(self.context) != GE_OK:
            return GE_FAILED
    elif state & WANTED:
        while atomic_read(&latch.state) >= READER:
            pass  # a reader is copying the old outputs, and waits for nothing
        return GE_OK
    if polls:  # or else the plan is short enough to keep the GIL
        release_gil(&self.data.run)  # since the skipped task may be the one that was to do so
    return SKIP


cdef int around_task(void* steering, node_id task, bint finished) noexcept nogil:
    cdef const Steering* self = <Steering*>steering
    cdef Latch* latch = &self.data.latches[self.task_latches[task]]
    cdef bint is_node = self.task_latches[task] >= self.group_count
    cdef int status = GE_OK if finished else before_task(self, latch, is_node)
    if status == GE_OK and self.observer != <void*>None:
        status = notify(self.observer, task, finished)
    if finished and is_node and status == GE_OK:
        if atomic_read(&latch.tasks_left) == 1 or not atomic_add(&latch.tasks_left, -1):
            set_fired(latch)
    return status


cdef int run_briefly(Steering* self) noexcept nogil:
    """For a plan too short to poll, with no subscriber: a group's own tasks need no checks."""
    cdef ExecutionData* data = self.data
    cdef node_id task
    cdef int32_t latch
    cdef int status
    for task in range(data.node_count):
        latch = self.task_latches[task]
        if latch >= self.group_count:
            status = run_between(data, task, task + 1, around_task, self)
            if status != GE_OK:
                return status
        elif atomic_read(&data.latches[latch].state) & WANTED:
            status = data.nodes[task].kernel(data.nodes[task].context)
            if status != GE_OK:
                return abandon(data, task, status)
    return GE_OK


cdef int run_wanted(Steering* steering) noexcept nogil:
    cdef ExecutionData* data = steering.data
    if steering.is_measured:
        return run_faster_way_observed(data, around_task, steering)
    if data.threads:
        return run_parallel_observed(data, around_task, steering)
    if not steering.polls and steering.observer == <void*>None:
        return run_briefly(steering)
    return run_between(data, 0, data.node_count, around_task, steering)
