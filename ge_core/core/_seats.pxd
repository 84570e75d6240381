# What the calls of one lane (see _lanes.pxd) use of a plan cache.
#
# A Lane's critical section guards its fields, and those of its Seats that change.

cimport cython
from libc.stdint cimport int64_t

from ge_core.core._arena cimport Arena
from ge_core.core._plan cimport Plan
from ge_core.core._signature cimport Signature, have_equal_sizes


@cython.final
cdef class Seat:
    """A lane's own copy of a cached plan and its key, so that a warm call shares neither."""
    cdef Signature key     # equal to the entry's
    cdef list references   # likewise
    cdef Plan plan         # the entry's, or a twin of that
    cdef Plan latest       # `plan`, or if that is open, the plan for the sizes that it last served
    cdef Plan spare        # the one before that, or None
    cdef int64_t last_use  # atomic; by the cache's clock


@cython.final
cdef class Lane:
    cdef int number
    cdef Seat latest       # or None
    cdef Arena idle_arena  # the head of a list


cdef Seat new_seat(Signature key, list references, Plan plan)
# The seat's plan for these sizes, or None if its guards refuse them.
cdef Plan sized_plan(Lane lane, Seat seat, Signature signature)


cdef inline bint has_sizes(Seat seat, Plan latest, Signature signature) noexcept:
    """Whether the plan that the seat last gave is the one for a call of its kind."""
    if latest.registers is None:
        return latest.program is None and have_equal_sizes(seat.key, signature)
    return latest.is_at(signature.sizes)
