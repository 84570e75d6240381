# For kernels whose user_data is a Frame. Between entering a body and leaving it, it may be run.

cimport cython
from libc.stdint cimport int64_t

from ge_core._chain cimport (
    GE_MAX_RANK,
    GE_OK,
    Chain,
    KernelContext,
    Operand,
    operands_of,
    release_gil,
)
from ge_core._sched cimport ExecutionData, bind
from ge_core.core._box cimport release, release_last_uses


cdef enum:
    UNOWNED = -1
    IN_PLACE = -1  # in place of a spare buffer, for a value that the body updates where it lies

cdef struct Body:
    ExecutionData* data  # NULL for one that can't be planned for these shapes
    bint starts_with_gil
    int* chains          # [outputs of the node] where the body leaves each, or UNOWNED

# One output of a loop.
cdef struct Slot:
    int64_t nbytes       # of the carried value or the row, if its shape is fixed
    int64_t spare        # offset in the workspace of a carried value's second buffer
    Chain latest         # a carried value
    Chain following
    char* turns[2]       # where even and odd trips write it, if its shape is fixed
    int rank             # of stacked rows, and their shape when there are none
    int64_t shape[GE_MAX_RANK]

# How many bytes one of a body's externals moves after a trip: after the first, after an odd one,
# and after a later even one. Rows advance evenly, and a carried value goes between two buffers.
cdef struct Steps:
    int64_t after[3]

# A pointer that moves with an external: a chain that is bound to it, or else the external itself.
cdef struct Cursor:
    char** pointer
    Steps steps

# How far a loop has come. Machine code that takes its trips reads and writes this.
cdef struct Progress:
    int64_t trip, trips  # the next one, and the most that there may be
    const int64_t* registers

cdef struct State:
    Progress progress
    Steps* steps     # [the body's externals] after the slots
    Cursor* cursors  # [the body's externals + their bindings] after those
    Body* bodies     # [body_count] owned
    Slot* slots      # [outputs of the node] owned
    int body_count, carry_count, sequence_count, failed_body, cursor_count
    bint has_condition, is_reversed
    bint has_boxes  # whether a chain owns any of the node's operands
    int64_t trips_per_poll
    # A body's counter and condition. Workers may use them, so they can't lie on the stack.
    int64_t position
    char is_going


@cython.final
cdef class Frame:
    cdef State state
    cdef readonly list bodies, runs
    cdef tuple catches  # exception types, for the branches after the first
    cdef bint is_over_rows  # whether a trip is a row of a batch


cdef inline char* workspace_of(KernelContext* context) noexcept nogil:
    return <char*>operands_of(context)[context.input_count + context.output_count].chain.data


cdef inline ExecutionData* resume_body(KernelContext* context, int index) noexcept nogil:
    """Hands it the record of the GIL."""
    cdef const Body* body = &(<Frame>context.user_data).state.bodies[index]
    if not body.starts_with_gil:
        release_gil(context.run)
    body.data.run.root = context.run.root
    body.data.run.released_thread = context.run.released_thread
    return body.data


cdef inline ExecutionData* enter_body(KernelContext* context, int index) noexcept nogil:
    """Binds it to its externals and to the workspace, and then resumes it."""
    bind((<Frame>context.user_data).state.bodies[index].data, workspace_of(context))
    return resume_body(context, index)


cdef inline int leave_body(KernelContext* context, int index, int status) noexcept nogil:
    cdef State* state = &(<Frame>context.user_data).state
    context.run.released_thread = state.bodies[index].data.run.released_thread
    if status != GE_OK:
        state.failed_body = index
    return status


cdef inline int run_body(KernelContext* context, int index) noexcept nogil:
    cdef ExecutionData* data = enter_body(context, index)
    return leave_body(context, index, data.run_graph(data))


cdef inline void clear_outputs(KernelContext* context, const Body* body) noexcept nogil:
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef int i
    for i in range(context.output_count):
        if body.chains[i] != UNOWNED:
            release(context.run, &body.data.chains[body.chains[i]], outputs[i].desc.dtype)


cdef inline int leave(KernelContext* context, int status, bint was_released) noexcept nogil:
    if was_released:
        release_gil(context.run)
    if status == GE_OK:
        release_last_uses(context)
    return status
