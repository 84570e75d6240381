# A plan for one signature of inputs, and the runs that it lends out.
#
# - A Plan never changes after it is made, except for its list of idle runs.
# - That list is touched only with the GIL, and a borrowed Run belongs to one call until it is
#   given back. So any thread may call, and so may a kernel of the same plan.
# - Tensor inputs are exact ndarrays: C-contiguous, aligned, native-endian, of the plan's signature.
#   One of rank 0 may also be a NumPy scalar, a float or a complex.
# - Between calls, no chain owns an object or a Box.

cimport cython
from libc.stdint cimport int64_t, uint64_t
from numpy cimport npy_intp

from ge_core._sched cimport Blueprint, TopologicalResourceGuard

cdef enum:
    OBJECT = -1  # or a tensor of run-time shape


@cython.final
cdef class Arena:
    """Scratch memory for one call at a time, of any plan."""
    cdef void* memory  # owned
    cdef char* start   # aligned
    cdef size_t size
    cdef Arena next_idle

    cdef char* reserve(self, size_t size) except NULL


@cython.final
cdef class Run(TopologicalResourceGuard):
    cdef dict frames       # task -> the state of its control kernel
    cdef tuple staging     # outputs to write into when the caller's `out` can't be used directly
    cdef Run next_idle

    cdef void release_values(self) noexcept


@cython.final
cdef class Plan:
    cdef readonly Blueprint blueprint
    cdef readonly object report  # explains the plan, and turns a failure into an exception
    cdef readonly size_t nbytes
    cdef readonly bint starts_with_gil
    cdef bint can_fail
    cdef Py_ssize_t input_count, output_count
    cdef readonly tuple output_types
    cdef tuple output_dtypes
    cdef object extents          # owns the two arrays below
    cdef const npy_intp* input_extents   # rank, then sizes, for each input; OBJECT alone for one
    cdef const npy_intp* output_extents  # likewise
    cdef readonly dict owned_outputs  # position -> chain, of objects and of Boxes
    cdef Run idle
    # For the cache that holds this plan.
    cdef uint64_t key
    cdef int64_t last_use
    cdef Plan next_in_bucket
    cdef readonly object trace  # under ge.jit, the arguments that it is for

    cdef bint fits(self, tuple inputs) noexcept
    cdef bint accepts(self, tuple out) noexcept
    cdef Run borrow(self)
    cdef void give_back(self, Run run) noexcept
    cdef tuple new_outputs(self)
    cdef void point(self, Run run, char* arena, tuple inputs, tuple outputs) noexcept
    cdef int execute(self, Run run, char* arena, tuple inputs, tuple outputs, observer) except -1
    cdef int fire(self, Run run, tuple outputs, observer) except -1
    cdef int execute_into(self, Run run, char* arena, tuple inputs, tuple out, observer) except -1
    cdef object failure(self, Run run, int status, cause)
    cdef bint can_write_directly(self, tuple inputs, tuple out) noexcept
