"""The kernels of branches and loops, which run the plans of nested subgraphs.

Each run of the outer plan has a Frame for each such node, with a run of every body. Bodies use the
node's workspace as their arena, so a trip allocates nothing. ops/control.py lists the operands.
"""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from ge_core._chain cimport (
    BOXED,
    GE_CANCELLED,
    GE_FAILED,
    GE_MAX_RANK,
    GE_OK,
    Chain,
    Operand,
    operands_of,
    release_gil,
)
from ge_core._sched cimport Cancellation, bind
from ge_core.core._box cimport (
    Box,
    Tensor,
    make_output,
    refuse,
    release,
    release_last_uses,
    resize_output,
    share,
    tensor_of,
    unboxed,
)
from ge_core.core._plan cimport Plan, Run
from ge_core.core._polling cimport is_poll_due, poll
from ge_core.core._pool cimport is_cancelled, watched_by

import copy


cdef extern from "platform.h" nogil:
    void ge_atomic_write(int64_t* word, int64_t value)


cdef enum:
    UNOWNED = -1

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
    int rank             # of stacked rows, and their shape when there are none
    int64_t shape[GE_MAX_RANK]

cdef struct State:
    Body* bodies  # [body_count] owned
    Slot* slots   # [outputs of the node] owned
    int body_count, carry_count, sequence_count, failed_body
    bint has_condition, is_reversed
    int64_t trips_per_poll
    # A body's counter and condition. Workers may use them, so they can't lie on the stack.
    int64_t position
    char is_going


cdef inline char* workspace_of(KernelContext* context) noexcept nogil:
    return <char*>operands_of(context)[context.input_count + context.output_count].chain.data


cdef ExecutionData* enter_body(KernelContext* context, int index) noexcept nogil:
    cdef const Body* body = &(<Frame>context.user_data).state.bodies[index]
    if not body.starts_with_gil:
        release_gil(context.run)
    bind(body.data, workspace_of(context))
    body.data.run.root = context.run.root
    body.data.run.released_thread = context.run.released_thread
    return body.data


cdef int leave_body(KernelContext* context, int index, int status) noexcept nogil:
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


cdef int leave(KernelContext* context, int status, bint was_released) noexcept nogil:
    if was_released:
        release_gil(context.run)
    if status == GE_OK:
        release_last_uses(context)
    return status


cdef int switch(KernelContext* context) noexcept nogil:
    cdef State* state = &(<Frame>context.user_data).state
    cdef const Operand* operands = operands_of(context)
    cdef const Operand* outputs = operands + context.input_count
    cdef Tensor selector = tensor_of(operands)
    cdef bint was_released = context.run.released_thread != NULL
    cdef int i
    if selector.desc.size != 1:
        return refuse("a condition or index must have exactly one element")
    cdef int64_t index = selector.data[0] == 0
    if selector.desc.itemsize == 8:
        index = (<int64_t*>selector.data)[0]
    if not 0 <= index < state.body_count:
        index = state.body_count - 1
    cdef const Body* body = &state.bodies[index]
    if body.data == NULL:
        state.failed_body = index
        return GE_FAILED
    for i in range(1, context.input_count + context.output_count):
        body.data.externals[i - 1] = <char*>operands[i].chain.data
    cdef int status = run_body(context, index)
    if status == GE_OK:
        for i in range(context.output_count):
            if body.chains[i] != UNOWNED:
                value = body.data.chains[body.chains[i]].data
                share(context.run, outputs[i].chain, value, outputs[i].desc.dtype)
        clear_outputs(context, body)
    return leave(context, status, was_released)


cdef int count_trips(KernelContext* context, const State* state, int64_t* trips) noexcept nogil:
    """The most that there may be."""
    cdef const Operand* operands = operands_of(context)
    cdef Tensor limit = tensor_of(operands), condition = tensor_of(operands + 1), sequence
    cdef int i
    if limit.desc.size != 1 or condition.desc.size != 1:
        return refuse("a trip count or condition must have exactly one element")
    trips[0] = max((<int64_t*>limit.data)[0], 0) if condition.data[0] else 0
    for i in range(state.sequence_count):
        sequence = tensor_of(&operands[2 + state.carry_count + i])
        if sequence.desc.shape[0] != trips[0] and (i or trips[0] != <int64_t>(~0ULL >> 1)):
            return refuse("the sequences to scan differ in length")
        trips[0] = sequence.desc.shape[0]
    return GE_OK


cdef inline char* row_at(
    const Operand* output, const Slot* slot, int64_t position, int64_t rows
) noexcept nogil:
    """Where a row of fixed shape goes, in an output that must have at least so many."""
    cdef char* start = <char*>output.chain.data
    if output.desc.rank == BOXED:
        start = resize_output(output, rows)
    return NULL if start == NULL else start + position * slot.nbytes


