cimport cython
from cpython.ref cimport PyObject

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

    cdef int make_writes(self, tuple outputs, tuple slots, dict kept, bint is_out) except -1


cdef inline bint only_reads(PyObject* trace) noexcept:
    """Whether its calls need no turn, journal, log or second try."""
    return not (
        (<Trace>trace).writes or (<Trace>trace).logs
        or (<Trace>trace).watched or (<Trace>trace).may_retry
    )


cdef inline object assembled(PyObject* trace, tuple outputs, bint as_given, tuple slots):
    if (<Trace>trace).results is None:
        return outputs
    kept = {} if (<Trace>trace).has_kept else None
    return (<Trace>trace).results.assemble(outputs, as_given, slots, kept)
