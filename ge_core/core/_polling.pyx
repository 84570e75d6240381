"""Polls for signals and cancellation, and the run loops that do so between nodes."""

from ge_core._chain cimport GE_CANCELLED, GE_FAILED, GE_OK, NO_NODE, hold_gil, release_gil
from ge_core._sched cimport Region, abandon, node_id
from ge_core.core._heat cimport run_with_code, warm
from ge_core.core._pool cimport is_cancelled, watched_by

import os

from ge_core import tuning


cdef extern from "platform.h" nogil:
    int64_t ge_nanoseconds()
    unsigned long PyThread_get_thread_ident()
    int PyErr_CheckSignals()
    int Py_AddPendingCall(int (*function)(void*) noexcept, void* argument)


cdef enum:
    STRIDE_GROWTH = 16

cdef int64_t POLL_MS = tuning.POLL_MS
cdef int64_t QUICK_NODE_NS = tuning.QUICK_NODE_NS
cdef int64_t QUICK_NODES = tuning.QUICK_NODES
cdef node_id LONGEST_POLL_STRIDE = tuning.LONGEST_POLL_STRIDE
cdef unsigned long main_thread = 0  # the only one that runs signal handlers


cdef int adopt_main_thread(void* unused) noexcept nogil:
    global main_thread
    main_thread = PyThread_get_thread_ident()
    return 0


# Python makes pending calls on its main thread. Under gevent, `threading` would name a greenlet.
Py_AddPendingCall(adopt_main_thread, NULL)
os.register_at_fork(after_in_child=lambda: adopt_main_thread(NULL))


cdef void set_deadline(RunInfo* run) noexcept nogil:
    run.root.next_poll = ge_coarse_milliseconds() + POLL_MS


cdef int poll(RunInfo* run) noexcept nogil:
    cdef bint was_released = run.released_thread != NULL
    if PyThread_get_thread_ident() == main_thread:
        hold_gil(run)
        if PyErr_CheckSignals() < 0:
            return GE_FAILED
        if was_released:
            release_gil(run)
    set_deadline(run)
    return GE_CANCELLED if is_cancelled(watched_by(run)) else GE_OK


cdef inline bint is_quick(const ExecutionData* data) noexcept nogil:
    return data.quick_nodes >= QUICK_NODES


cdef int run_in_parts(ExecutionData* data) noexcept nogil:
    cdef node_id first = 0, end, stride = 1
    cdef int status = GE_OK if data.heat == NULL else warm(data)
    cdef const Region* region = data.regions
    while status == GE_OK:
        end = first + min(stride, data.node_count - first)
        if region == NULL:
            status = data.run_part(data, first, end)
        else:
            status = run_with_code(data, &region, &first, end)
            end = first
        if status != GE_OK or end == data.node_count:
            return status
        if is_poll_due(&data.run):
            data.quick_nodes, status = 0, poll(&data.run)
            if status != GE_OK:
                return abandon(data, NO_NODE, status)
        first = end
        stride = min(STRIDE_GROWTH * stride, LONGEST_POLL_STRIDE) if is_quick(data) else 1
    return status


cdef int run_timed(ExecutionData* data) noexcept nogil:
    if not data.run.root.next_poll:
        set_deadline(&data.run)
    cdef int64_t start = ge_nanoseconds()
    cdef int status = run_in_parts(data)
    if ge_nanoseconds() - start > QUICK_NODE_NS * data.node_count:
        data.quick_nodes = 0
    elif status == GE_OK:
        data.quick_nodes += data.node_count
    return status


cdef int run_polling_always(ExecutionData* data) noexcept nogil:
    return run_in_parts(data) if is_quick(data) else run_timed(data)


cdef int run_polling_until_quick(ExecutionData* data) noexcept nogil:
    if not is_quick(data):
        return run_timed(data)
    if data.run_graph == run_polling_until_quick:  # or a parallel loop is around this one
        data.run_graph = data.run_whole
    return data.run_whole(data)


cdef void add_polling(ExecutionData* data, Polling polling) noexcept nogil:
    if polling != NEVER and data.node_count > 1:
        data.run_graph = run_polling_always if polling == ALWAYS else run_polling_until_quick
