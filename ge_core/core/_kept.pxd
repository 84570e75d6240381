# The values that a staged run keeps readable, and the memory that holds them.
#
# - A Layout never changes, and is shared by all the contexts that use its plan.
# - A KeptRun has its Run to itself until give_back. Its StagedRun's critical section guards it.
# - `read` never lets go of the GIL or runs Python code while it counts as a latch's reader.

cimport cython
from libc.stdint cimport int32_t

from ge_core._sched cimport FrameCounts
from ge_core.core._arena cimport Arena
from ge_core.core._plan cimport Plan, Run


@cython.final
cdef class Place:
    cdef Py_ssize_t latch     # of the node that makes the value; -1 for an input or a constant
    cdef Py_ssize_t chain     # that owns it, or -1 for a tensor of fixed shape
    cdef object dtype, view
    # Of such a tensor's storage, which is a constant, an input, or else in the arena.
    cdef object constant
    cdef Py_ssize_t input, offset, nbytes
    cdef object shape         # as an array, if the tensor fills its storage in C order; or None


@cython.final
cdef class Layout:
    cdef dict places          # by the user's edge
    cdef dict loops           # latch -> the task of its loop
    cdef object arrays        # owns the two below
    cdef const int32_t* task_latches  # [tasks]
    cdef const int32_t* task_counts   # [latches]


@cython.final
cdef class KeptRun:
    cdef readonly Plan plan
    cdef tuple inputs         # C-contiguous arrays, and objects
    cdef Layout layout
    cdef Run run
    cdef Arena arena
    cdef Py_ssize_t small_borrows  # in a row, for which the arena was outsized

    # The loops' counts go on from those of `old`, unless that is None.
    cdef int borrow(self, Plan plan, Layout layout, KeptRun old) except -1
    cdef void point(self, tuple inputs) noexcept
    cdef int give_back(self) except -1
    cdef FrameCounts* frame_counts(self, latch) except? NULL
    # A copy, or `absent` unless the latch says that it is there. `is_supplied` says so too.
    cdef object read(self, edge, bint is_supplied, absent)
    cdef object copy_of(self, Place place)
