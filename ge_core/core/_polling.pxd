# How a long run notices Ctrl-C, other signals, and its cancellation.
#
# - A poll is due every tuning.POLL_MS of a call. The call's bodies share that deadline.
# - Looking at the clock costs as much as a few quick nodes, so a plan that is estimated to be
#   short never does. Any other looks before every node, until its runs have proved quick.
# - After that only users' kernels can make a run slow. A plan with many of those goes on looking,
#   at ever longer strides, and returns to every node when it finds a poll due.

from libc.stdint cimport int64_t

from ge_core._chain cimport RunInfo
from ge_core._sched cimport ExecutionData


cdef extern from "platform.h" nogil:
    int64_t ge_coarse_milliseconds()


cpdef enum Polling:
    NEVER
    UNTIL_QUICK
    ALWAYS

cdef void set_deadline(RunInfo* run) noexcept nogil
# GE_FAILED if a signal handler left an exception, or GE_CANCELLED. It sets the next deadline.
cdef int poll(RunInfo* run) noexcept nogil
# Puts a loop that polls around the loop of the schedule.
cdef void add_polling(ExecutionData* data, Polling polling) noexcept nogil


cdef inline bint is_poll_due(RunInfo* run) noexcept nogil:
    if not run.root.next_poll:
        set_deadline(run)
        return False
    return ge_coarse_milliseconds() >= run.root.next_poll
