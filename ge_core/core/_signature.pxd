# The key by which a plan is found: whatever decides whether two calls can share it.
#
# - A call fills a Signature that no other thread sees. It is then cleared and used again, so a
#   warm call allocates none.
# - A cache stores `as_key()`, which never changes and refers to no object that is compared by
#   identity. Such an object is in the words by its address, so the key is good only while it lives.

cimport numpy as cnp
from libc.stdint cimport uint64_t


cdef class Signature:
    cdef uint64_t* words  # [capacity] owned
    cdef Py_ssize_t count, capacity
    cdef list statics     # objects that are compared by ==, or None
    cdef list referents   # objects that are compared by identity, or None
    cdef object owner     # one more referent, or None; apart, so that a method's call makes no list

    cdef int grow(self) except -1
    cdef int add_static(self, item) except -1
    cdef int add_referent(self, item) except -1
    cdef Signature as_key(self)


cdef inline int add_word(Signature signature, uint64_t word) except -1:
    if signature.count == signature.capacity:
        signature.grow()
    signature.words[signature.count] = word
    signature.count += 1
    return 0


cdef inline int add_array(Signature signature, cnp.ndarray array, bint by_strides) except -1:
    cdef int axis, rank = cnp.PyArray_NDIM(array)
    cdef Py_ssize_t count = signature.count + 1 + (2 * rank if by_strides else rank)
    while count > signature.capacity:
        signature.grow()
    cdef uint64_t* words = signature.words + signature.count
    signature.count, words[0] = count, rank << 1 | by_strides
    for axis in range(rank):
        words[1 + axis] = cnp.PyArray_DIM(array, axis)
        if by_strides:
            words[1 + rank + axis] = cnp.PyArray_STRIDE(array, axis)
    return 0


cdef inline bint are_equal(Signature a, Signature b) except -1:
    """It may run the `__eq__` of a static argument, so hold no lock."""
    cdef Py_ssize_t i
    if a.count != b.count:
        return False
    for i in range(a.count):
        if a.words[i] != b.words[i]:
            return False
    return a.statics is b.statics or a.statics == b.statics
