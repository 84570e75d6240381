"""y = factor * x, for float32 tensors of any shape."""

from cpython.pycapsule cimport PyCapsule_New

from ge_core.kernel cimport (
    GE_FLOAT32,
    GE_OK,
    ge_attr_float,
    ge_context,
    ge_data,
    ge_dtype_of,
    ge_fail,
    ge_input,
    ge_output,
    ge_size,
)


cdef int scale(ge_context* context) noexcept nogil:
    if ge_dtype_of(ge_input(context, 0)) != GE_FLOAT32:
        return ge_fail(context, "scale takes float32")
    cdef float factor = ge_attr_float(context, "factor", 1.0)
    cdef const float* source = <float*>ge_data(ge_input(context, 0))
    cdef float* target = <float*>ge_data(ge_output(context, 0))
    for i in range(ge_size(ge_input(context, 0))):
        target[i] = factor * source[i]
    return GE_OK


SCALE = PyCapsule_New(<void*>scale, "ge_kernel", NULL)
