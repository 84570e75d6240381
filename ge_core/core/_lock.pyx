"""A lock that signals interrupt, that greenlets share, and that a forked child finds free."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from ge_core.core._pool cimport current_greenlet

import os

from ge_core.core import greenlets
from ge_core.errors import StateError


cdef extern from "platform.h" nogil:
    enum:
        PY_LOCK_ACQUIRED
    void* PyThread_allocate_lock()
    void PyThread_free_lock(void* lock)
    void PyThread_release_lock(void* lock)
    int PyThread_acquire_lock_timed(void* lock, long long microseconds, int interrupt)
    unsigned long PyThread_get_thread_ident()
    unsigned long ge_atomic_read(const unsigned long* word)
    void ge_atomic_write(unsigned long* word, unsigned long value)


cdef unsigned long forks = 0


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)


@cython.final
cdef class TurnLock:
    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError()

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    cdef int take(self, str reentry) except -1:
        cdef unsigned long thread = PyThread_get_thread_ident()
        cdef void* greenlet = current_greenlet()
        if ge_atomic_read(&self.forks_seen) != forks:
            self.free_after_fork()
        while ge_atomic_read(&self.holder) == thread:
            # Waiting on the lock would stop the whole thread, and the holder with it.
            if self.greenlet == greenlet or not greenlets.let_others_run():
                raise StateError(reentry)
        cdef int outcome = PyThread_acquire_lock_timed(self.lock, 0, False)
        while outcome != PY_LOCK_ACQUIRED:
            PyErr_CheckSignals()
            with nogil:
                outcome = PyThread_acquire_lock_timed(self.lock, -1, True)
        ge_atomic_write(&self.holder, thread)
        self.greenlet = greenlet
        return 0

    cdef void release(self) noexcept:
        ge_atomic_write(&self.holder, 0)
        PyThread_release_lock(self.lock)

    cdef void free_after_fork(self) noexcept:
        """A thread of the parent may have it, and will never let go."""
        with cython.critical_section(self):
            if self.forks_seen != forks:
                PyThread_acquire_lock_timed(self.lock, 0, False)
                self.release()
                ge_atomic_write(&self.forks_seen, forks)
