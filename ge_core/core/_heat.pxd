# When a plan gets machine code, and how its runs then use it.
#
# - A plan's runs share one Heat. Each counts its own firings, and now and then adds their estimated
#   time to the Heat. Once that reaches the price of making code, one of them calls `make_code`.
# - `settle` publishes the code, or that there will be none. It never changes afterwards, and each
#   run adopts it at its next review. From then on a run counts nothing.
# - The nodes keep their ordinary kernels, which a run that is observed or staged fires.

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from ge_core._chain cimport GE_OK, Kernel
from ge_core._sched cimport ExecutionData, Node, Region, abandon, node_id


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


cdef inline int run_with_code(
    ExecutionData* data, const Region** region, node_id* task, node_id end
) noexcept nogil:
    """Moves `task` on to `end`, or past it to the end of a region. `region` is the next one."""
    cdef const Node* node
    cdef node_id first
    cdef int status
    while task[0] < end:
        first, node = task[0], &data.nodes[task[0]]
        if first == region[0].first:
            status = region[0].kernel(node.context)
            task[0] = region[0].end
            region[0] += 1
        else:
            status = node.kernel(node.context)
            task[0] += 1
        if status != GE_OK:  # the blame is lost if code has laid it on another of its tasks
            return abandon(data, first, status)
    return GE_OK
