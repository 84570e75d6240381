"""Kernels that move bytes and so depend on item size alone."""

from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy

from ge_core._chain cimport (
    GE_BAD_INDEX,
    GE_MAX_RANK,
    GE_MESSAGE_BYTES,
    GE_OK,
    KernelContext,
    Operand,
    TensorDesc,
    operands_of,
)
from ge_core._strided cimport advance, start_walk


cdef inline void copy_items(
    char* target, int64_t target_step, const char* source, int64_t source_step, int64_t count,
    size_t itemsize,
) noexcept nogil:
    for _ in range(count):
        memcpy(target, source, itemsize)
        target += target_step
        source += source_step


cdef inline void copy_row(
    char* target, int64_t target_step, const char* source, int64_t source_step, int64_t count,
    int64_t itemsize,
) noexcept nogil:
    # Each constant size becomes one load and one store.
    if count > 1 and source_step == itemsize and target_step == itemsize:
        memcpy(target, source, count * itemsize)
    elif itemsize == 4:
        copy_items(target, target_step, source, source_step, count, 4)
    elif itemsize == 8:
        copy_items(target, target_step, source, source_step, count, 8)
    elif itemsize == 1:
        copy_items(target, target_step, source, source_step, count, 1)
    elif itemsize == 2:
        copy_items(target, target_step, source, source_step, count, 2)
    else:
        copy_items(target, target_step, source, source_step, count, itemsize)


cdef int copy(KernelContext* context) noexcept nogil:
    """Copies input i to output i, in order. Each pair has one shape, of rank 1 or more."""
    cdef int inner, count = context.input_count
    cdef const Operand* pair = operands_of(context)
    cdef const TensorDesc* source
    cdef char* pointers[2]
    cdef int64_t index[GE_MAX_RANK]
    for _ in range(count):
        source = pair[0].desc
        inner = source.rank - 1
        start_walk(pair, 2, count, inner, pointers, index)
        while source.size != 0:
            copy_row(
                pointers[1], pair[count].desc.strides[inner], pointers[0], source.strides[inner],
                source.shape[inner], source.itemsize,
            )
            if not advance(pair, 2, count, inner, pointers, index):
                break
        pair += 1
    return GE_OK


cdef int refuse_index(KernelContext* context, int64_t index, int64_t length) noexcept nogil:
    snprintf(
        context.run.message, GE_MESSAGE_BYTES,
        "index %lld is out of bounds for an axis of size %lld", <long long>index, <long long>length,
    )
    return GE_BAD_INDEX


cdef int gather(KernelContext* context) noexcept nogil:
    """Takes along the middle axis of contiguous [outer, length, inner] data.

    The indices are contiguous int32 or int64. user_data is 1 where they may count from the end.
    """
    cdef const Operand* operands = operands_of(context)
    cdef const TensorDesc* desc = operands[0].desc
    cdef const TensorDesc* index_desc = operands[1].desc
    cdef const char* source = <char*>operands[0].chain.data
    cdef const void* indices = operands[1].chain.data
    cdef char* target = <char*>operands[2].chain.data
    cdef int64_t length = desc.shape[1], inner = desc.shape[2], itemsize = desc.itemsize
    cdef int64_t lowest = -length if context.user_data != NULL else 0
    cdef int64_t i, index
    for _ in range(desc.shape[0]):
        for i in range(index_desc.size):
            index = (<int64_t*>indices)[i] if index_desc.itemsize == 8 else (<int32_t*>indices)[i]
            if index < lowest or index >= length:
                return refuse_index(context, index, length)
            if index < 0:
                index += length
            copy_row(target, itemsize, source + index * inner * itemsize, itemsize, inner, itemsize)
            target += inner * itemsize
        source += length * inner * itemsize
    return GE_OK


cdef int scatter(KernelContext* context) noexcept nogil:
    """From int64 indices and as many rows, into [length, inner], in order. All are contiguous."""
    cdef const Operand* operands = operands_of(context)
    cdef const TensorDesc* desc = operands[2].desc
    cdef const char* source = <char*>operands[1].chain.data
    cdef int64_t i, index, length = desc.shape[0], inner = desc.shape[1], itemsize = desc.itemsize
    for i in range(operands[0].desc.size):
        index = (<int64_t*>operands[0].chain.data)[i]
        if not -length <= index < length:
            return refuse_index(context, index, length)
        if index < 0:
            index += length
        copy_row(
            <char*>operands[2].chain.data + index * inner * itemsize, itemsize,
            source + i * inner * itemsize, itemsize, inner, itemsize,
        )
    return GE_OK


KERNELS = {"copy": <uintptr_t>&copy, "gather": <uintptr_t>&gather, "scatter": <uintptr_t>&scatter}
