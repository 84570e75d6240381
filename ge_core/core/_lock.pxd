# The lock by which calls that change state take turns. It needs the GIL, and waits without it.

cimport cython


@cython.final
cdef class TurnLock:
    cdef void* lock            # owned
    cdef unsigned long holder  # the thread that has it, or 0
    cdef void* greenlet        # likewise, of that thread
    cdef long forks_seen       # when it was last taken

    # `reentry` is the error's text, for a caller that already has it.
    cdef int take(self, str reentry) except -1
    cdef void release(self) noexcept
