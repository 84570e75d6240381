# A plan for one signature of inputs, and the runs that it lends out.
#
# - A Plan never changes once it is cached, except for its idle runs and their bytes.
# - Those change only inside its critical section, and a borrowed Run belongs to one call until it
#   is given back. So any thread may call, and so may a kernel of the same plan.
# - A plan with open sizes has a program, and never runs itself. `at` gives the plan for one call's
#   sizes, a small object that borrows the open plan's runs and resizes them.
# - A `twin` is the same plan with runs of its own, for the calls of another lane (see _lanes.pxd).
# - Tensor inputs are exact ndarrays: aligned, native-endian, of the plan's shapes and strides.
#   One of rank 0 may also be a NumPy scalar, a float or a complex.
# - Between calls, no chain owns an object or a Box.

cimport cython
from libc.stdint cimport int32_t, int64_t
from numpy cimport npy_intp

from ge_core._sched cimport Blueprint, ExecutionData, TopologicalResourceGuard, node_id
from ge_core.core._heat cimport Heat
from ge_core.core._parallel cimport GraphJob
from ge_core.core._polling cimport Polling
from ge_core.core._program cimport Program

# Positions among a plan's numbers.
cdef enum:
    ARENA_BYTES, WORK, OUTPUT_EXTENTS

# A queue between the stages of a pipeline: compiler.memory.Ring, field for field.
cdef struct Ring:
    int64_t offset, block_bytes, buf_num, depth, first_stage, last_stage

# An Observer whose state is a subscribers.Observer.
cdef int notify(void* observer, node_id node, bint finished) noexcept nogil


@cython.final
cdef class Run(TopologicalResourceGuard):
    cdef readonly dict frames  # task -> the state of its control kernel
    cdef tuple staging     # outputs to write into when the caller's `out` can't be used directly
    cdef object probe      # of a timed run: owns what its nodes and NodeInfos have become
    cdef Heat heat         # its plan's, which owns any machine code that it runs
    cdef GraphJob job      # of a parallel run
    cdef Run next_idle
    cdef size_t nbytes     # its share of the plan's run_bytes
    cdef bytes registers   # those that it was last resized for, or None

    cdef void set_loop(self, Polling polling) noexcept nogil
    cdef int forget_failure(self) except -1
    cdef int clear(self) except -1


@cython.final
cdef class Plan:
    cdef readonly Blueprint blueprint
    cdef readonly object report  # explains the plan, and turns a failure into an exception
    cdef readonly size_t bytes_per_run  # without staging arrays
    cdef size_t run_bytes        # of all its runs, as they were last given back
    cdef size_t counted_bytes    # what its cache last saw of those; guarded by the cache
    cdef int64_t calls           # atomic; under ge.jit, if its trace has captured anything
    cdef readonly Program program  # or None
    cdef readonly Heat heat      # None if it never gets machine code
    cdef Plan open_plan          # of which this is one size; or None
    cdef bytes registers         # then those of its program, which start with the call's sizes
    cdef readonly size_t arena_bytes
    cdef readonly bint starts_with_gil
    cdef readonly bint can_fail
    cdef readonly Polling polling
    cdef bint may_wait           # whether it, or a body in it, may poll or use workers
    cdef Py_ssize_t input_count, output_count
    cdef tuple output_dtypes
    # For each output, None, or the type of a scalar that `fill_outputs` may make in its place.
    cdef tuple scalar_types
    cdef bytes input_ranks       # OBJECT for one
    # The arena's bytes, the estimated nanoseconds, the output extents and the rings, as int64.
    cdef bytes numbers
    cdef Py_ssize_t number_count
    cdef bytes open_numbers      # pairs of a position in `numbers` and its register; then -1
    cdef const npy_intp* output_extents  # rank, then sizes, for each output; OBJECT alone for one
    cdef readonly dict owned_outputs  # position -> chain, of objects and of Boxes
    cdef readonly int threads    # the most that it, or a body in it, may use
    cdef const int32_t* stage_starts  # [stages + 1] of a pipeline's plan; the tables' own
    cdef const Ring* rings       # [ring_count] the last of the numbers
    cdef Py_ssize_t ring_count
    cdef Run idle
    cdef object prepare_run      # None, or called with each new Run
    cdef readonly object trace   # under ge.jit: its inputs, and how its results are nested

    cdef Plan copy(self)
    cdef Plan twin(self)
    cdef void read_numbers(self, bytes numbers) noexcept
    # Of an open plan, for the registers that its program has filled.
    cdef void fill_numbers(self, const int64_t* registers, int64_t* numbers) noexcept nogil
    cdef bint keeps_gil(self, int64_t work) noexcept nogil
    cdef Polling polling_for(self, int64_t work) noexcept nogil
    cdef void size_run(self, Run run, const int64_t* registers, int64_t work) noexcept nogil
    # None unless the guards hold for these sizes. `spare` is None, or an earlier result that
    # nothing else refers to, which is used again.
    cdef Plan at(self, const int64_t* sizes, Plan spare=*)
    cdef bint is_at(self, const int64_t* sizes) noexcept nogil
    cdef bint accepts(self, tuple out) noexcept
    cdef tuple snapshot(self, tuple inputs)
    cdef Run borrow(self)
    cdef bint give_back(self, Run run) noexcept  # whether that has changed `run_bytes`
    cdef bint drop_staging(self) except -1
    cdef tuple new_outputs(self)
    # `spares` is None, or has arrays that it may use again if nothing else refers to them.
    cdef int fill_outputs(self, tuple outputs, bint as_scalars, list spares) except -1
    cdef void point(self, Run run, char* arena, tuple inputs, tuple outputs) noexcept
    cdef int execute(self, Run run, char* arena, tuple inputs, tuple outputs, observer) except -1
    cdef void point_rings(self, Run run, char* arena, int64_t item) noexcept
    cdef int fire(self, Run run, tuple outputs, observer) except -1
    cdef int run_nodes(self, ExecutionData* data, void* observer) noexcept nogil
    cdef int conclude(self, Run run, int status, tuple outputs, observer) except -1
    cdef int execute_into(self, Run run, char* arena, tuple inputs, tuple out, observer) except -1
    cdef object failure(self, Run run)
    cdef object announce_failure(self, Run run, observer)
    cdef bint can_write_directly(self, tuple inputs, tuple out) noexcept


cdef inline Plan home_of(Plan plan):
    """The plan that owns its runs, and that the cache counts."""
    return plan if plan.open_plan is None else plan.open_plan
