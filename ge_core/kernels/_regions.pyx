"""What machine code needs of the run time: its layouts, and a way to fire an ordinary task."""

from libc.stdint cimport int32_t, uintptr_t

from ge_core._chain cimport GE_OK, Chain, Kernel, KernelContext, Operand, operands_of
from ge_core._sched cimport ExecutionData, abandon
from ge_core.kernels._control cimport Progress, leave_body, resume_body
from ge_core.kernels._trips cimport pause, progress_of


cdef ExecutionData sample_data
cdef KernelContext sample_context
cdef Progress sample_progress
cdef size_t RUN = <char*>&sample_data.run - <char*>&sample_data


cdef int fire(KernelContext* context, Kernel kernel, void** addresses) noexcept nogil:
    """Its operands lie at `addresses` meanwhile."""
    cdef Chain* chain
    cdef int i, count = context.input_count + context.output_count + context.workspace_count
    for i in range(count):
        chain = operands_of(context)[i].chain
        chain.data, addresses[i] = addresses[i], chain.data
    cdef int status = kernel(context)
    for i in reversed(range(count)):  # since two operands may share a chain
        operands_of(context)[i].chain.data = addresses[i]
    return status


cdef int fire_within(
    KernelContext* context, const int32_t* path, Kernel kernel, void** addresses
) noexcept nogil:
    if path[0] < 0:
        return fire(context, kernel, addresses)
    cdef ExecutionData* body = resume_body(context, path[0])
    cdef int status = fire_within(body.nodes[path[1]].context, path + 2, kernel, addresses)
    if status != GE_OK:
        abandon(body, path[1], status)
    return leave_body(context, path[0], status)


cdef int fire_task(
    KernelContext* context, const int32_t* path, Kernel kernel, void** addresses
) noexcept nogil:
    """Fires one of a region's tasks with its ordinary kernel, and records a failure as the run
    loops would. `context` is the region's.

    `path` has a task of the region's plan, or -1 for the context's own. Then come a body and a task
    of it, for each level further in, and -1.
    """
    if path[0] < 0:
        return fire_within(context, path + 1, kernel, addresses)
    cdef ExecutionData* data = <ExecutionData*>(<char*>context.run - RUN)
    cdef int status = fire_within(data.nodes[path[0]].context, path + 1, kernel, addresses)
    return status if status == GE_OK else abandon(data, path[0], status)


FUNCTIONS = {
    "fire_task": <uintptr_t>&fire_task,
    "pause": <uintptr_t><void*>pause,
    "progress_of": <uintptr_t><void*>progress_of,
}

# In bytes. Those of the ExecutionData count from its RunInfo.
OFFSETS = {
    "context.run": <char*>&sample_context.run - <char*>&sample_context,
    "context.operands": sizeof(KernelContext),
    "operand": sizeof(Operand),
    "chain": sizeof(Chain),
    "run.arena": <char*>&sample_data.arena - <char*>&sample_data.run,
    "run.chains": <char*>&sample_data.chains - <char*>&sample_data.run,
    "run.registers": <char*>&sample_data.registers - <char*>&sample_data.run,
    "progress.trip": <char*>&sample_progress.trip - <char*>&sample_progress,
    "progress.trips": <char*>&sample_progress.trips - <char*>&sample_progress,
    "progress.registers": <char*>&sample_progress.registers - <char*>&sample_progress,
}
