"""Looks at the layouts of arguments, and copies them."""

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


cdef bint is_plainly(value, dtype, tuple shape) except -1:
    cdef int axis
    if not cnp.PyArray_CheckExact(value) or <void*>cnp.PyArray_DESCR(value) != <void*>dtype:
        return False
    if shape is None or len(shape) != cnp.PyArray_NDIM(value):
        return shape is None
    for axis in range(len(shape)):
        size = shape[axis]
        if size is None or type(size) is str:
            continue
        if <Py_ssize_t>size != cnp.PyArray_DIM(value, axis):
            return False
    return True


cdef object contiguous_copy(cnp.ndarray array):
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
    copy = cnp.PyArray_SimpleNew(array.ndim, array.shape, cnp.PyArray_TYPE(array))
    memcpy(cnp.PyArray_DATA(copy), array.data, cnp.PyArray_NBYTES(array))  # quicker than NumPy's
    return copy
