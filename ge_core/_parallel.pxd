# The run loop that shares a graph's nodes with the pool.
#
# - A node belongs to the thread that took its indegree to zero, or that took it from the heap.
#   Each decrement is acquire-release, so that thread sees what all the node's sources wrote.
# - A node runs with its thread's own RunInfo, so threads share no message and no GIL record.
# - Objects and Boxes are released by whichever of their users ends last.
# - The first failure wins. It stops new nodes and cancels loops; running nodes finish.

from ge_core._sched cimport ExecutionData, Observer

cdef enum:
    INTERRUPTED = -1  # as failed_task: a signal handler raised while the caller waited

cdef int run_parallel(ExecutionData* data) noexcept nogil
cdef int run_parallel_observed(ExecutionData* data, Observer observe, void* state) noexcept nogil
# Runs in parallel or in order, whichever it last measured to be faster.
cdef int run_faster_way(ExecutionData* data) noexcept nogil
