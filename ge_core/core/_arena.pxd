cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Arena:
    """Scratch memory for one call at a time, of any plan."""
    cdef void* memory  # owned
    cdef char* start   # aligned
    cdef size_t size
    cdef Arena next_idle
    cdef int64_t last_needed  # when a call last used a good part of it, by its cache's clock

    cdef char* reserve(self, size_t size) except NULL
    cdef void release(self) noexcept
