"""Runs a plan: borrows execution data, binds the call's arrays to its chains, and fires it."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject, PyTypeObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.string cimport memcpy

from ge_core._chain cimport (
    GE_FAILED,
    GE_OK,
    NO_NODE,
    Chain,
    hold_gil,
    release_gil,
    set_chain,
    take_exception,
)
from ge_core._sched cimport MEASURED, PARALLEL, bind, run_between
from ge_core.core._box cimport Box, copy_to_array, unboxed
from ge_core.core._extents cimport (
    OBJECT,
    array_at,
    has_extents,
    new_scalar,
    next_extents,
    point_at_inputs,
    point_at_outputs,
    take_spare_array,
)
from ge_core.core._heat cimport attach
from ge_core.core._layout cimport copy_alike
from ge_core.core._overlap cimport overlap_by_pairs, overlap_by_sorting
from ge_core.core._parallel cimport run_faster_way, run_parallel, run_parallel_observed
from ge_core.core._polling cimport NEVER, UNTIL_QUICK, add_polling
from ge_core.core._pool cimport atomic_write, inherited_cancellation, provide
from ge_core.core._tuples cimport put_item, spare_or_new

import numpy as np

from ge_core import tuning
from ge_core.errors import Cancelled

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # Steals a reference to `descr`.
    object PyArray_NewFromDescr(
        PyTypeObject* type, void* descr, int rank, const npy_intp* shape, void* strides,
        void* data, int flags, void* base,
    )


cdef extern from "platform.h":
    char* PyBytes_AS_STRING(PyObject* buffer) nogil
    # Declared so that Cython leaves the exception set, for the run loop to record.
    PyObject* PyObject_CallMethod(void* target, const char* name, const char* format, ...)


cdef Py_ssize_t MOST_OVERLAP_PAIRS = tuning.MOST_OVERLAP_PAIRS
cdef int64_t KEEP_GIL_NS = tuning.KEEP_GIL_NS
cdef int64_t MAY_NEED_POLL_NS = tuning.MAY_NEED_POLL_NS


@cython.final
cdef class Run(TopologicalResourceGuard):
    def __init__(self, Plan plan not None):
        cdef Py_ssize_t task
        self.build(plan.blueprint)
        if plan.heat is not None:
            self.heat = plan.heat
            attach(self.data, self.heat)
        self.set_loop(plan.polling)
        if plan.blueprint.schedule == MEASURED:
            self.write(&self.data.trial.work, plan.report.work)
            self.data.trial.planned_work = (<int64_t*><char*>plan.numbers)[WORK]
        self.frames = {}
        for task, make_frame in plan.blueprint.tables.frame_makers.items():
            frame = self.frames[task] = make_frame(owner=self)
            self.data.nodes[task].context.user_data = <void*>frame
        if plan.prepare_run is not None:
            plan.prepare_run(self)

    cdef void set_loop(self, Polling polling) noexcept nogil:
        cdef bint is_measured = self.blueprint.schedule == MEASURED
        self.data.run_graph = self.data.run_whole
        add_polling(self.data, polling)
        if self.blueprint.schedule >= PARALLEL:
            self.data.run_in_order, self.data.job = self.data.run_graph, &self.job
            self.data.run_graph = run_faster_way if is_measured else run_parallel

    cdef int forget_failure(self) except -1:
        """Empties the record of a failure or a cancellation, and clears the bodies that failed."""
        for frame in self.frames.values():
            frame.forget_failure()
        take_exception(&self.data.failure)
        atomic_write(&self.data.stop.is_set, False)
        return 0

    cdef int clear(self) except -1:
        """Releases all that a run left behind, so that the next can start."""
        cdef Py_ssize_t i
        self.forget_failure()
        for i in reversed(range(self.chain_count)):
            release_value(&self.chains[i])
        return 0


cdef inline bint same_size(cnp.ndarray a, cnp.ndarray b) noexcept:
    return cnp.PyArray_NBYTES(a) == cnp.PyArray_NBYTES(b)


cdef inline void release_value(Chain* chain) noexcept:
    if chain.deleter != NULL:
        set_chain(chain, NULL, NULL)


cdef int take_outputs(Chain* chains, dict positions, tuple dtypes, tuple outputs) except -1:
    cdef Py_ssize_t position, chain
    for position, chain in positions.items():
        if chains[chain].data != NULL:
            if (<cnp.dtype>dtypes[position]).type_num == cnp.NPY_OBJECT:
                output = <object>chains[chain].data
            else:
                output = copy_to_array(unboxed(<Box*>chains[chain].data))
            put_item(outputs, position, output)
    for chain in positions.values():
        release_value(&chains[chain])
    return 0


cdef int notify(void* observer, node_id node, bint finished) noexcept nogil:
    cdef PyObject* result
    with gil:
        result = PyObject_CallMethod(observer, "task_event", "ii", node, finished)
        Py_XDECREF(result)
    return GE_FAILED if result == NULL else GE_OK


cdef inline int64_t* words_of(bytes buffer) noexcept nogil:
    return <int64_t*>PyBytes_AS_STRING(<PyObject*>buffer)


cdef bytes copy_of_bytes(bytes buffer):
    return PyBytes_FromStringAndSize(buffer, len(buffer))


@cython.final
cdef class Plan:
    """A shape of None stands for an object, or for a tensor of run-time shape. Each Size in the
    output types, in the tables and in the report's `work` must have a register."""

    def __init__(
        self, Blueprint blueprint not None, input_shapes, output_types, bint starts_with_gil,
        bint can_fail, Polling polling, size_t bytes_per_run, int threads, report, Program program,
        Heat heat,
    ):
        tables = blueprint.tables
        self.blueprint, self.report, self.program = blueprint, report, program
        self.bytes_per_run, self.heat = bytes_per_run, heat
        self.starts_with_gil = starts_with_gil
        self.can_fail = can_fail
        self.polling, self.may_wait = polling, polling != NEVER or threads > 1
        self.input_count, self.output_count = len(input_shapes), len(output_types)
        self.output_dtypes, output_shapes = zip(*output_types) if output_types else ((), ())
        self.owned_outputs = tables.owned_outputs
        self.threads = threads
        self.stage_starts = <int32_t*>cnp.PyArray_DATA(tables.stage_starts)
        self.ring_count = len(tables.rings)
        ranks, numbers, open_numbers = [], [tables.arena_bytes, report.work], []
        for shape in input_shapes:
            ranks.append(OBJECT if shape is None else len(shape))
        for shape in output_shapes:
            numbers += (OBJECT,) if shape is None else (len(shape), *shape)
        for ring in tables.rings:
            numbers += ring
        for position, number in enumerate(numbers):
            if type(number) is not int:
                numbers[position] = number.example
                open_numbers += position, number.register
        self.input_ranks = np.array(ranks, np.int8).tobytes()
        self.open_numbers = np.array([*open_numbers, -1], np.int64).tobytes()
        self.read_numbers(np.array(numbers, np.int64).tobytes())

    cdef void read_numbers(self, bytes numbers) noexcept:
        self.numbers, self.arena_bytes = numbers, words_of(numbers)[ARENA_BYTES]
        self.number_count = len(numbers) // sizeof(int64_t)
        self.output_extents = <npy_intp*>words_of(numbers) + OUTPUT_EXTENTS
        self.rings = <Ring*>(<char*>numbers + len(numbers)) - self.ring_count

    cdef Plan copy(self):
        """With no runs."""
        cdef Plan other = Plan.__new__(Plan)
        other.blueprint, other.report, other.program = self.blueprint, self.report, self.program
        other.bytes_per_run, other.starts_with_gil = self.bytes_per_run, self.starts_with_gil
        other.can_fail, other.polling, other.may_wait = self.can_fail, self.polling, self.may_wait
        other.input_count, other.output_count = self.input_count, self.output_count
        other.input_ranks, other.output_dtypes = self.input_ranks, self.output_dtypes
        other.owned_outputs, other.threads = self.owned_outputs, self.threads
        other.stage_starts, other.ring_count = self.stage_starts, self.ring_count
        other.scalar_types = self.scalar_types
        other.open_numbers, other.trace, other.heat = self.open_numbers, self.trace, self.heat
        other.read_numbers(self.numbers)
        return other

    cdef Plan twin(self):
        cdef Plan other = self.copy()
        # Warm calls count references to these.
        other.input_ranks = copy_of_bytes(self.input_ranks)
        other.open_numbers = copy_of_bytes(self.open_numbers)
        other.read_numbers(copy_of_bytes(self.numbers))
        other.output_dtypes = tuple(list(self.output_dtypes))
        other.scalar_types = self.scalar_types and tuple(list(self.scalar_types))
        other.owned_outputs = self.owned_outputs.copy()
        return other

    cdef Plan at(self, const int64_t* sizes, Plan spare=None):
        cdef bytes registers = PyBytes_FromStringAndSize(NULL, 8 * self.program.register_count)
        if not self.program.run(sizes, words_of(registers)):
            return None
        cdef bytes numbers = PyBytes_FromStringAndSize(NULL, len(self.numbers))
        self.fill_numbers(words_of(registers), words_of(numbers))
        cdef Plan sized = self.copy() if spare is None else spare
        sized.open_plan, sized.registers = self, registers
        sized.read_numbers(numbers)
        sized.starts_with_gil = self.keeps_gil(words_of(numbers)[WORK])
        sized.polling = self.polling_for(words_of(numbers)[WORK])
        sized.may_wait = self.may_wait or sized.polling != NEVER
        return sized

    cdef void fill_numbers(self, const int64_t* registers, int64_t* numbers) noexcept nogil:
        cdef const int64_t* pair = words_of(self.open_numbers)
        memcpy(numbers, words_of(self.numbers), self.number_count * sizeof(int64_t))
        while pair[0] >= 0:
            numbers[pair[0]] = registers[pair[1]]
            pair += 2

    cdef bint keeps_gil(self, int64_t work) noexcept nogil:
        return self.starts_with_gil and work <= KEEP_GIL_NS

    cdef Polling polling_for(self, int64_t work) noexcept nogil:
        return UNTIL_QUICK if self.polling == NEVER and work > MAY_NEED_POLL_NS else self.polling

    cdef void size_run(self, Run run, const int64_t* registers, int64_t work) noexcept nogil:
        run.resize(registers)
        if work > MAY_NEED_POLL_NS:  # however quick the run has been with other sizes
            run.data.quick_nodes = 0
        run.set_loop(self.polling_for(work))

    cdef bint is_at(self, const int64_t* sizes) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.program.size_count):
            if words_of(self.registers)[i] != sizes[i]:
                return False
        return True

    @property
    def tables(self):
        return self.blueprint.tables

    @property
    def home(self):
        return home_of(self)

    @property
    def sizes(self):
        """Those of the call, if this is one size of an open plan."""
        if self.registers is None:
            return ()
        return tuple(np.frombuffer(self.registers, np.int64, self.program.size_count).tolist())

    @property
    def output_types(self):
        cdef const npy_intp* extents = self.output_extents
        types = []
        for dtype in self.output_dtypes:
            shape = []
            for axis in range(extents[0]):
                shape.append(extents[1 + axis])
            types.append((dtype, None if extents[0] == OBJECT else tuple(shape)))
            extents = next_extents(extents)
        return tuple(types)

    def with_own_runs(self, prepare_run):
        """The same plan, but it shares no Run with this one, and prepares each that it makes."""
        cdef Plan other = self.copy()
        other.prepare_run = prepare_run
        return other

    def sized_like(self, Plan other not None):
        """`other` is this plan, or comes from one with the same program."""
        return self if other.registers is None else self.at(words_of(other.registers))

    cdef bint accepts(self, tuple out) noexcept:
        """Whether `out` is plainly right: exact, writable arrays of the outputs' types."""
        cdef const npy_intp* extents = self.output_extents
        cdef Py_ssize_t i
        if len(out) != self.output_count or self.owned_outputs:
            return False
        for i in range(self.output_count):
            if not (
                cnp.PyArray_CheckExact(out[i])
                and cnp.PyArray_ISWRITEABLE(array_at(out, i))
                and <void*>cnp.PyArray_DESCR(array_at(out, i)) == <void*>self.output_dtypes[i]
                and has_extents(array_at(out, i), extents)
            ):
                return False
            extents = next_extents(extents)
        return True

    cdef tuple snapshot(self, tuple inputs):
        """With copies of the tensors."""
        copies = []
        for rank, value in zip(self.input_ranks, inputs):
            is_array = rank != OBJECT & 0xFF and cnp.PyArray_CheckExact(value)
            copies.append(copy_alike(value) if is_array else value)
        return tuple(copies)

    cdef Run borrow(self):
        cdef Plan home = home_of(self)
        cdef Run run
        with cython.critical_section(home):
            run = home.idle
            if run is not None:
                home.idle = run.next_idle
                if run.next_idle is not None:
                    run.next_idle = None
        # The collector closes runs, and another finalizer may still call their Executor.
        if run is None or run.closed:
            run = Run(home)
        if run.registers is not self.registers:
            home.size_run(run, words_of(self.registers), words_of(self.numbers)[WORK])
            run.registers, run.staging = self.registers, None
        return run

    cdef bint give_back(self, Run run) noexcept:
        cdef Plan home = home_of(self)
        cdef size_t nbytes = self.bytes_per_run
        cdef Py_ssize_t i
        for i in range(0 if run.staging is None else self.output_count):
            if cnp.PyArray_CheckExact(run.staging[i]):
                nbytes += cnp.PyArray_NBYTES(array_at(run.staging, i))
        cdef size_t growth = nbytes - run.nbytes
        with cython.critical_section(home):
            home.run_bytes += growth
            run.nbytes = nbytes
            if home.idle is not None:
                run.next_idle = home.idle
            home.idle = run
        return growth != 0

    cdef bint drop_staging(self) except -1:
        """Frees the staging arrays of the idle runs. Whether there were any."""
        cdef Run run
        cdef size_t before
        dropped = []  # freed outside the section
        with cython.critical_section(self):
            run, before = self.idle, self.run_bytes
            while run is not None:
                dropped.append(run.staging)
                self.run_bytes -= run.nbytes - self.bytes_per_run
                run.staging, run.nbytes = None, self.bytes_per_run
                run = run.next_idle
            return self.run_bytes != before

    cdef tuple new_outputs(self):
        cdef tuple outputs = spare_or_new(None, self.output_count)
        self.fill_outputs(outputs, False, None)
        return outputs

    cdef int fill_outputs(self, tuple outputs, bint as_scalars, list spares) except -1:
        cdef const npy_intp* extents = self.output_extents
        cdef PyObject* dtype
        cdef Py_ssize_t i
        as_scalars &= self.scalar_types is not None
        for i in range(self.output_count):
            dtype = PyTuple_GET_ITEM(self.output_dtypes, i)
            if extents[0] == OBJECT:
                pass
            elif as_scalars and PyTuple_GET_ITEM(self.scalar_types, i) != <PyObject*>None:
                put_item(outputs, i, new_scalar(PyTuple_GET_ITEM(self.scalar_types, i)))
            elif spares is None or not take_spare_array(spares, dtype, extents, outputs, i):
                Py_INCREF(<object>dtype)
                put_item(outputs, i, PyArray_NewFromDescr(
                    &PyArray_Type, <void*>dtype, extents[0], extents + 1, NULL, NULL, 0, NULL
                ))
            extents = next_extents(extents)
        return 0

    cdef void point(self, Run run, char* arena, tuple inputs, tuple outputs) noexcept:
        point_at_inputs(run.data.externals, inputs, <char*>self.input_ranks)
        point_at_outputs(run.data.externals + self.input_count, outputs, self.output_extents)
        bind(run.data, arena)
        run.data.run.next_poll = 0

    cdef void point_rings(self, Run run, char* arena, int64_t item) noexcept:
        """Before `point`. The blocks of an item are the externals after its outputs."""
        cdef char** blocks = run.data.externals + self.input_count + self.output_count
        cdef const Ring* ring
        cdef Py_ssize_t i
        for i in range(self.ring_count):
            ring = &self.rings[i]
            blocks[i] = arena + ring.offset + item % ring.buf_num * ring.block_bytes

    cdef int execute(self, Run run, char* arena, tuple inputs, tuple outputs, observer) except -1:
        """Fills `outputs`, which must come from new_outputs if a chain owns any of them."""
        run.check_idle()
        self.point(run, arena, inputs, outputs)
        run.running = True
        try:
            return self.fire(run, outputs, observer)
        finally:
            run.running = False

    cdef int fire(self, Run run, tuple outputs, observer) except -1:
        cdef ExecutionData* data = run.data
        if self.threads > 1:
            provide(self.threads)
        # The schedule's own loop never asks what is watched, but bodies may.
        if data.run_graph != data.run_whole or (self.may_wait and run.frames):
            data.run.watched = inherited_cancellation()
        if observer is not None:
            observer.run_started()
        if not self.starts_with_gil:
            release_gil(&data.run)
        cdef int status = self.run_nodes(data, <void*>observer)
        hold_gil(&data.run)
        if status == GE_OK and observer is None and not self.owned_outputs:
            return 0
        return self.conclude(run, status, outputs, observer)

    cdef int run_nodes(self, ExecutionData* data, void* observer) noexcept nogil:
        if observer == <void*>None:
            return data.run_graph(data)
        if data.threads:
            return run_parallel_observed(data, notify, observer)
        return run_between(data, 0, data.node_count, notify, observer)

    cdef int conclude(self, Run run, int status, tuple outputs, observer) except -1:
        """Raises the run's error, or else takes the outputs that its chains own."""
        if status != GE_OK:
            try:
                raise self.announce_failure(run, observer)
            finally:
                run.clear()
        if self.owned_outputs:
            take_outputs(run.data.chains, self.owned_outputs, self.output_dtypes, outputs)
        if observer is not None:
            observer.run_ended()
        return 0

    cdef object failure(self, Run run):
        """Turns the run's recorded failure into the user's exception, and empties the record."""
        task, status = run.data.failure.task, run.data.failure.status
        cause = take_exception(&run.data.failure)
        if task == NO_NODE:
            return Cancelled("the run was cancelled") if cause is None else cause
        if task in run.frames:
            cause = run.frames[task].failure(cause)
        return self.report.failure(task, status, cause)

    cdef object announce_failure(self, Run run, observer):
        """The exception to raise, after any subscribers have been told of it."""
        task = run.data.failure.task
        error = self.failure(run)
        return error if observer is None else observer.run_failed(task, error)

    cdef bint can_write_directly(self, tuple inputs, tuple out) noexcept:
        cdef Py_ssize_t i
        for i in range(self.output_count):
            if not cnp.PyArray_ISCARRAY(array_at(out, i)):
                return False
        if self.output_count * (self.input_count + self.output_count // 2) <= MOST_OVERLAP_PAIRS:
            return not overlap_by_pairs(inputs, out)
        return not overlap_by_sorting(inputs, out)

    cdef int execute_into(self, Run run, char* arena, tuple inputs, tuple out, observer) except -1:
        """Acts as if `out` were written last: a failed run leaves it as it was."""
        cdef Py_ssize_t i
        cdef cnp.ndarray source, target
        if not self.can_fail and observer is None and self.can_write_directly(inputs, out):
            return self.execute(run, arena, inputs, out, None)
        if run.staging is None:
            run.staging = self.new_outputs()
        self.execute(run, arena, inputs, run.staging, observer)
        for i in range(self.output_count):
            source, target = array_at(run.staging, i), array_at(out, i)
            # A Python kernel may have changed the target since it was checked.
            if cnp.PyArray_ISCARRAY(target) and same_size(target, source):
                memcpy(
                    cnp.PyArray_DATA(target), cnp.PyArray_DATA(source), cnp.PyArray_NBYTES(source)
                )
            else:
                cnp.PyArray_CopyInto(target, source)
        return 0
