# Walks the leading axes of operands that agree on them, in C order.

from libc.stdint cimport int64_t

from ge_core._chain cimport Operand


cdef inline void start_walk(
    const Operand* operands, int count, int stride, int rank, char** pointers, int64_t* index
) noexcept nogil:
    """The operands walked are every `stride`-th from `operands`, `count` of them."""
    cdef int i
    for i in range(count):
        pointers[i] = <char*>operands[i * stride].chain.data
    for i in range(rank):
        index[i] = 0


cdef inline bint advance(
    const Operand* operands, int count, int stride, int rank, char** pointers, int64_t* index
) noexcept nogil:
    """Moves to the next position, and returns False after the last. No axis may be empty."""
    cdef int i, axis = rank - 1
    cdef int64_t distance
    while axis >= 0:
        index[axis] += 1
        distance = 1 if index[axis] < operands[0].desc.shape[axis] else 1 - index[axis]
        for i in range(count):
            pointers[i] += distance * operands[i * stride].desc.strides[axis]
        if distance == 1:
            return True
        index[axis] = 0
        axis -= 1
    return False
