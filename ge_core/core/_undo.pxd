# What a run has overwritten in a caller's array, so that a failed call can put it back.
#
# - A task that saves comes before each task that writes there. Its user_data is the Entries.
# - Calls that write take turns, and one array's writers run one after another, so it has no lock.
# - Once the entries have cost as much as a copy, the whole array is saved, and nothing after that.

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t


cdef struct Entries:
    int64_t credit  # how many more bytes are worth saving one by one; 0 once all are saved
    char* start     # of the array
    int64_t nbytes
    char* buffer    # [capacity] owned. Each entry is the old bytes, and then a Piece.
    int64_t used, capacity


@cython.final
cdef class UndoLog:
    cdef Entries entries
    cdef readonly Py_ssize_t position  # of the array among the plan's inputs

    cdef void open(self, cnp.ndarray array) noexcept
    cdef void close(self, bint undoes) noexcept
