"""The native half of a Stream: its state, and the lock by which calls take turns."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from ge_core.core._call cimport Dispatcher
from ge_core.core._pool cimport current_greenlet

import os

from ge_core import tuning
from ge_core.core import greenlets
from ge_core.errors import StateError

cnp.import_array()


cdef extern from "Python.h" nogil:
    ctypedef void* PyThread_type_lock
    enum:
        PY_LOCK_ACQUIRED
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    void PyThread_release_lock(PyThread_type_lock lock)
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interrupt)
    unsigned long PyThread_get_thread_ident()


cdef dict NO_KEYWORDS = {}
cdef Py_ssize_t REUSED_STATE_BYTES = tuning.REUSED_STATE_BYTES
cdef long forks = 0


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)


cdef list large_arrays(state, list found):
    """`found` may be None until there is one."""
    if cnp.PyArray_CheckExact(state):
        if cnp.PyArray_NBYTES(state) >= REUSED_STATE_BYTES:
            found = found or []
            found.append(state)
    elif isinstance(state, (tuple, list, dict)):
        for item in state.values() if isinstance(state, dict) else state:
            found = large_arrays(item, found)
    return found


cdef class StateHolder:
    """The state's arrays are never written, so copies share them and a failed step harms none. A
    step writes new ones, or the large ones of the state before, if no copy still has those."""

    cdef PyThread_type_lock lock  # owned
    cdef unsigned long holder     # the thread that has it, or 0
    cdef void* greenlet           # likewise, of that thread
    cdef long forks_seen          # when it was last taken
    cdef readonly object _state
    cdef list spares              # or None
    cdef public Dispatcher _step  # (state, x) -> (state, y)

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError()

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    cdef int take_turn(self) except -1:
        cdef unsigned long thread = PyThread_get_thread_ident()
        cdef void* greenlet = current_greenlet()
        while self.holder == thread and self.forks_seen == forks:
            # Waiting on the lock would stop the whole thread, and the holder with it.
            if self.greenlet == greenlet or not greenlets.let_others_run():
                raise StateError("a Stream can't be called or set from inside its own step")
        if self.forks_seen != forks:
            # A thread of the parent may have it. The state only changes whole, so it is still good.
            self.forks_seen = forks
            PyThread_acquire_lock_timed(self.lock, 0, False)
            PyThread_release_lock(self.lock)
        cdef int outcome = PyThread_acquire_lock_timed(self.lock, 0, False)
        while outcome != PY_LOCK_ACQUIRED:
            PyErr_CheckSignals()
            with nogil:
                outcome = PyThread_acquire_lock_timed(self.lock, -1, True)
        self.holder, self.greenlet = thread, greenlet
        return 0

    cdef void end_turn(self) noexcept:
        self.holder = 0
        PyThread_release_lock(self.lock)

    def __call__(self, x=None):
        return StateHolder._advance(self, self._step, (x,))

    cpdef object _advance(self, Dispatcher function, tuple args):
        if function is None:
            raise StateError("this Stream isn't initialised")
        self.take_turn()
        try:
            state, y = function.call((self._state,) + args, NO_KEYWORDS, None, self.spares)
            self._state, self.spares = state, large_arrays(self._state, None)
        finally:
            self.end_turn()
        return y

    def _replace(self, state):
        self.take_turn()
        self._state = state
        self.end_turn()
