# Whether a call's `out=` arrays share bytes with one another or with its inputs.

cimport numpy as cnp

from ge_core.core._layout cimport Span, span_of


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


cdef bint overlap_by_sorting(tuple inputs, tuple out) noexcept
