"""Kernels that move bytes and so depend on item size alone."""

from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy, memset
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_BAD_INDEX,
    GE_FAILED,
    GE_MAX_RANK,
    GE_OK,
    KernelContext,
    Operand,
    TensorDesc,
    fail_with_text,
    operands_of,
)
from ge_core.core._box cimport make_output, release_last_uses, resize_output
from ge_core.kernels._loops cimport LoopParams
from ge_core.kernels._strided cimport advance, start_walk


cdef extern from * nogil:
    bint likely(bint condition)  # Cython's own macro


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


cdef int copy_pairs(KernelContext* context) noexcept nogil:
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


cdef int copy_words(KernelContext* context) noexcept nogil:
    """The same, for pairs of rank 1 with a few items of 4 or 8 bytes. It reads them one by one,
    since a wider load would wait for the stores that have just written them."""
    cdef const Operand* source = operands_of(context)
    cdef const Operand* target = source + context.input_count
    cdef const Operand* end = target
    cdef char* start
    cdef int64_t step, count
    while source != end:
        start, step, count = <char*>target.chain.data, target.desc.strides[0], target.desc.size
        if likely(count == 1 and source.desc.itemsize == 8):
            memcpy(start, source.chain.data, 8)
        elif source.desc.itemsize == 4:
            copy_items(start, step, <char*>source.chain.data, source.desc.strides[0], count, 4)
        else:
            copy_items(start, step, <char*>source.chain.data, source.desc.strides[0], count, 8)
        source += 1
        target += 1
    return GE_OK


cdef int refuse_index(int64_t index, int64_t length) noexcept nogil:
    cdef char text[128]
    snprintf(
        text, sizeof(text),
        "index %lld is out of bounds for an axis of size %lld", <long long>index, <long long>length,
    )
    fail_with_text(text)
    return GE_BAD_INDEX


cdef char nothing  # where an empty operand starts if it has no address, since NULL means a failure


cdef inline char* start_of(const Operand* operand) noexcept nogil:
    return <char*>operand.chain.data if operand.chain.data != NULL else &nothing


cdef char* move_block(
    char* strided, char* packed, const TensorDesc* desc, int axis, bint is_write
) noexcept nogil:
    """Between a tensor's axes from `axis` on, and the same elements in C order. Gives where those
    end."""
    cdef int64_t i, count = desc.shape[axis], step = desc.strides[axis], itemsize = desc.itemsize
    if axis + 1 < desc.rank:
        for i in range(count):
            packed = move_block(strided + i * step, packed, desc, axis + 1, is_write)
        return packed
    if is_write:
        copy_row(strided, step, packed, itemsize, count, itemsize)
    else:
        copy_row(packed, itemsize, strided, step, count, itemsize)
    return packed + count * itemsize


# What each index selects from a tensor.
cdef struct Rows:
    const TensorDesc* desc
    int axis                       # the indexed one
    int64_t length, step, lowest   # of that axis, and the lowest valid index
    int64_t nbytes                 # of a row that is contiguous, or else -1


cdef inline Rows rows_of(const TensorDesc* desc, int axis, bint may_count_back) noexcept nogil:
    cdef int64_t length = desc.shape[axis], count = desc.shape[axis + 1]
    cdef bint is_contiguous = axis + 2 == desc.rank and (
        count == 1 or desc.strides[axis + 1] == desc.itemsize
    )
    return Rows(
        desc, axis, length, desc.strides[axis], -length if may_count_back else 0,
        count * desc.itemsize if is_contiguous else -1,
    )


cdef inline char* move_rows(
    Rows rows, char* block, const Operand* indices, char* packed, bint is_write, int64_t nbytes
) noexcept nogil:
    """Gives the end of the packed rows, or NULL after a bad index."""
    cdef const void* numbers = indices.chain.data
    cdef bint are_wide = indices.desc.itemsize == 8
    cdef int64_t i, index
    cdef char* row
    for i in range(indices.desc.size):
        index = (<int64_t*>numbers)[i] if are_wide else (<int32_t*>numbers)[i]
        if index < rows.lowest or index >= rows.length:
            refuse_index(index, rows.length)
            return NULL
        row = block + (index + rows.length if index < 0 else index) * rows.step
        if nbytes < 0:
            packed = move_block(row, packed, rows.desc, rows.axis + 1, is_write)
        else:
            memcpy(row if is_write else packed, packed if is_write else row, nbytes)
            packed += nbytes
    return packed


cdef inline char* move_indexed(
    Rows rows, char* block, const Operand* indices, char* packed, bint is_write
) noexcept nogil:
    # Each constant size becomes one load and one store.
    if rows.nbytes == 8:
        return move_rows(rows, block, indices, packed, is_write, 8)
    if rows.nbytes == 4:
        return move_rows(rows, block, indices, packed, is_write, 4)
    if rows.nbytes == 1:
        return move_rows(rows, block, indices, packed, is_write, 1)
    return move_rows(rows, block, indices, packed, is_write, rows.nbytes)


