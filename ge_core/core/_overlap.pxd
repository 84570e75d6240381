# Whether a call's `out=` arrays share bytes with one another or with its inputs.

cimport numpy as cnp
from libc.stdlib cimport free, malloc, qsort

from ge_core.core._layout cimport Span, span_of


cdef struct Use:
    Span span
    bint is_written

ctypedef int (*UseOrder)(const void* a, const void* b) noexcept nogil


cdef inline bint overlaps_array(Span a, array) noexcept:
    cdef Span b = span_of(<cnp.ndarray>array)
    return b.start < a.end and a.start < b.end


cdef inline bint overlap_by_pairs(tuple inputs, tuple out) noexcept:
    cdef Py_ssize_t i, j
    cdef Span written
    for i in range(len(out)):
        written = span_of(<cnp.ndarray>out[i])
        for j in range(i):
            if overlaps_array(written, out[j]):
                return True
        for j in range(len(inputs)):
            if cnp.PyArray_Check(inputs[j]) and overlaps_array(written, inputs[j]):
                return True
    return False


cdef inline bint overlap_by_sorting(tuple inputs, tuple out, UseOrder by_start) noexcept:
    """Also true if there is no memory to find out."""
    cdef Use* uses = <Use*>malloc((len(inputs) + len(out)) * sizeof(Use))
    cdef Py_ssize_t i, count = 0
    cdef char* used_end = NULL
    cdef char* written_end = NULL
    cdef bint found = False
    if uses == NULL:
        return True
    for i in range(len(out) + len(inputs)):
        array = out[i] if i < len(out) else inputs[i - len(out)]
        if cnp.PyArray_Check(array) and cnp.PyArray_SIZE(<cnp.ndarray>array):
            uses[count].span, uses[count].is_written = span_of(<cnp.ndarray>array), i < len(out)
            count += 1
    qsort(uses, count, sizeof(Use), by_start)
    for i in range(count):
        found |= uses[i].span.start < (used_end if uses[i].is_written else written_end)
        used_end = max(used_end, uses[i].span.end)
        if uses[i].is_written:
            written_end = max(written_end, uses[i].span.end)
    free(uses)
    return found