cdef int stack_box(
    const Operand* output, Tensor row, int64_t position, int64_t rows, bint is_first
) noexcept nogil:
    cdef int64_t shape[GE_MAX_RANK + 1]
    cdef size_t shape_bytes = row.desc.rank * sizeof(int64_t)
    if is_first:
        shape[0] = 0
        memcpy(shape + 1, row.desc.shape, shape_bytes)
        if make_output(output, row.desc.rank + 1, shape) == NULL:
            return GE_FAILED
    cdef const Box* box = <Box*>output.chain.data
    if box.desc.rank != row.desc.rank + 1 or memcmp(box.shape + 1, row.desc.shape, shape_bytes):
        return refuse("an output to stack changes its shape from one trip to the next")
    cdef char* start = resize_output(output, rows)
    if start == NULL:
        return GE_FAILED
    cdef int64_t nbytes = row.desc.size * row.desc.itemsize
    memcpy(start + position * nbytes, row.data, nbytes)
    return GE_OK


cdef inline int take_trip(
    KernelContext* context, State* state, int64_t position, int64_t rows
) noexcept nogil:
    """The counter, the condition and the captured values are already among the externals."""
    cdef const Body* body = state.bodies
    cdef const Operand* sequences = operands_of(context) + 2 + state.carry_count
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef char** given = body.data.externals + 1
    cdef char** made = body.data.externals + context.input_count - 1 + state.has_condition
    cdef Slot* slot
    cdef Tensor sequence
    cdef bint has_owned = False
    cdef int i, status
    for i in range(state.sequence_count):
        sequence = tensor_of(&sequences[i])
        given[state.carry_count + i] = sequence.data + position * (
            sequence.desc.size // sequence.desc.shape[0] * sequence.desc.itemsize
        )
    for i in range(context.output_count):
        slot = &state.slots[i]
        if i < state.carry_count:
            given[i] = <char*>slot.latest.data
        if body.chains[i] != UNOWNED:
            has_owned = True
        elif i >= state.carry_count:
            made[i] = row_at(&outputs[i], slot, position, rows)
            if made[i] == NULL:
                return GE_FAILED
        else:
            # Two buffers take turns, so that carried values may swap or alias.
            made[i] = <char*>outputs[i].chain.data
            if made[i] == given[i]:
                made[i] = workspace_of(context) + slot.spare
            slot.latest.data = made[i]
    status = run_body(context, 0)
    if status != GE_OK or not has_owned:
        return status
    return collect_owned(context, state, position, rows)


cdef int collect_owned(
    KernelContext* context, State* state, int64_t position, int64_t rows
) noexcept nogil:
    cdef const Body* body = state.bodies
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef int i, status = GE_OK
    cdef void* value
    cdef bint is_first
    for i in range(context.output_count):
        if body.chains[i] != UNOWNED:
            value = body.data.chains[body.chains[i]].data
            if i < state.carry_count:
                share(context.run, &state.slots[i].following, value, outputs[i].desc.dtype)
            elif status == GE_OK:
                is_first = body.data.frame.iterations == 0
                status = stack_box(&outputs[i], unboxed(<Box*>value), position, rows, is_first)
    clear_outputs(context, body)
    # Only now can the old ones go, since any new one may be one of them.
    for i in range(state.carry_count):
        if body.chains[i] != UNOWNED:
            release(context.run, &state.slots[i].latest, outputs[i].desc.dtype)
            state.slots[i].latest, state.slots[i].following = (
                state.slots[i].following, Chain(NULL, NULL)
            )
    return status


cdef int take_trips(KernelContext* context, State* state, int64_t trips) noexcept nogil:
    cdef ExecutionData* body = state.bodies.data
    cdef int64_t position, trip = 0, until_poll = state.trips_per_poll
    cdef const Cancellation* cancellation = watched_by(context.run)
    cdef int i, status
    if body == NULL:
        state.failed_body = 0
        return GE_FAILED
    state.is_going = True
    body.externals[0] = <char*>&state.position
    for i in range(2 + state.carry_count + state.sequence_count, context.input_count):
        body.externals[i - 1] = <char*>operands_of(context)[i].chain.data
    if state.has_condition:
        body.externals[context.input_count - 1] = &state.is_going
    release_gil(context.run)
    while state.is_going and trip < trips:
        state.position = position = trips - 1 - trip if state.is_reversed else trip
        status = take_trip(context, state, position, trip + 1 if state.has_condition else trips)
        if status != GE_OK:
            return status
        trip += 1
        ge_atomic_write(&body.frame.iterations, trip)
        if is_cancelled(cancellation):
            return GE_CANCELLED
        until_poll -= 1
        if until_poll == 0:
            until_poll = state.trips_per_poll
            if is_poll_due(context.run):
                status = poll(context.run)
                if status != GE_OK:
                    return status
                release_gil(context.run)  # so that other threads run, if the body has kept it
    return GE_OK


