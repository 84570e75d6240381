# A plan for one signature of inputs, and the runs that it lends out.
#
# - A Plan never changes once it is cached, except for its idle runs and their bytes.
# - Those change only inside its critical section, and a borrowed Run belongs to one call until it
#   is given back. So any thread may call, and so may a kernel of the same plan.
# - Tensor inputs are exact ndarrays: aligned, native-endian, of the plan's shapes and strides.
#   One of rank 0 may also be a NumPy scalar, a float or a complex.
# - Between calls, no chain owns an object or a Box.

cimport cython
from libc.stdint cimport int32_t, int64_t
from numpy cimport npy_intp

from ge_core._sched cimport Blueprint, ExecutionData, TopologicalResourceGuard, node_id
from ge_core.core._parallel cimport GraphJob
from ge_core.core._polling cimport Polling

cdef enum:
    OBJECT = -1  # or a tensor of run-time shape

# A queue between the stages of a pipeline: compiler.memory.Ring, field for field.
cdef struct Ring:
    int64_t offset, block_bytes, buf_num, depth, first_stage, last_stage

# An Observer whose state is a subscribers.Observer.
cdef int notify(void* observer, node_id node, bint finished) noexcept nogil


@cython.final
cdef class Arena:
    """Scratch memory for one call at a time, of any plan."""
    cdef void* memory  # owned
    cdef char* start   # aligned
    cdef size_t size
    cdef Arena next_idle
    cdef int64_t last_needed  # when a call last used a good part of it, by its cache's clock

    cdef char* reserve(self, size_t size) except NULL


@cython.final
cdef class Run(TopologicalResourceGuard):
    cdef readonly dict frames  # task -> the state of its control kernel
    cdef tuple staging     # outputs to write into when the caller's `out` can't be used directly
    cdef object probe      # of a timed run: owns what its nodes and NodeInfos have become
    cdef GraphJob job      # of a parallel run
    cdef Run next_idle
    cdef size_t nbytes     # its share of the plan's run_bytes

    cdef int forget_failure(self) except -1
    cdef int clear(self) except -1


@cython.final
cdef class Plan:
    cdef readonly Blueprint blueprint
    cdef readonly object report  # explains the plan, and turns a failure into an exception
    cdef readonly size_t bytes_per_run  # without staging arrays
    cdef size_t run_bytes        # of all its runs, as they were last given back
    cdef readonly bint starts_with_gil
    cdef readonly bint can_fail
    cdef readonly Polling polling
    cdef bint may_wait           # whether it, or a body in it, may poll or use workers
    cdef Py_ssize_t input_count, output_count
    cdef tuple input_shapes
    cdef readonly tuple output_types
    cdef tuple output_dtypes
    cdef object extents          # owns the two arrays below
    cdef const npy_intp* input_extents   # rank, then sizes, for each input; OBJECT alone for one
    cdef const npy_intp* output_extents  # likewise
    cdef readonly dict owned_outputs  # position -> chain, of objects and of Boxes
    cdef readonly int threads    # the most that it, or a body in it, may use
    cdef const int32_t* stage_starts  # [stages + 1] of a pipeline's plan; the tables' own
    cdef const Ring* rings       # [ring_count] likewise
    cdef Py_ssize_t ring_count
    cdef Run idle
    cdef object prepare_run      # None, or called with each new Run
    cdef readonly object trace   # under ge.jit: its inputs, and how its results are nested

    cdef bint accepts(self, tuple out) noexcept
    cdef tuple snapshot(self, tuple inputs)
    cdef Run borrow(self)
    cdef void give_back(self, Run run) noexcept
    cdef bint drop_staging(self) noexcept
    cdef tuple new_outputs(self)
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
