"""One of a plan's runs, kept across calls so that it can be advanced, read and written in steps."""

cimport cython
cimport numpy as cnp
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_FAILED,
    GE_OBJECT,
    GE_OK,
    Chain,
    Operand,
    TensorDesc,
    describe,
    hold_gil,
    release_gil,
    take_exception,
)
from ge_core._sched cimport SKIP, node_id, run_between
from ge_core.core._box cimport Box, copy_from_array, copy_to_array, share, unboxed
from ge_core.core._plan cimport Arena, Plan, Run
from ge_core.core._pool cimport Cancellation, atomic_write, inherited_cancellation, provide, watch

cnp.import_array()


cdef int step(void* staged, node_id task, bint finished) noexcept nogil:
    cdef int status
    with gil:
        status = (<StagedRun>staged).ask_observer(task, finished)
    # Skipping upsets the plan of who holds the GIL, so every task starts without it.
    release_gil(&(<StagedRun>staged).run.data.run)
    return status


@cython.final
cdef class StagedRun:
    """`inputs` are as Dispatcher._inputs gives them, and must not change while it lives."""

    cdef readonly Plan plan
    cdef readonly tuple inputs, outputs
    cdef Run run
    cdef Arena arena
    cdef Cancellation cancellation
    cdef object observer, observer_error

    def __cinit__(self, Plan plan not None, tuple inputs not None):
        self.plan, self.inputs, self.outputs = plan, inputs, plan.new_outputs()
        self.arena = Arena()
        self.run = plan.borrow()
        plan.point(self.run, self.arena.reserve(plan.blueprint.arena_bytes), inputs, self.outputs)
        for frame in self.run.frames.values():
            frame.forget_counts()

    cdef int ask_observer(self, node_id task, bint finished) noexcept:
        try:
            return SKIP if self.observer(task, finished) else GE_OK
        except BaseException as error:
            self.observer_error = error
            return GE_FAILED

    def advance(self, observer):
        """Runs the tasks. `observer(task, finished)` may say True to skip one that hasn't."""
        cdef Run run = self.run
        run.check_idle()
        provide(self.plan.threads)
        self.cancellation.outer = inherited_cancellation()
        run.running, self.observer = True, observer
        run.data.run.watched = &self.cancellation
        cdef const Cancellation* before = watch(&self.cancellation)
        try:
            release_gil(&run.data.run)
            status = run_between(run.data, 0, run.data.node_count, step, <void*>self)
            hold_gil(&run.data.run)
            if status != GE_OK:
                cause = take_exception()
                raise self.observer_error or self.plan.failure(run, status, cause)
        finally:
            watch(before)
            run.running, self.observer, self.observer_error = False, None, None

    def cancel(self):
        """Stops loops at their next trip. Any thread may call it."""
        atomic_write(&self.cancellation.is_set, True)

    def give_back(self):
        cdef Run run = self.run
        if run is not None and not run.closed:
            run.check_idle()
            self.run = None
            run.forget_failures()
            self.plan.give_back(run)

    def memory(self):
        """The arena, as bytes."""
        cdef npy_intp size = self.arena.size
        array = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, self.arena.start)
        cnp.set_array_base(array, self.arena)
        return array

    def frame_counts(self, task):
        frame = None if self.run is None else self.run.frames.get(task)
        return None if frame is None else frame.counts

    cdef Chain* chain_at(self, Py_ssize_t index) except NULL:
        if self.run is None or self.run.closed or not 0 <= index < self.run.chain_count:
            raise IndexError(f"no chain {index}")
        return &self.run.chains[index]

    def read(self, Py_ssize_t index, dtype):
        """The object in a chain, or a copy of its Box."""
        cdef void* value = self.chain_at(index).data
        if value == NULL:
            return None
        return <object>value if dtype.hasobject else copy_to_array(unboxed(<Box*>value))

    def write(self, Py_ssize_t index, dtype, value):
        cdef TensorDesc desc
        cdef Operand operand = Operand(self.chain_at(index), &desc)
        self.run.check_idle()
        if dtype.hasobject:
            share(&self.run.data.run, operand.chain, <void*>value, GE_OBJECT)
        else:
            describe(&desc, dtype, None, None)
            copy_from_array(&operand, <cnp.ndarray?>value)
