"""The native half of a Stream: its state, for which calls take turns."""

cimport numpy as cnp

from ge_core.core._call cimport Dispatcher
from ge_core.core._lock cimport TurnLock

from ge_core import tuning
from ge_core.errors import StateError

cnp.import_array()

cdef dict NO_KEYWORDS = {}
cdef Py_ssize_t REUSED_STATE_BYTES = tuning.REUSED_STATE_BYTES
cdef str REENTRY = "a Stream can't be called or set from inside its own step"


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

    cdef TurnLock lock
    cdef readonly object _state
    cdef list spares              # or None
    cdef public Dispatcher _step  # (state, x) -> (state, y)

    def __cinit__(self):
        self.lock = TurnLock()

    def __call__(self, x=None):
        return StateHolder._advance(self, self._step, (x,))

    cpdef object _advance(self, Dispatcher function, tuple args):
        if function is None:
            raise StateError("this Stream isn't initialised")
        self.lock.take(REENTRY)
        try:
            state, y = function.call((self._state,) + args, NO_KEYWORDS, None, self.spares)
            self._state, self.spares = state, large_arrays(self._state, None)
        finally:
            self.lock.release()
        return y

    def _replace(self, state):
        self.lock.take(REENTRY)
        self._state = state
        self.lock.release()
