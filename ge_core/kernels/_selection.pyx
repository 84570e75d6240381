"""Kernels that pick the best few elements of each row, and those that look keys up."""

from libc.math cimport isnan
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memmove, memset

from ge_core._chain cimport GE_FLOAT32, GE_FLOAT64, GE_OK, KernelContext, Operand, operands_of

cdef enum:
    # Elements that are passed over at once if none can be among the best. C compilers make vector
    # code of that test.
    RUN = 16

ctypedef fused number:
    float
    double
    int64_t

ctypedef int (*Sort)(void* row, int64_t count, void* array) noexcept nogil

cdef struct TopParams:
    int64_t largest
    Sort sort         # NumPy's, or NULL to keep the best in order by insertion
    int64_t capacity  # of the buffer of candidates. It is above the count of the best.


cdef inline bint beats(number a, number b, bint largest) noexcept nogil:
    """As in NumPy's sort, NaN is larger than any number."""
    if largest:
        return (not a <= b) & (not isnan(<double>b))
    return (not a >= b) & (not isnan(<double>a))


cdef inline bint is_worse_run(const number* run, number worst, bint largest) noexcept nogil:
    cdef int i, worse = 0
    if largest:
        for i in range(RUN):
            worse += run[i] < worst
    else:
        for i in range(RUN):
            worse += run[i] > worst
    return worse == RUN


cdef inline int64_t next_run(
    const number* row, int64_t start, int64_t length, number worst, bint largest
) noexcept nogil:
    """Where the next run starts that may hold something as good as `worst`."""
    while start + RUN <= length and is_worse_run(row + start, worst, largest):
        start += RUN
    return start


cdef inline void insert(
    number x, int64_t place, number* values, int64_t* places, int64_t at, bint largest
) noexcept nogil:
    while at and beats(x, values[at - 1], largest):
        values[at], places[at] = values[at - 1], places[at - 1]
        at -= 1
    values[at], places[at] = x, place


cdef inline void insert_best(
    const number* row, int64_t length, number* values, int64_t* places, int64_t count, bint largest
) noexcept nogil:
    cdef int64_t i, start = count
    for i in range(count):
        insert(row[i], i, values, places, i, largest)
    while start < length:
        start = next_run(row, start, length, values[count - 1], largest)
        for i in range(start, min(start + RUN, length)):
            if beats(row[i], values[count - 1], largest):
                insert(row[i], i, values, places, count - 1, largest)
        start += RUN


cdef inline number keep_best(
    number* kept, int64_t held, int64_t count, const TopParams* params
) noexcept nogil:
    """Moves the best to the front, in ascending order, and gives the worst of those."""
    params.sort(kept, held, NULL)
    if not params.largest:
        return kept[count - 1]
    memmove(kept, kept + held - count, count * sizeof(number))
    return kept[0]


cdef inline number sift_best(
    const number* row, int64_t length, number* kept, int64_t count, const TopParams* params
) noexcept nogil:
    """As keep_best, for a row. Candidates gather in `kept`, which is cut back when it is full."""
    cdef int64_t i, held, start = min(length, params.capacity)
    memcpy(kept, row, start * sizeof(number))
    cdef number worst = keep_best(kept, start, count, params)
    cdef bint largest = params.largest
    held = count
    while start < length:
        start = next_run(row, start, length, worst, largest)
        for i in range(start, min(start + RUN, length)):
            kept[held] = row[i]
            held += beats(row[i], worst, largest)
            if held == params.capacity:
                worst, held = keep_best(kept, held, count, params), count
        start += RUN
    return worst if held == count else keep_best(kept, held, count, params)


cdef inline bint comes_before(number a, number x, bint or_equals) noexcept nogil:
    return a <= x if or_equals else beats(a, x, False)


cdef inline int64_t rank_of(
    number x, const number* kept, int64_t count, bint largest
) noexcept nogil:
    """How many of the ascending `kept` beat x. The search has no branch that depends on them."""
    cdef int64_t half, low = 0, left = count
    if isnan(<double>x) and largest:
        return 0
    while left > 1:
        half = left // 2
        low += half * comes_before(kept[low + half], x, largest)
        left -= half
    low += comes_before(kept[low], x, largest)
    return count - low if largest else low


