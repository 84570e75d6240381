# Whether a call's `out=` arrays share bytes with one another or with its inputs.

cimport numpy as cnp
from libc.stdlib cimport free, malloc, qsort


cdef struct Span:
    const char* start
    const char* end
    bint is_written

ctypedef int (*SpanOrder)(const void* a, const void* b) noexcept nogil


cdef inline Span span_of(array, bint is_written) noexcept:
    """Of a contiguous array."""
    cdef const char* start = cnp.PyArray_BYTES(<cnp.ndarray>array)
    return Span(start, start + cnp.PyArray_NBYTES(<cnp.ndarray>array), is_written)


cdef inline bint overlaps_array(Span a, array) noexcept:
    cdef const char* start = cnp.PyArray_BYTES(<cnp.ndarray>array)
    return start < a.end and a.start < start + cnp.PyArray_NBYTES(<cnp.ndarray>array)


cdef inline bint overlap_by_pairs(tuple inputs, tuple out) noexcept:
    cdef Py_ssize_t i, j
    cdef Span written
    for i in range(len(out)):
        written = span_of(out[i], True)
        for j in range(i):
            if overlaps_array(written, out[j]):
                return True
        for j in range(len(inputs)):
            if cnp.PyArray_Check(inputs[j]) and overlaps_array(written, inputs[j]):
                return True
    return False


cdef inline bint overlap_by_sorting(tuple inputs, tuple out, SpanOrder by_start) noexcept:
    """Also true if there is no memory to find out."""
    cdef Span* spans = <Span*>malloc((len(inputs) + len(out)) * sizeof(Span))
    cdef Py_ssize_t i, count = 0
    cdef const char* used_end = NULL
    cdef const char* written_end = NULL
    cdef bint found = False
    if spans == NULL:
        return True
    for i in range(len(out) + len(inputs)):
        array = out[i] if i < len(out) else inputs[i - len(out)]
        if cnp.PyArray_Check(array) and cnp.PyArray_SIZE(<cnp.ndarray>array):
            spans[count] = span_of(array, i < len(out))
            count += 1
    qsort(spans, count, sizeof(Span), by_start)
    for i in range(count):
        found |= spans[i].start < (used_end if spans[i].is_written else written_end)
        used_end = max(used_end, spans[i].end)
        if spans[i].is_written:
            written_end = max(written_end, spans[i].end)
    free(spans)
    return found
