"""Finds overlaps among many arrays by sorting them, where comparing pairs would be too slow."""

cimport numpy as cnp
from libc.stdlib cimport free, malloc, qsort

from ge_core.core._layout cimport Span, span_of

cnp.import_array()


cdef extern from * nogil:
    "static __thread size_t ge_comparisons;"
    size_t comparisons "ge_comparisons"


cdef struct Use:
    Span span
    bint is_written


cdef int by_start(const void* a, const void* b) noexcept nogil:
    global comparisons
    comparisons += 1
    cdef const char* first = (<Use*>a).span.start
    cdef const char* second = (<Use*>b).span.start
    return (first > second) - (first < second)


def span_comparisons():
    """How many this thread's checks of `out=` have made in sorting. Tests count cost by it."""
    return comparisons


cdef bint overlap_by_sorting(tuple inputs, tuple out) noexcept:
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
