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
    int rank             # of stacked rows, and their shape when there are none
    int64_t shape[GE_MAX_RANK]

# One of a body's externals, which moves on to the next row after each trip.
cdef struct Cursor:
    char** external
    int64_t step

cdef struct State:
    Progress progress
    Cursor* cursors  # [sequences + outputs of the node] after the slots
    Body* bodies  # [body_count] owned
    Slot* slots   # [outputs of the node] owned
    int body_count, carry_count, sequence_count, failed_body, cursor_count
    bint has_condition, is_reversed
    bint has_boxes  # whether a chain owns any of the node's operands
    int64_t trips_per_poll
    # A body's counter and condition. Workers may use them, so they can't lie on the stack.
    int64_t position
    char is_going


cdef inline char* workspace_of(KernelContext* context) noexcept nogil:
    return <char*>operands_of(context)[context.input_count + context.output_count].chain.data


cdef ExecutionData* resume_body(KernelContext* context, int index) noexcept nogil:
    cdef const Body* body = &(<Frame>context.user_data).state.bodies[index]
    if not body.starts_with_gil:
        release_gil(context.run)
    body.data.run.root = context.run.root
    body.data.run.released_thread = context.run.released_thread
    return body.data


cdef ExecutionData* enter_body(KernelContext* context, int index) noexcept nogil:
    bind((<Frame>context.user_data).state.bodies[index].data, workspace_of(context))
    return resume_body(context, index)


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
    if status == GE_OK and not state.has_boxes:
        if was_released:
            release_gil(context.run)
        return GE_OK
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


cdef void place_externals(KernelContext* context, State* state) noexcept nogil:
    """For the first trip. Those that chains own are left to `take_boxed_trip`."""
    cdef const Operand* operands = operands_of(context)
    cdef const Operand* outputs = operands + context.input_count
    cdef char** given = state.bodies.data.externals - 1  # by the positions of the node's inputs
    cdef char** made = given + context.input_count + state.has_condition
    cdef Tensor sequence
    cdef int i
    given[1], state.cursor_count = <char*>&state.position, 0
    for i in range(2, context.input_count):
        given[i] = <char*>operands[i].chain.data
    if state.has_condition:
        given[context.input_count] = &state.is_going
    for i in range(2 + state.carry_count, 2 + state.carry_count + state.sequence_count):
        sequence = tensor_of(&operands[i])
        given[i] = sequence.data
        add_cursor(
            state, &given[i], sequence.desc.size // sequence.desc.shape[0] * sequence.desc.itemsize
        )
    for i in range(context.output_count):
        made[i] = <char*>outputs[i].chain.data
        if i >= state.carry_count and outputs[i].desc.rank != BOXED:
            add_cursor(state, &made[i], state.slots[i].nbytes)


cdef inline void add_cursor(State* state, char** external, int64_t row_bytes) noexcept nogil:
    if state.is_reversed:
        external[0] += (state.progress.trips - 1) * row_bytes
    state.cursors[state.cursor_count] = Cursor(
        external, -row_bytes if state.is_reversed else row_bytes
    )
    state.cursor_count += 1


cdef inline int take_trip(KernelContext* context, State* state) noexcept nogil:
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef char** given = state.bodies.data.externals + 1
    cdef char** made = given + context.input_count - 2 + state.has_condition
    cdef Slot* slot
    cdef int i
    for i in range(state.carry_count):
        slot = &state.slots[i]
        given[i] = <char*>slot.latest.data
        if slot.nbytes >= 0 and slot.spare != IN_PLACE:
            # Two buffers take turns, so that carried values may swap or alias.
            slot.latest.data = outputs[i].chain.data
            if slot.latest.data == given[i]:
                slot.latest.data = workspace_of(context) + slot.spare
            made[i] = <char*>slot.latest.data
    cdef int status = take_boxed_trip(context, state) if state.has_boxes else run_body(context, 0)
    for i in range(state.cursor_count):
        state.cursors[i].external[0] += state.cursors[i].step
    return status


cdef int take_boxed_trip(KernelContext* context, State* state) noexcept nogil:
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef char** made = state.bodies.data.externals + context.input_count - 1 + state.has_condition
    cdef int64_t rows = state.progress.trip + 1 if state.has_condition else state.progress.trips
    cdef int i
    for i in range(state.carry_count, context.output_count):
        if state.bodies.chains[i] == UNOWNED and outputs[i].desc.rank == BOXED:
            made[i] = resize_output(&outputs[i], rows)
            if made[i] == NULL:
                return GE_FAILED
            made[i] += state.position * state.slots[i].nbytes
    cdef int status = run_body(context, 0)
    return collect_owned(context, state, state.position, rows) if status == GE_OK else status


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


