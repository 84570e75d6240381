"""The native half of a Stream or a StreamBatch: its state, for which calls take turns."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from ge_core.core._call cimport Dispatcher
from ge_core.core._lock cimport TurnLock
from ge_core.core._parts cimport container_of

import reprlib
import sys
from numbers import Integral

import numpy as np

from ge_core import errors, tuning
from ge_core.errors import GraphError, InputError, StateError, add_note

cnp.import_array()

cdef Py_ssize_t REUSED_STATE_BYTES = tuning.REUSED_STATE_BYTES
# Interned, so that threads don't contend for its reference count.
cdef str REENTRY = sys.intern("a Stream can't be called or set from inside its own step")


cdef list arrays_in(state, list found, Py_ssize_t least_bytes=0):
    """Adds the state's arrays to `found`, which may be None until there is one."""
    if cnp.PyArray_CheckExact(state):
        if cnp.PyArray_NBYTES(state) >= least_bytes:
            found = found or []
            found.append(state)
    elif isinstance(state, (tuple, list, dict)):
        for item in state.values() if isinstance(state, dict) else state:
            found = arrays_in(item, found, least_bytes)
    return found


cdef class StateHolder:
    """The state's arrays are never written, so copies share them and a failed step harms none. A
    step writes new ones, or the large ones of the state before, if no copy still has those."""

    cdef TurnLock lock
    cdef readonly object _state   # changed inside the critical section, since reading takes no turn
    cdef dict no_keywords
    cdef list spares              # or None
    cdef public Dispatcher _step  # (state, x) -> (state, y)

    def __cinit__(self):
        self.lock, self.no_keywords = TurnLock(), {}

    def __call__(self, x=None):
        return StateHolder._advance(self, self._step, (x,))

    cpdef object _advance(self, Dispatcher function, tuple args):
        if function is None:
            raise StateError("this Stream isn't initialised")
        self.lock.take(REENTRY)
        try:
            state, y = function.call((self._state,) + args, self.no_keywords, None, self.spares)
            self.spares = arrays_in(self.swap_state(state), None, REUSED_STATE_BYTES)
        finally:
            self.lock.release()
        return y

    def _replace(self, state):
        self.lock.take(REENTRY)
        _old = self.swap_state(state)
        self.lock.release()

    cdef object swap_state(self, state):
        with cython.critical_section(self):
            old, self._state = self._state, state
        return old


cdef object with_dtypes(state, model):
    """`state`, whose arrays are converted to the dtypes of those in `model`."""
    if cnp.PyArray_CheckExact(state):
        # As Python numbers, so that one which the dtype can't hold is an error.
        return state if state.dtype == model.dtype else np.array(state.tolist(), model.dtype)
    if not isinstance(state, (tuple, list, dict)):
        return model
    items = []
    for key in state if isinstance(state, dict) else range(len(state)):
        items.append(with_dtypes(state[key], model[key]))
    return container_of(type(state), state, items)


cdef class BatchHolder(StateHolder):
    """Each array of the state has a row for each slot. A step of some slots writes their rows in
    place, once it has succeeded. So nothing else may have those arrays, or read them out of turn.
    """

    cdef readonly Py_ssize_t size
    cdef object all_slots

    def _start(self, Dispatcher step not None, Py_ssize_t size, state):
        self._step, self.size, self._state = step, size, state
        self.all_slots = np.arange(size)

    def __call__(self, xs=None, slots=None):
        return BatchHolder._advance_slots(self, self._step, slots, (xs,))

    def __len__(self):
        return self.size

    cpdef object _advance_slots(self, Dispatcher function, slots, tuple args):
        """`function` takes the state, the slots, "all" or "some", and `args`. It gives the new
        rows and the ys."""
        if slots is None or function is None:
            return StateHolder._advance(self, function, (self.all_slots, "all") + args)
        slots = checked_slots(slots, self.size)
        self.lock.take(REENTRY)
        try:
            args = (self._state, slots, "some") + args
            rows, ys = function.call(args, self.no_keywords, None, None)
            if len(slots) == 0:
                return ys
            # The first step decides the dtypes of the Python numbers in the first state.
            state = with_dtypes(self._state, rows)
            put_rows(arrays_in(state, []), slots, arrays_in(rows, []))
            self.swap_state(state)
        except Exception as error:
            # A failure in work that all rows share may have a row of some other batch.
            row = vars(error).get(errors.FAILED_ROW, len(slots))
            if row < len(slots):
                add_note(error, f"that row is slot {slots[row]}")
            raise
        finally:
            self.lock.release()
        return ys

    def _fill(self, slots, list leaves not None):
        """Gives each of these slots the leaves."""
        slots = checked_slots([slots] if isinstance(slots, Integral) else slots, self.size)
        self.lock.take(REENTRY)
        try:
            arrays, rows = arrays_in(self._state, []), []
            for array, leaf in zip(arrays, leaves):
                rows.append(np.array([leaf], array.dtype))
            put_rows(arrays, slots, rows)
        finally:
            self.lock.release()

    def _read(self, reader):
        self.lock.take(REENTRY)
        try:
            return reader(self._state)
        finally:
            self.lock.release()


cdef int put_rows(list arrays, cnp.ndarray slots, list rows) except -1:
    """No array is written unless all fit."""
    for array, new in zip(arrays, rows):
        if array.shape[1:] != new.shape[1:]:
            raise GraphError("a StreamBatch's state must keep its shape")
    for array, new in zip(arrays, rows):
        array[slots] = new
    return 0


cdef cnp.ndarray checked_slots(given, Py_ssize_t size):
    """A private int64 vector of distinct slots."""
    try:
        found = np.asarray(given if hasattr(given, "__array__") else list(given))
    except (TypeError, ValueError):
        found = None
    if found is None or found.ndim != 1 or (found.size and found.dtype.kind not in "iu"):
        advice = "; for a mask, use np.flatnonzero" * (found is not None and found.dtype == bool)
        raise InputError(f"slots must be a sequence of integers, not {reprlib.repr(given)}{advice}")
    cdef cnp.ndarray slots = found.astype(np.int64, "C")
    cdef const int64_t* numbers = <int64_t*>cnp.PyArray_DATA(slots)
    cdef bytearray marks = bytearray(size // 8 + 1)
    cdef unsigned char* is_taken = marks
    cdef Py_ssize_t i
    for i in range(len(slots)):
        if not 0 <= numbers[i] < size:
            raise InputError(f"slot {found[i]} is out of range for a batch of {size}")
        if is_taken[numbers[i] >> 3] >> (numbers[i] & 7) & 1:
            raise InputError(f"slot {numbers[i]} is repeated")
        is_taken[numbers[i] >> 3] |= 1 << (numbers[i] & 7)
    return slots
