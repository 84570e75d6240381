"""Arguments whose layout isn't C order."""

from libc.string cimport memcpy

import numpy as np

from ge_core import tuning

cnp.import_array()

cdef Py_ssize_t STRIDED_BYTES = tuning.STRIDED_BYTES
cdef Py_ssize_t GAPPED_BYTES = tuning.GAPPED_BYTES
cdef Py_ssize_t MOST_SPREAD = tuning.MOST_SPREAD


cdef bint is_read_in_place(cnp.ndarray array) noexcept:
    cdef Py_ssize_t nbytes = cnp.PyArray_NBYTES(array)
    cdef int axis
    if nbytes < STRIDED_BYTES or not cnp.PyArray_ISBEHAVED_RO(array):
        return False
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_STRIDE(array, axis) % cnp.PyArray_ITEMSIZE(array):
            return False
    cdef Span span = span_of(array)
    if nbytes < GAPPED_BYTES:
        return span.end - span.start <= nbytes
    return (span.end - span.start) // MOST_SPREAD <= nbytes


cdef tuple strides_of(array):
    if cnp.PyArray_Check(array) and not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return array.strides
    return None


cdef object copy_alike(cnp.ndarray array):
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        return cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
    cdef Span span = span_of(array)
    cdef cnp.ndarray memory = np.empty(span.end - span.start, np.uint8)
    memcpy(cnp.PyArray_BYTES(memory), span.start, span.end - span.start)
    offset, source = cnp.PyArray_BYTES(array) - span.start, <object>array
    return np.ndarray(source.shape, source.dtype, memory, offset, source.strides)
