"""What a traced function's call keeps beside its plan."""

cimport cython
cimport numpy as cnp

from ge_core.core._reads cimport overlap

cnp.import_array()


@cython.final
cdef class Trace:
    """What a call does around its plan. `results` is None for a flat tuple of arrays.

    Any open sizes of the inputs and outputs are those of `symbols`.
    """

    def __cinit__(self, Result results, tuple inputs not None, tuple outputs not None, symbols):
        self.results, self.inputs, self.outputs, self.symbols = results, inputs, outputs, symbols
        self.writes = self.logs = self.watched = ()

    cdef int make_writes(self, tuple outputs, tuple slots, dict kept, bint is_out) except -1:
        cdef tuple covered = _covered(outputs, slots) if is_out else ()
        for write in self.writes:
            (<Result>write).write(outputs, slots, kept, self.spares)
        for target, copy in covered:  # out= acts as if written last
            target[...] = copy
        return 0


cdef tuple _covered(tuple outputs, tuple slots):
    """The outputs that lie in arrays which the guards have read, each with a copy."""
    found = ()
    for output in outputs:
        for item in slots if cnp.PyArray_Check(output) else ():
            if cnp.PyArray_Check(item) and overlap(item, output):
                found += ((output, output.copy()),)
                break
    return found
