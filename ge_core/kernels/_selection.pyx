"""Kernels that pick the best few elements of each row, mark a place in each, or look keys up."""

from libc.math cimport isnan
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from ge_core._chain cimport GE_FLOAT32, GE_FLOAT64, GE_OK, KernelContext, Operand, operands_of

cdef enum:
    # The most elements that are kept in order by insertion. More are kept in a heap.
    INSERTED = 64

ctypedef fused number:
    float
    double
    int64_t


cdef inline bint beats(number a, number b, bint largest) noexcept nogil:
    """As in NumPy's sort, NaN is larger than any number."""
    if largest:
        return not a <= b and not isnan(<double>b)
    return not a >= b and not isnan(<double>a)


cdef inline void insert_best(
    const number* row, int64_t length, number* values, int64_t* places, int64_t count, bint largest
) noexcept nogil:
    cdef int64_t i, at
    cdef number x, worst = 0
    for i in range(length):
        x = row[i]
        if i >= count and not beats(x, worst, largest):
            continue
        at = min(i, count - 1)
        while at and beats(x, values[at - 1], largest):
            values[at], places[at] = values[at - 1], places[at - 1]
            at -= 1
        values[at], places[at] = x, i
        worst = values[min(i, count - 1)]


cdef inline bint is_after(const number* row, int64_t a, int64_t b, bint largest) noexcept nogil:
    return beats(row[b], row[a], largest) or (a > b and not beats(row[a], row[b], largest))


cdef inline void sift_down(
    const number* row, int64_t* heap, int64_t count, int64_t at, int64_t place, bint largest
) noexcept nogil:
    """Puts `place` at or below `at`, in a heap of places that has the worst on top."""
    cdef int64_t child = 2 * at + 1
    while child < count:
        child += child + 1 < count and is_after(row, heap[child + 1], heap[child], largest)
        if not is_after(row, heap[child], place, largest):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = place


cdef inline void heap_best(
    const number* row, int64_t length, number* values, int64_t* places, int64_t count, bint largest
) noexcept nogil:
    cdef int64_t i, worst
    for i in range(count - 1, -1, -1):
        sift_down(row, places, count, i, i, largest)
    for i in range(count, length):
        if beats(row[i], row[places[0]], largest):
            sift_down(row, places, count, 0, i, largest)
    for i in range(count - 1, -1, -1):
        worst = places[0]
        sift_down(row, places, i, 0, places[i], largest)
        values[i], places[i] = row[worst], worst


cdef inline void best_of_rows(
    const number* row, number* values, const Operand* operands, bint largest
) noexcept nogil:
    cdef int64_t* places = <int64_t*>operands[2].chain.data
    cdef int64_t length = operands[0].desc.shape[1], count = operands[1].desc.shape[1]
    for _ in range(operands[0].desc.shape[0] if count else 0):
        if count > INSERTED:
            heap_best(row, length, values, places, count, largest)
        elif largest:  # a loop for each direction
            insert_best(row, length, values, places, count, True)
        else:
            insert_best(row, length, values, places, count, False)
        row += length
        values += count
        places += count


cdef int top_k(KernelContext* context) noexcept nogil:
    """From contiguous [rows, length], the best values in order, and their places. The first of
    equal values comes first. user_data is 1 for the largest."""
    cdef const Operand* operands = operands_of(context)
    cdef void* rows = operands[0].chain.data
    cdef void* values = operands[1].chain.data
    cdef bint largest = context.user_data != NULL
    if operands.desc.dtype == GE_FLOAT32:
        best_of_rows(<float*>rows, <float*>values, operands, largest)
    elif operands.desc.dtype == GE_FLOAT64:
        best_of_rows(<double*>rows, <double*>values, operands, largest)
    else:
        best_of_rows(<int64_t*>rows, <int64_t*>values, operands, largest)
    return GE_OK


cdef int one_hots(KernelContext* context) noexcept nogil:
    """From vectors of int64 places, into float32 [rows, total width]. user_data is an int64 width
    for each vector."""
    cdef const Operand* operands = operands_of(context)
    cdef const Operand* output = operands + context.input_count
    cdef const int64_t* widths = <int64_t*>context.user_data
    cdef const int64_t* places
    cdef float* out = <float*>output.chain.data
    cdef int64_t part, row, total = output.desc.shape[1]
    memset(out, 0, output.desc.size * sizeof(float))
    for part in range(context.input_count):
        places = <int64_t*>operands[part].chain.data
        for row in range(output.desc.shape[0]):
            if 0 <= places[row] < widths[part]:
                out[row * total + places[row]] = 1
        out += widths[part]
    return GE_OK


cdef inline void copy_entries(
    const Operand* operands, uint64_t lowest, int64_t itemsize
) noexcept nogil:
    cdef const uint64_t* keys = <uint64_t*>operands[0].chain.data
    cdef const char* table = <char*>operands[1].chain.data
    cdef char* out = <char*>operands[2].chain.data
    cdef uint64_t last = operands[1].desc.size - 1
    cdef int64_t i
    for i in range(operands[0].desc.size):
        memcpy(out + i * itemsize, table + min(keys[i] - lowest, last) * itemsize, itemsize)


cdef int entries(KernelContext* context) noexcept nogil:
    """From int64 keys and a table, all contiguous. user_data is the int64 key of the first entry.
    The last entry is for any key that is out of range."""
    cdef const Operand* operands = operands_of(context)
    cdef uint64_t lowest = (<uint64_t*>context.user_data)[0]
    if operands[1].desc.itemsize == 8:  # a constant size makes each copy one instruction
        copy_entries(operands, lowest, 8)
    elif operands[1].desc.itemsize == 4:
        copy_entries(operands, lowest, 4)
    else:
        copy_entries(operands, lowest, operands[1].desc.itemsize)
    return GE_OK


MOST_INSERTED = INSERTED
KERNELS = {
    "top_k": <uintptr_t>&top_k,
    "one_hots": <uintptr_t>&one_hots,
    "entries": <uintptr_t>&entries,
}