cdef char* gather_from(
    const Rows* given, char* block, const Operand* indices, char* packed, int axis
) noexcept nogil:
    cdef Rows rows = given[0]
    cdef int64_t step = rows.desc.strides[axis]
    for _ in range(rows.desc.shape[axis]):
        if axis + 1 < rows.axis:
            packed = gather_from(given, block, indices, packed, axis + 1)
        else:
            packed = move_indexed(rows, block, indices, packed, False)
        if packed == NULL:
            break
        block += step
    return packed


cdef int gather(KernelContext* context) noexcept nogil:
    """From [outer..., length, inner...], with any strides, and int32 or int64 indices. user_data is
    twice the axis of the length, plus 1 where the indices may count from the end."""
    cdef const Operand* operands = operands_of(context)
    cdef uintptr_t options = <uintptr_t>context.user_data
    cdef Rows rows = rows_of(operands.desc, options >> 1, options & 1)
    cdef char* packed = start_of(operands + 2)
    packed = gather_from(&rows, start_of(operands), operands + 1, packed, 0)
    return GE_OK if packed != NULL else GE_BAD_INDEX


cdef int scatter(KernelContext* context) noexcept nogil:
    """From int64 indices and a row for each, into [length, inner...], with any strides. user_data
    is NULL or, for a contiguous matrix, the loop that combines each row with what is there."""
    cdef const Operand* operands = operands_of(context)
    cdef const LoopParams* combine = <LoopParams*>context.user_data
    cdef Rows rows = rows_of(operands[2].desc, 0, True)
    cdef char* packed = start_of(operands + 1)
    if combine == NULL:
        packed = move_indexed(rows, start_of(operands + 2), operands, packed, True)
        return GE_OK if packed != NULL else GE_BAD_INDEX
    cdef int64_t i, index, itemsize = rows.desc.itemsize, inner = rows.desc.shape[1]
    cdef npy_intp[3] steps = [itemsize, itemsize, itemsize]
    cdef char* pointers[3]
    for i in range(operands.desc.size):
        index = (<int64_t*>operands.chain.data)[i]
        if not rows.lowest <= index < rows.length:
            return refuse_index(index, rows.length)
        if index < 0:
            index += rows.length
        pointers[0] = pointers[2] = start_of(operands + 2) + index * rows.step
        pointers[1] = packed + i * inner * itemsize
        combine.loop(pointers, <npy_intp*>&inner, steps, combine.data)
    return GE_OK


cdef int nonzero(KernelContext* context) noexcept nogil:
    """From bools to a Box of their flat positions or, if user_data is 1, of a row for each axis."""
    cdef const Operand* output = operands_of(context) + 1
    cdef const TensorDesc* desc = operands_of(context).desc
    cdef const char* mask = <char*>operands_of(context).chain.data
    cdef bint by_axis = context.user_data != NULL
    cdef int axis
    cdef int64_t i, size = desc.size, found = 0, count = 0
    for i in range(size):
        count += mask[i] != 0
    # There is room for one more, since a position is written before it is known to count.
    cdef int64_t[2] shape = [max(desc.rank, 1) + 1 if by_axis else count + 1, count]
    cdef int64_t* out = <int64_t*>make_output(output, 1 + by_axis, shape)
    if out == NULL:
        return GE_FAILED
    for i in range(size if count else 0):
        out[found] = i
        found += mask[i] != 0
    for axis in range(desc.rank - 1 if by_axis else 0, 0, -1):
        for i in range(count):
            out[axis * count + i] = out[i] % desc.shape[axis]
            out[i] //= desc.shape[axis]
    resize_output(output, desc.rank if by_axis else count)
    release_last_uses(context)
    return GE_OK


cdef int look_up(KernelContext* context) noexcept nogil:
    """From [length, inner] and int64 indices. One out of range gives a row of zeros."""
    cdef const Operand* operands = operands_of(context)
    cdef const char* table = <char*>operands[0].chain.data
    cdef char* target = <char*>operands[2].chain.data
    cdef int64_t index, row_bytes = operands[0].desc.strides[0]
    for index in (<int64_t*>operands[1].chain.data)[:operands[1].desc.size]:
        if 0 <= index < operands[0].desc.shape[0]:
            memcpy(target, table + index * row_bytes, row_bytes)
        else:
            memset(target, 0, row_bytes)
        target += row_bytes
    return GE_OK


KERNELS = {
    "copy": <uintptr_t>&copy_pairs,
    "copy_words": <uintptr_t>&copy_words,
    "gather": <uintptr_t>&gather,
    "scatter": <uintptr_t>&scatter,
    "nonzero": <uintptr_t>&nonzero,
    "look_up": <uintptr_t>&look_up,
}