cdef inline int look_for_signals(KernelContext* context) noexcept nogil:
    cdef int status = GE_OK
    if is_poll_due(context.run):
        status = poll(context.run)
        if status == GE_OK:
            release_gil(context.run)  # so that other threads run, if the body has kept it
    return status


cdef Progress* progress_of(KernelContext* context) noexcept nogil:
    return &(<Frame>context.user_data).state.progress


cdef int pause(KernelContext* context) noexcept nogil:
    cdef State* state = &(<Frame>context.user_data).state
    ge_atomic_write(&state.bodies.data.frame.iterations, state.progress.trip)
    return GE_CANCELLED if is_cancelled(watched_by(context.run)) else look_for_signals(context)


cdef void gather_state(KernelContext* context, State* state) noexcept nogil:
    """Moves each carried value of fixed shape to its output."""
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef Slot* slot
    cdef int i
    for i in range(state.carry_count):
        slot = &state.slots[i]
        if slot.nbytes >= 0 and slot.latest.data != outputs[i].chain.data:
            slot.latest.data = memcpy(outputs[i].chain.data, slot.latest.data, slot.nbytes)


cdef int hand_over(KernelContext* context, State* state) noexcept nogil:
    """Has machine code take the remaining trips. It finds the state in the outputs."""
    cdef ExecutionData* body = state.bodies.data
    gather_state(context, state)
    state.progress.registers = body.registers
    cdef int status = body.take_trips(context)
    ge_atomic_write(&body.frame.iterations, state.progress.trip)
    return status


cdef int take_trips(KernelContext* context, State* state) noexcept nogil:
    cdef ExecutionData* body = state.bodies.data
    cdef int64_t trip = 0, trips = state.progress.trips, until_poll = state.trips_per_poll
    cdef const Cancellation* cancellation = watched_by(context.run)
    cdef int status
    if body == NULL:
        state.failed_body = 0
        return GE_FAILED
    state.is_going, state.progress.trip = True, 0
    if body.take_trips == NULL:
        place_externals(context, state)
    release_gil(context.run)
    while state.is_going and trip < trips:
        if body.take_trips != NULL:
            return hand_over(context, state)
        state.position = trips - 1 - trip if state.is_reversed else trip
        status = take_trip(context, state)
        if status != GE_OK:
            return status
        state.progress.trip = trip = trip + 1
        ge_atomic_write(&body.frame.iterations, trip)
        if is_cancelled(cancellation):
            return GE_CANCELLED
        until_poll -= 1
        if until_poll == 0:
            until_poll, status = state.trips_per_poll, look_for_signals(context)
            if status != GE_OK:
                return status
    return GE_OK


cdef int loop(KernelContext* context) noexcept nogil:
    cdef State* state = &(<Frame>context.user_data).state
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef bint was_released = context.run.released_thread != NULL
    cdef Slot* slot
    cdef int i, status = count_trips(context, state, &state.progress.trips)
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
    if status == GE_OK and state.progress.trips:
        status = take_trips(context, state)
    if status == GE_OK:
        gather_state(context, state)
    for i in range(state.carry_count):
        slot = &state.slots[i]
        if slot.nbytes < 0:
            if status == GE_OK:
                share(context.run, outputs[i].chain, slot.latest.data, outputs[i].desc.dtype)
            release(context.run, &slot.latest, outputs[i].desc.dtype)
    return leave(context, status, was_released)


KERNELS = {"switch": <uintptr_t>&switch, "loop": <uintptr_t>&loop}


@cython.final
cdef class Frame:
    """`bodies` are Plans, or the errors of those that can't be planned.

    A loop has `slots`, for each output (bytes or -1, offset of its spare or -1, shape of no rows).
    `owner` is the run that holds the Frame, and that resizes it.
    """

    cdef State state
    cdef readonly list bodies, runs

    def __cinit__(
        self, bodies, int output_count, bint has_boxes=False, slots=(), int carry_count=0,
        int sequence_count=0, bint has_condition=False, bint is_reversed=False, trips_per_poll=1,
        *, Run owner not None,
    ):
        cdef int i, j
        cdef Body* body
        cdef Slot* slot
        self.bodies, self.runs = list(bodies), []
        for plan in bodies:
            self.runs.append(Run(plan) if isinstance(plan, Plan) else None)
        self.state.bodies = <Body*>PyMem_RawCalloc(
            len(bodies), sizeof(Body) + output_count * sizeof(int)
        )
        self.state.slots = <Slot*>PyMem_RawCalloc(
            1, (output_count + 1) * sizeof(Slot) + (sequence_count + output_count) * sizeof(Cursor)
        )
        self.state.cursors = <Cursor*>(self.state.slots + output_count)
        self.state.body_count, self.state.failed_body = len(bodies), -1
        self.state.carry_count, self.state.sequence_count = carry_count, sequence_count
        self.state.has_condition, self.state.is_reversed = has_condition, is_reversed
        self.state.has_boxes = has_boxes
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
