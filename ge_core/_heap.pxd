# A min-heap of node ids, in an array.

from libc.stdint cimport int32_t


cdef inline void sift_up(int32_t* heap, Py_ssize_t position) noexcept nogil:
    cdef int32_t rising = heap[position]
    while position > 0 and heap[(position - 1) // 2] > rising:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = rising


cdef inline int32_t pop_least(int32_t* heap, Py_ssize_t size) noexcept nogil:
    cdef int32_t least = heap[0], sinking = heap[size - 1]
    cdef Py_ssize_t position = 0, child = 1
    while child < size - 1:
        child += child + 1 < size - 1 and heap[child + 1] < heap[child]
        if heap[child] >= sinking:
            break
        heap[position] = heap[child]
        position, child = child, 2 * child + 1
    heap[position] = sinking
    return least
