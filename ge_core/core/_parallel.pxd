# The run loop that shares a graph's nodes with the pool.
#
# - A node belongs to the thread that took its indegree to zero, or that took it from the heap.
#   Each decrement is acquire-release, so that thread sees what all the node's sources wrote.
# - A node runs with its thread's own RunInfo, so threads share no message and no GIL record.
# - Objects and Boxes are released by whichever of their users ends last.
# - The first failure wins. It sets the run's `stop`, after which no node starts and loops end.
# - The owner polls before each of its nodes, and while it waits.

from libc.stdint cimport int32_t, uint64_t

from ge_core._chain cimport RunInfo
from ge_core._sched cimport ExecutionData, Observer
from ge_core.core._pool cimport Job


cdef struct GraphJob:
    Job job
    ExecutionData* data
    const RunInfo* owner     # only compared
    uint64_t float_mode      # the owner's
    Observer observe
    void* state
    int32_t queued, running  # under the lock: nodes in the heap, and threads at work
    int32_t least            # the top of the heap or NO_TASK, for reading without the lock

cdef int run_parallel(ExecutionData* data) noexcept nogil
# Runs in parallel or in order, whichever it last measured to be faster.
cdef int run_faster_way(ExecutionData* data) noexcept nogil
# The same two, with an observer of each node.
cdef int run_parallel_observed(ExecutionData* data, Observer observe, void* state) noexcept nogil
cdef int run_faster_way_observed(ExecutionData* data, Observer observe, void* state) noexcept nogil
