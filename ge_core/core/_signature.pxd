# The key by which a plan is found: whatever decides whether two calls can share it.
#
# - Its *kind* is all but its sizes, which are those of the arrays' axes and strides. Signatures of
#   one kind can share a plan that leaves sizes open.
# - A call fills a Signature that no other thread sees. It is then cleared and used again, so a
#   warm call allocates none.
# - A cache stores `as_key()`, which never changes and refers to no object that is compared by
#   identity. Such an object is in the words by its address, so the key is good only while it lives.

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t


cdef class Signature:
    cdef uint64_t* words  # [capacity] owned
    cdef int64_t* sizes   # [capacity] owned
    cdef Py_ssize_t count, size_count, capacity
    cdef list statics     # objects that are compared by ==, or None
    cdef list referents   # objects that are compared by identity, or None
    cdef object owner     # one more referent, or None; apart, so that a method's call makes no list
    cdef bint opens_at_once  # whether even the first plan of its kind leaves the sizes open

    cdef int grow(self) except -1
    cdef int add_static(self, item) except -1
    cdef int add_referent(self, item) except -1
    cdef Signature as_key(self, bint with_sizes)


cdef inline int add_word(Signature signature, uint64_t word) except -1:
    if signature.count == signature.capacity:
        signature.grow()
    signature.words[signature.count] = word
    signature.count += 1
    return 0


cdef inline int add_size(Signature signature, int64_t size) except -1:
    if signature.size_count == signature.capacity:
        signature.grow()
    signature.sizes[signature.size_count] = size
    signature.size_count += 1
    return 0


cdef inline int add_array(Signature signature, cnp.ndarray array, bint by_strides) except -1:
    """Its sizes are its shape and then, if `by_strides`, each stride's length in elements."""
    cdef int axis, rank = cnp.PyArray_NDIM(array)
    add_word(signature, rank << 1 | by_strides)
    for axis in range(rank):
        add_size(signature, cnp.PyArray_DIM(array, axis))
    for axis in range(rank if by_strides else 0):
        add_word(signature, cnp.PyArray_STRIDE(array, axis) < 0)
        add_size(signature, abs(cnp.PyArray_STRIDE(array, axis)) // cnp.PyArray_ITEMSIZE(array))
    return 0


cdef inline bint are_of_one_kind(Signature a, Signature b) except -1:
    """It may run the `__eq__` of a static argument, so hold no lock."""
    cdef Py_ssize_t i
    if a.count != b.count:
        return False
    for i in range(a.count):
        if a.words[i] != b.words[i]:
            return False
    return a.statics is b.statics or a.statics == b.statics


cdef inline bint have_equal_sizes(Signature a, Signature b) noexcept:
    cdef Py_ssize_t i
    if a.size_count != b.size_count:
        return False
    for i in range(a.size_count):
        if a.sizes[i] != b.sizes[i]:
            return False
    return True
