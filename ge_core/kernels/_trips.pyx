"""The kernel of a loop, which runs its body's plan once for each trip. See _control.pyx."""

from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset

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
from ge_core._sched cimport Cancellation, ExecutionData
from ge_core.core._box cimport (
    Box,
    Tensor,
    make_output,
    refuse,
    release,
    resize_output,
    share,
    tensor_of,
    unboxed,
)
from ge_core.core._polling cimport is_poll_due, poll
from ge_core.core._pool cimport is_cancelled, watched_by
from ge_core.kernels._control cimport (
    IN_PLACE,
    UNOWNED,
    Body,
    Cursor,
    Frame,
    Slot,
    State,
    Steps,
    clear_outputs,
    enter_body,
    leave,
    leave_body,
    resume_body,
    run_body,
    workspace_of,
)


cdef extern from "platform.h" nogil:
    void ge_atomic_write(int64_t* word, int64_t value)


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
    """For the first trip, with their steps. Those that chains own are left to `take_boxed_trip`."""
    cdef const Operand* operands = operands_of(context)
    cdef const Operand* outputs = operands + context.input_count
    cdef char** externals = state.bodies.data.externals
    cdef int i, first_result = context.input_count - 1 + state.has_condition
    cdef Tensor sequence
    memset(state.steps, 0, (first_result + context.output_count) * sizeof(Steps))
    externals[0] = <char*>&state.position
    for i in range(2, context.input_count):
        externals[i - 1] = <char*>operands[i].chain.data
    if state.has_condition:
        externals[first_result - 1] = &state.is_going
    for i in range(1 + state.carry_count, 1 + state.carry_count + state.sequence_count):
        sequence = tensor_of(&operands[1 + i])
        externals[i] = sequence.data
        step_by_rows(
            state, i, sequence.desc.size // sequence.desc.shape[0] * sequence.desc.itemsize
        )
    for i in range(context.output_count):
        externals[first_result + i] = <char*>outputs[i].chain.data
        if i >= state.carry_count and outputs[i].desc.rank != BOXED:
            step_by_rows(state, first_result + i, state.slots[i].nbytes)
        elif i < state.carry_count and takes_turns(&state.slots[i]):
            step_by_turns(state, &state.slots[i], 1 + i, first_result + i, workspace_of(context))


cdef inline void step_by_rows(State* state, int external, int64_t row_bytes) noexcept nogil:
    if state.is_reversed:
        state.bodies.data.externals[external] += (state.progress.trips - 1) * row_bytes
        row_bytes = -row_bytes
    state.steps[external].after[:] = [row_bytes, row_bytes, row_bytes]


cdef inline bint takes_turns(const Slot* slot) noexcept nogil:
    return slot.nbytes >= 0 and slot.spare != IN_PLACE


cdef void step_by_turns(
    State* state, Slot* slot, int given, int made, char* workspace
) noexcept nogil:
    """The output and a spare buffer take turns, so that carried values may swap or alias."""
    cdef char** externals = state.bodies.data.externals
    cdef char* first = externals[made]
    cdef char* second = workspace + slot.spare
    if first == externals[given]:
        first, second = second, first
    slot.turns[0], slot.turns[1], externals[made] = first, second, first
    state.steps[given].after[:] = [first - externals[given], second - first, first - second]
    state.steps[made].after[:] = [second - first, first - second, second - first]


cdef void place_cursors(KernelContext* context, State* state) noexcept nogil:
    """Moving the chains saves binding them on each trip. But a Box may move of itself."""
    cdef ExecutionData* body = enter_body(context, 0)
    cdef int i, externals = context.input_count - 1 + state.has_condition + context.output_count
    state.cursor_count = 0
    for i in range(externals if state.has_boxes else 0):
        add_cursor(state, &body.externals[i], i)
    for i in range(0 if state.has_boxes else body.external_bindings):
        binding = body.bindings[i]
        add_cursor(state, <char**>&body.chains[binding.chain].data, binding.external)


cdef inline void add_cursor(State* state, char** pointer, int external) noexcept nogil:
    if state.steps[external].after[1]:
        state.cursors[state.cursor_count].pointer = pointer
        state.cursors[state.cursor_count].steps = state.steps[external]
        state.cursor_count += 1


cdef int take_boxed_trip(KernelContext* context, State* state) noexcept nogil:
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef char** made = state.bodies.data.externals + context.input_count - 1 + state.has_condition
    cdef int64_t rows = state.progress.trip + 1 if state.has_condition else state.progress.trips
    cdef int i
    for i in range(state.carry_count):
        if state.slots[i].nbytes < 0:
            state.bodies.data.externals[1 + i] = <char*>state.slots[i].latest.data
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


cdef int take_ordinary_trips(KernelContext* context, State* state) noexcept nogil:
    """At least one, and then more until the loop ends or its body has machine code."""
    cdef ExecutionData* body = state.bodies.data
    cdef int64_t trip = 0, trips = state.progress.trips, until_poll = state.trips_per_poll
    cdef const Cancellation* cancellation = watched_by(context.run)
    cdef int i, status, phase = 0
    place_externals(context, state)
    place_cursors(context, state)
    cdef const Cursor* cursor
    cdef const Cursor* end = state.cursors + state.cursor_count
    while state.is_going and trip < trips and body.take_trips == NULL:
        state.position = trips - 1 - trip if state.is_reversed else trip
        if state.has_boxes:
            status = take_boxed_trip(context, state)
        else:
            status = leave_body(context, 0, body.run_graph(resume_body(context, 0)))
        if status != GE_OK:
            return status
        cursor = state.cursors
        while cursor != end:
            cursor.pointer[0] += cursor.steps.after[phase]
            cursor += 1
        phase = 1 + (trip & 1)
        state.progress.trip = trip = trip + 1
        ge_atomic_write(&body.frame.iterations, trip)
        if is_cancelled(cancellation):
            return GE_CANCELLED
        until_poll -= 1
        if until_poll == 0:
            until_poll, status = state.trips_per_poll, look_for_signals(context)
            if status != GE_OK:
                return status
    for i in range(state.carry_count):
        if takes_turns(&state.slots[i]):
            state.slots[i].latest.data = state.slots[i].turns[phase - 1]
    return GE_OK


cdef int take_trips(KernelContext* context, State* state) noexcept nogil:
    cdef int status = GE_OK
    if state.bodies.data == NULL:
        state.failed_body = 0
        return GE_FAILED
    state.is_going, state.progress.trip = True, 0
    release_gil(context.run)
    if state.bodies.data.take_trips == NULL:
        status = take_ordinary_trips(context, state)
    if status == GE_OK and state.is_going and state.progress.trip < state.progress.trips:
        return hand_over(context, state)
    return status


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


KERNELS = {"loop": <uintptr_t>&loop}
