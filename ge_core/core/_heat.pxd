# When a plan gets machine code, and how its runs then use it.
#
# - A plan's runs share one Heat. Each counts its own firings, and now and then adds their estimated
#   time to the Heat. Once that reaches the price of making code, one of them calls `make_code`.
# - `settle` publishes the code, or that there will be none. It never changes afterwards, and each
#   run adopts it at its next review. From then on a run counts nothing.
# - Code stands in for tasks only in `run_whole`. The nodes keep their ordinary kernels, so a run
#   that is observed, staged or polled between nodes is as it was.

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from ge_core._chain cimport Kernel
from ge_core._sched cimport ExecutionData, Region


@cython.final
cdef class Heat:
    cdef int64_t state, spent      # atomic; writing SETTLED publishes the fields below
    cdef int64_t gain              # the nanoseconds that one firing adds to `spent`
    cdef int64_t price             # atomic
    cdef object make_code          # called with the Heat; it settles that, or raises the price
    cdef Region* code              # owned, or NULL; the last one starts at the node count
    cdef Kernel take_trips         # or NULL
    # Of the code. The collector can't see them, or it would free code that a finalizer may run.
    cdef PyObject* owners
    cdef readonly object regions   # their nodes, for people
    cdef public object loop        # if the plan is a loop's body, what code needs to know of that


cdef void attach(ExecutionData* data, Heat heat) noexcept nogil
# The run keeps any code that it has, and gets no other.
cdef void detach(ExecutionData* data) noexcept nogil
# Counts a firing that doesn't go through `run_whole`. It fails if making code was interrupted.
cdef int warm(ExecutionData* data) noexcept nogil