cdef int loop(KernelContext* context) noexcept nogil:
    cdef State* state = &(<Frame>context.user_data).state
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef bint was_released = context.run.released_thread != NULL
    cdef int64_t trips = 0
    cdef Slot* slot
    cdef int i, status = count_trips(context, state, &trips)
    cdef ExecutionData* body = state.bodies.data
    if body != NULL:
        ge_atomic_write(&body.frame.activations, body.frame.activations + 1)
        ge_atomic_write(&body.frame.iterations, 0)
    for i in range(context.output_count):
        slot = &state.slots[i]
        if i < state.carry_count:
            slot.latest = Chain(operands_of(context)[2 + i].chain.data, NULL)
        elif status == GE_OK and outputs[i].desc.rank == BOXED:
            if make_output(&outputs[i], slot.rank, slot.shape) == NULL:
                status = GE_FAILED
    if status == GE_OK and trips:
        status = take_trips(context, state, trips)
    for i in range(state.carry_count):
        slot = &state.slots[i]
        if slot.nbytes < 0:
            if status == GE_OK:
                share(context.run, outputs[i].chain, slot.latest.data, outputs[i].desc.dtype)
            release(context.run, &slot.latest, outputs[i].desc.dtype)
        elif status == GE_OK and slot.latest.data != outputs[i].chain.data:
            memcpy(outputs[i].chain.data, slot.latest.data, slot.nbytes)
    return leave(context, status, was_released)


KERNELS = {"switch": <uintptr_t>&switch, "loop": <uintptr_t>&loop}


@cython.final
cdef class Frame:
    """`bodies` are Plans, or the errors of those that can't be planned.

    A loop has `slots`, for each output (bytes or -1, offset of its spare, shape with no rows).
    `owner` is the run that holds the Frame, and that resizes it.
    """

    cdef State state
    cdef readonly list bodies, runs

    def __cinit__(
        self, bodies, int output_count, slots=(), int carry_count=0, int sequence_count=0,
        bint has_condition=False, bint is_reversed=False, trips_per_poll=1, *, Run owner not None,
    ):
        cdef int i, j
        cdef Body* body
        cdef Slot* slot
        self.bodies, self.runs = list(bodies), []
        for plan in bodies:
            self.runs.append(Run(plan) if isinstance(plan, Plan) else None)
        self.state = State(
            <Body*>PyMem_RawCalloc(len(bodies), sizeof(Body) + output_count * sizeof(int)),
            <Slot*>PyMem_RawCalloc(output_count + 1, sizeof(Slot)),
            len(bodies), carry_count, sequence_count, -1, has_condition, is_reversed,
            0, 0, False,
        )
        owner.write(&self.state.trips_per_poll, trips_per_poll)
        if self.state.bodies == NULL or self.state.slots == NULL:
            raise MemoryError()
        for i, plan in enumerate(bodies):
            body = &self.state.bodies[i]
            body.chains = <int*>(self.state.bodies + self.state.body_count) + i * output_count
            if self.runs[i] is not None:
                body.data, body.starts_with_gil = (<Run>self.runs[i]).data, plan.starts_with_gil
                (<Run>self.runs[i]).is_nested = True
                owner.adopt_patches(self.runs[i])
                for j in range(output_count):
                    body.chains[j] = plan.owned_outputs.get(j + has_condition, UNOWNED)
        for i, (nbytes, spare, shape) in enumerate(slots):
            slot = &self.state.slots[i]
            slot.rank = len(shape)
            owner.write(&slot.nbytes, nbytes)
            owner.write(&slot.spare, spare)
            for j in range(slot.rank):
                owner.write(&slot.shape[j], shape[j])

    def __dealloc__(self):
        PyMem_RawFree(self.state.bodies)
        PyMem_RawFree(self.state.slots)

    def failure(self, cause):
        """The exception of the body that failed, or else `cause`."""
        index = self.state.failed_body
        if index < 0:
            return cause
        if self.runs[index] is None:
            return copy.copy(self.bodies[index])
        return (<Plan>self.bodies[index]).failure(<Run>self.runs[index])

    def forget_failure(self):
        index, self.state.failed_body = self.state.failed_body, -1
        if index >= 0 and self.runs[index] is not None:
            (<Run>self.runs[index]).clear()
