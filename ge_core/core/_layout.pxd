# Decides which arguments a plan reads where they lie. All of it needs the GIL.
#
# A C-contiguous array always is. Another layout takes a plan of its own, for its exact strides, so
# it is worth one only if the array is large. All other arguments are copied.

cimport numpy as cnp


# The bytes from an array's lowest address to its highest.
cdef struct Span:
    char* start
    char* end


cdef inline Span span_of(cnp.ndarray array) noexcept:
    cdef Span span = Span(cnp.PyArray_BYTES(array), cnp.PyArray_BYTES(array))
    cdef cnp.npy_intp reach
    cdef int axis
    if cnp.PyArray_IS_C_CONTIGUOUS(array):  # as every empty array is
        span.end += cnp.PyArray_NBYTES(array)
        return span
    span.end += cnp.PyArray_ITEMSIZE(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        span.start += min(reach, 0)
        span.end += max(reach, 0)
    return span


# Whether an array that isn't C-contiguous gets a plan for its strides.
cdef bint is_read_in_place(cnp.ndarray array) noexcept
# None if the array is C-contiguous.
cdef tuple strides_of(array)
# A copy with the same strides, which the same plan can read.
cdef object copy_alike(cnp.ndarray array)
cdef object contiguous_copy(cnp.ndarray array)
# Whether it is an array of just this dtype, and of the sizes that `shape` fixes.
cdef bint is_plainly(value, dtype, tuple shape) except -1