cdef inline void select_best(
    const number* row, int64_t length, number* values, int64_t* places, int64_t count,
    const TopParams* params, int64_t* ties,
) noexcept nogil:
    """Finds the best values, and then their places. `ties` counts the places found for each value,
    and the buffer of candidates follows it."""
    cdef number* kept = <number*>(ties + count)
    cdef number worst = sift_best(row, length, kept, count, params)
    cdef int64_t i, rank, at, start = 0, missing = count
    cdef bint largest = params.largest
    memset(ties, 0, count * sizeof(int64_t))
    while start < length and missing:
        start = next_run(row, start, length, worst, largest)
        for i in range(start, min(start + RUN, length)):
            if not beats(worst, row[i], largest):
                rank = rank_of(row[i], kept, count, largest)
                at = count if rank == count else rank + ties[rank]
                if at < count:
                    values[at], places[at] = row[i], i
                    ties[rank] += 1
                    missing -= 1
        start += RUN


cdef inline void best_of_rows(
    const number* row, number* values, const Operand* operands, const TopParams* params
) noexcept nogil:
    cdef int64_t* places = <int64_t*>operands[2].chain.data
    cdef int64_t length = operands[0].desc.shape[1], count = operands[1].desc.shape[1]
    for _ in range(operands[0].desc.shape[0] if count else 0):
        if params.sort != NULL:
            select_best(
                row, length, values, places, count, params, <int64_t*>operands[3].chain.data
            )
        elif params.largest:  # a loop for each direction
            insert_best(row, length, values, places, count, True)
        else:
            insert_best(row, length, values, places, count, False)
        row += length
        values += count
        places += count


cdef int top_k(KernelContext* context) noexcept nogil:
    """From contiguous [rows, length], the best values in order, and their places. The first of
    equal values comes first. With a sort, it has a word of workspace for each of the best, and for
    each candidate."""
    cdef const Operand* operands = operands_of(context)
    cdef const TopParams* params = <TopParams*>context.user_data
    cdef void* rows = operands[0].chain.data
    cdef void* values = operands[1].chain.data
    if operands.desc.dtype == GE_FLOAT32:
        best_of_rows(<float*>rows, <float*>values, operands, params)
    elif operands.desc.dtype == GE_FLOAT64:
        best_of_rows(<double*>rows, <double*>values, operands, params)
    else:
        best_of_rows(<int64_t*>rows, <int64_t*>values, operands, params)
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


cdef struct Branch:
    int64_t key
    int64_t node

cdef struct GramParams:
    int64_t unknown
    int64_t steps
    int64_t is_binary


cdef inline int64_t follow(const Branch* branches, int64_t count, int64_t key) noexcept nogil:
    """The node that a key leads to, or -1. There is at least one branch."""
    cdef int64_t half
    while count > 1:
        half = count // 2
        branches += half * (branches[half].key <= key)
        count -= half
    return branches.node if branches.key == key else -1


cdef inline void add_gram(
    const Operand* operands, int64_t node, float* out, bint is_binary
) noexcept nogil:
    cdef int64_t column = (<int64_t*>operands[2].chain.data)[node]
    if column >= 0:
        out[column] = (<float*>operands[3].chain.data)[column] + (0 if is_binary else out[column])


cdef int count_grams(KernelContext* context) noexcept nogil:
    """From contiguous [rows, length] and the tables of ops.selection.COUNT_GRAMS."""
    cdef const Operand* operands = operands_of(context)
    cdef const GramParams* params = <GramParams*>context.user_data
    cdef const int64_t* codes = <int64_t*>operands[0].chain.data
    cdef const Branch* branches = <Branch*>operands[1].chain.data
    cdef float* out = <float*>operands[4].chain.data
    cdef int64_t first, step, at, node, length = operands[0].desc.shape[1]
    cdef int64_t count = operands[1].desc.shape[0], steps = params.steps if count else 0
    memset(out, 0, operands[4].desc.size * sizeof(float))
    for _ in range(operands[0].desc.shape[0]):
        for first in range(length):
            add_gram(operands, codes[first], out, params.is_binary)
            for step in range(1, min(steps + 1, length - first)):
                node, at = codes[first], first + step
                while at < length and codes[at] != params.unknown:
                    node = follow(branches, count, node * (params.unknown + 1) + codes[at])
                    if node < 0:
                        break
                    add_gram(operands, node, out, params.is_binary)
                    at += step
        codes += length
        out += operands[4].desc.shape[1]
    return GE_OK


KERNELS = {
    "count_grams": <uintptr_t>&count_grams,
    "top_k": <uintptr_t>&top_k,
    "one_hots": <uintptr_t>&one_hots,
    "entries": <uintptr_t>&entries,
}
