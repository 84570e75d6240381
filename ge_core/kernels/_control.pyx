"""What a branch or a loop keeps between runs of its bodies, and the kernel of a branch.

Each run of the outer plan has a Frame for each such node, with a run of every body. Bodies use the
node's workspace as their arena, so a trip allocates nothing. ops/control.py lists the operands.
"""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.stdint cimport uintptr_t

from ge_core._chain cimport GE_BAD_INDEX, GE_FAILED, hold_gil
from ge_core.core._box cimport Tensor, refuse, share, tensor_of
from ge_core.core._plan cimport Plan, Run

import copy

from ge_core import errors
from ge_core.errors import GraphError, name_row


cdef int switch(KernelContext* context) noexcept nogil:
    cdef Tensor selector = tensor_of(operands_of(context))
    if selector.desc.size != 1:
        return refuse("a condition or index must have exactly one element")
    if selector.desc.itemsize == 8:
        return run_branch(context, (<int64_t*>selector.data)[0])
    return run_branch(context, selector.data[0] == 0)


cdef int attempt(KernelContext* context) noexcept nogil:
    """Runs the first branch. If that raises one of the frame's `catches`, runs another."""
    cdef bint was_released = context.run.released_thread != NULL
    cdef int index, status = run_branch(context, 0)
    if status == GE_OK:
        return GE_OK
    hold_gil(context.run)
    with gil:
        index = handler_of(<Frame>context.user_data)
    if was_released:
        release_gil(context.run)
    return run_branch(context, index) if index else status


cdef int handler_of(Frame frame) noexcept:
    """The branch for the first one's failure, which it then forgets; or else 0."""
    cdef Run run = frame.runs[0]
    cdef Frame inner
    while run is not None and isinstance(run.frames.get(run.data.failure.task), Frame):
        inner = run.frames[run.data.failure.task]
        run = None if inner.state.failed_body < 0 else inner.runs[inner.state.failed_body]
    if run is None:
        return 0
    if run.data.failure.status == GE_BAD_INDEX:
        kind = IndexError
    elif run.data.failure.exception != NULL:
        kind = type(<object>run.data.failure.exception)
    else:
        return 0
    if kind not in frame.catches:
        return 0
    frame.forget_failure()
    return 1 + frame.catches.index(kind)


cdef inline int run_branch(KernelContext* context, int64_t index) noexcept nogil:
    cdef State* state = &(<Frame>context.user_data).state
    cdef const Operand* operands = operands_of(context)
    cdef const Operand* outputs = operands + context.input_count
    cdef bint was_released = context.run.released_thread != NULL
    cdef int i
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


KERNELS = {"switch": <uintptr_t>&switch, "attempt": <uintptr_t>&attempt}


@cython.final
cdef class Frame:
    """`bodies` are Plans, or the errors of those that can't be planned.

    A loop has `slots`, for each output (bytes or -1, offset of its spare or -1, shape of no rows).
    `owner` is the run that holds the Frame, and that resizes it.
    """

    def __cinit__(
        self, bodies, int output_count, bint has_boxes=False, slots=None, int carry_count=0,
        int sequence_count=0, bint has_condition=False, bint is_reversed=False,
        bint is_over_rows=False, trips_per_poll=1, *, Run owner not None, tuple catches not None=(),
    ):
        cdef int i, j
        cdef Body* body
        cdef Slot* slot
        self.bodies, self.runs, self.catches = list(bodies), [], catches
        self.is_over_rows = is_over_rows
        for plan in bodies:
            self.runs.append(Run(plan) if isinstance(plan, Plan) else None)
        self.state.bodies = <Body*>PyMem_RawCalloc(
            len(bodies), sizeof(Body) + output_count * sizeof(int)
        )
        cdef Py_ssize_t externals = 0, cursors = 0
        if slots is not None and self.runs[0] is not None:
            externals = bodies[0].tables.external_count
            cursors = externals + (<Run>self.runs[0]).data.external_bindings
        self.state.slots = <Slot*>PyMem_RawCalloc(
            1, output_count * sizeof(Slot) + externals * sizeof(Steps) + cursors * sizeof(Cursor)
        )
        self.state.steps = <Steps*>(self.state.slots + output_count)
        self.state.cursors = <Cursor*>(self.state.steps + externals)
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
        for i, (nbytes, spare, shape) in enumerate(slots or ()):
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
            # With no failed body, only stacking its results can have gone wrong.
            is_ragged = self.is_over_rows and type(cause) is ValueError
            return GraphError(errors.RAGGED_RESULT) if is_ragged else cause
        if self.runs[index] is None:
            return copy.copy(self.bodies[index])
        error = (<Plan>self.bodies[index]).failure(<Run>self.runs[index])
        if self.is_over_rows:
            name_row(error, self.state.progress.trip)
        return error

    def forget_failure(self):
        index, self.state.failed_body = self.state.failed_body, -1
        if index >= 0 and self.runs[index] is not None:
            (<Run>self.runs[index]).clear()
