"""Keeps the effects of a call's Python kernels from happening twice."""

cimport cython

from ge_core.core._reads cimport fetch_from

import numpy as np

from ge_core import contexts, tuning
from ge_core.errors import Refusal

cdef object JOURNAL = contexts.new_variable("journal")
cdef object NDARRAY = np.ndarray
cdef Py_ssize_t GUARDED_ARRAY_BYTES = tuning.GUARDED_ARRAY_BYTES


cdef Journal current_journal():
    return <Journal>JOURNAL.get()


cdef tuple state_of(entry, tuple slots):
    """What a reach.Watched now holds, and the bytes of that if it is a small array."""
    _, slot, fetch, key = entry
    item = fetch_from(slots[slot], fetch, key)
    is_copied = type(item) is NDARRAY and item.nbytes <= GUARDED_ARRAY_BYTES
    return item, item.tobytes() if is_copied else b""


@cython.final
cdef class Journal:
    def __cinit__(self):
        self.outcomes, self.replayed, self.undoing, self.lent = {}, {}, [], []
        self.watched = self.slots = ()
        self.token = JOURNAL.set(self)

    def watch(self, tuple watched not None, tuple slots):
        """Comes before each run."""
        self.watched, self.slots = watched, slots

    def rewind(self):
        """Comes after a run that will be tried again."""
        self.replayed.clear()
        self.undo()

    def close(self):
        JOURNAL.reset(self.token)
        self.undo()

    cdef int undo(self) except -1:
        while self.undoing:
            function, arguments = self.undoing.pop()
            function(*arguments)
        return 0

    cdef object checked(self, function, tuple args):
        cdef list before = [state_of(entry, self.slots) for entry in self.watched]
        cdef tuple old, new
        cdef Py_ssize_t i
        result = function(*args)
        for i in range(len(before)):
            old, new = before[i], state_of(self.watched[i], self.slots)
            if old[0] is not new[0] or old[1] != new[1]:
                self.watched[i].check(old, new)
        for array, contents in self.lent:
            if array.tobytes() != contents:
                raise Refusal(
                    "an array is written through an object that only Python kernels handle; "
                    "write to the array itself"
                )
        return result

    cdef object outcome(self, site, function, tuple args):
        cdef list outcomes = self.outcomes.setdefault(site, [])
        cdef Py_ssize_t position = self.replayed.get(site, 0)
        if position == len(outcomes):
            self.is_busy = True
            try:
                outcomes.append((self.checked(function, args), None))
            except Exception as raised:
                outcomes.append((None, raised))
            finally:
                self.is_busy = False
        self.replayed[site] = position + 1
        result, error = outcomes[position]
        if error is not None:
            raise error
        return result


def journalled(site, function, *args):
    """`function(*args)`, or what that gave in an earlier run of the same call."""
    cdef Journal journal = current_journal()
    if journal is None or journal.is_busy:
        return function(*args)
    return journal.outcome(site, function, args)


def undo_with(function, *arguments):
    """Has this called unless the call gets as far as `keep_changes`."""
    (<Journal?>current_journal()).undoing.append((function, arguments))


def keep_changes():
    (<Journal?>current_journal()).undoing.clear()
