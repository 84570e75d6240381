# Values that a chain owns: Python objects, and Boxes, which are tensors of run-time shape.
#
# - A Box is C-contiguous, and never changes once the kernel that makes it has returned.
# - It belongs to one running call. Its count of references is atomic, and needs no GIL.
# - Only Python kernels, control flow, segments and `nonzero` meet these values. Each ends with
#   release_last_uses.

from libc.stdint cimport int32_t, int64_t

from ge_core._chain cimport BOXED, GE_MAX_RANK, Chain, KernelContext, Operand, RunInfo, TensorDesc


cdef struct Box:  # followed by its elements
    TensorDesc desc  # with no strides
    int64_t shape[GE_MAX_RANK]
    int32_t references
    int64_t capacity  # bytes

# A contiguous tensor, boxed or not.
cdef struct Tensor:
    char* data
    const TensorDesc* desc


cdef inline Tensor unboxed(const Box* box) noexcept nogil:
    return Tensor(<char*>(box + 1), &box.desc)


cdef inline Tensor tensor_of(const Operand* operand) noexcept nogil:
    if operand.desc.rank == BOXED:
        return unboxed(<Box*>operand.chain.data)
    return Tensor(<char*>operand.chain.data, operand.desc)


# Sets a ValueError about shapes, and gives the status for it.
cdef int refuse(const char* reason) noexcept nogil
# These two give NULL, with an exception set, if the shape is too large or isn't the planned one.
cdef char* make_output(const Operand* output, int rank, const int64_t* shape) noexcept nogil
# Makes the first axis of a boxed output `rows` long, keeping what it has.
cdef char* resize_output(const Operand* output, int64_t rows) noexcept nogil

cdef void drop_object(void* value) noexcept nogil  # a deleter, which needs the GIL
# These take the GIL if `dtype` is GE_OBJECT, and keep it.
cdef void share(RunInfo* run, Chain* target, void* value, int dtype) noexcept nogil
cdef void release(RunInfo* run, Chain* chain, int dtype) noexcept nogil
cdef void release_last_uses(KernelContext* context) noexcept nogil

cdef object copy_to_array(Tensor tensor)
# `array` is contiguous, and has the output's dtype.
cdef int copy_from_array(const Operand* output, array) except -1
