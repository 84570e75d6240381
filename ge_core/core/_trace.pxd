cimport cython

from ge_core.core._parts cimport Result
from ge_core.core._reads cimport Reads


@cython.final
cdef class Trace:
    cdef Result results
    cdef public tuple writes  # of Results
    cdef public tuple logs    # an UndoLog for each input that the plan may write
    cdef public tuple watched  # what the call reads, and its Python kernels could change
    cdef list spares  # for each output, an array that it has replaced or None; None with no writes
    cdef readonly tuple inputs, outputs
    cdef readonly object symbols
    cdef public Reads captured  # what ge.jit looks at now and then, or None
    cdef public bint has_hidden, has_kept, has_slots  # whether a result has such a part
    cdef public bint has_guards  # whether its signature goes on past the arguments
    cdef public bint has_effects, writes_arguments
    cdef public bint may_retry  # whether a failed run may lead to another trace
    cdef public bint is_unfinished  # whether every run ends by raising
    cdef object __weakref__
