"""Describes arrays as views of the memory that they span, for guards to compute at each call."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF, PyTypeObject

from ge_core.core._layout cimport Span, span_of
from ge_core.core._parts cimport is_tensor_type

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # Steals a reference to `descr`.
    object PyArray_NewFromDescr(
        PyTypeObject* type, void* descr, int rank, const cnp.npy_intp* shape, void* strides,
        void* data, int flags, void* base,
    )


cdef bint are_arrays(tuple items) noexcept:
    for item in items:
        if not (cnp.PyArray_CheckExact(item) and is_tensor_type(cnp.PyArray_TYPE(item))):
            return False
    return len(items) > 0


cdef Span whole_span(tuple arrays) noexcept:
    cdef Span own, whole = span_of(<cnp.ndarray>arrays[0])
    for array in arrays:
        own = span_of(<cnp.ndarray>array)
        whole = Span(min(whole.start, own.start), max(whole.end, own.end))
    return whole


def arrangement(*arrays):
    """Equal for two sets of arrays that lie alike in their spans. None unless all are tensors."""
    if not are_arrays(arrays):
        return None
    cdef char* start = whole_span(arrays).start
    cdef cnp.ndarray array
    found = []
    for array in arrays:
        found += cnp.PyArray_BYTES(array) - start, (<object>array).shape, (<object>array).strides
        found += array.dtype, cnp.PyArray_ISWRITEABLE(array)
    return tuple(found)


def spanning(*arrays):
    """A vector over all the memory from the arrays' first element to their last, or else None."""
    if not are_arrays(arrays):
        return None
    cdef cnp.ndarray first = arrays[0]
    cdef Span span = whole_span(arrays)
    cdef cnp.npy_intp length = (span.end - span.start) // cnp.PyArray_ITEMSIZE(first)
    cdef bint is_writable = False
    for array in arrays:
        is_writable |= cnp.PyArray_ISWRITEABLE(array)
    Py_INCREF(first.dtype)
    vector = PyArray_NewFromDescr(
        &PyArray_Type, <void*>cnp.PyArray_DESCR(first), 1, &length, NULL, span.start,
        cnp.NPY_ARRAY_WRITEABLE if is_writable else 0, NULL,
    )
    cnp.set_array_base(vector, arrays)
    return vector
