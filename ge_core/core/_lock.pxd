# The lock by which calls that change state take turns. It waits without the GIL.

cimport cython


@cython.final
cdef class TurnLock:
    cdef void* lock            # owned
    cdef unsigned long holder  # atomic; the thread that has it, or 0
    cdef void* greenlet        # that thread's, which only that thread reads
    cdef unsigned long forks_seen  # atomic; when it was last taken

    # `reentry` is the error's text, for a caller that already has it.
    cdef int take(self, str reentry) except -1
    cdef void release(self) noexcept
    cdef void free_after_fork(self) noexcept
