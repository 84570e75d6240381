# What one call's Python kernels have done. A call is run again whenever it shows the need for
# another trace, so each effect must either be replayed from here, or be undone.
#
# Only the call that opened a journal uses it. While one of its kernels runs, the journal is busy,
# and any call that the kernel makes leaves it alone.

cimport cython


@cython.final
cdef class Journal:
    cdef dict outcomes  # by site: a list of (result, error)
    cdef dict replayed  # by site: how many of those this run has had
    cdef list undoing   # (function, arguments) that take back each change to a container
    cdef list lent      # copies of users' arrays that kernels' results hold, each with its bytes
    cdef tuple watched, slots
    cdef bint is_busy
    cdef object token

    cdef object outcome(self, site, function, tuple args)
    cdef object checked(self, function, tuple args)
    cdef int undo(self) except -1


cdef Journal current_journal()  # or None
