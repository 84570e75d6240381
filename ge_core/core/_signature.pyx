"""The key by which a plan is found."""

from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, Py_TYPE, PyTypeObject
from libc.stdint cimport uintptr_t


cdef void* enlarged(void* words, Py_ssize_t count) except NULL:
    cdef void* larger = PyMem_Realloc(words, count * sizeof(uint64_t))
    if larger == NULL:
        raise MemoryError()
    return larger


cdef inline bint is_compared_by_identity(item) except -1:
    if Py_TYPE(item).tp_richcompare == (<PyTypeObject*>object).tp_richcompare:
        return True
    # A class that defines only an order, such as __lt__, fills that slot too.
    return Py_TYPE(item).tp_flags & Py_TPFLAGS_HEAPTYPE != 0 and type(item).__eq__ is object.__eq__


cdef class Signature:
    def __dealloc__(self):
        PyMem_Free(self.words)
        PyMem_Free(self.sizes)

    def __hash__(self):
        cdef uint64_t mixed = 0
        cdef Py_ssize_t i
        for i in range(self.count + self.size_count):
            mixed += self.words[i] if i < self.count else self.sizes[i - self.count]
            mixed = (mixed + 1) * 0x9E3779B97F4A7C15ULL
        return <Py_ssize_t>((mixed ^ mixed >> 32) >> 1)

    def __eq__(self, other):
        if not isinstance(other, Signature):
            return False
        return have_equal_sizes(self, other) and are_of_one_kind(self, other)

    cdef int grow(self) except -1:
        cdef Py_ssize_t capacity = 2 * self.capacity + 8
        self.words = <uint64_t*>enlarged(self.words, capacity)
        self.sizes = <int64_t*>enlarged(self.sizes, capacity)
        self.capacity = capacity
        return 0

    cdef int add_static(self, item) except -1:
        """The type counts too, since 1 == 1.0 == True."""
        add_word(self, <uintptr_t>Py_TYPE(item))
        add_word(self, hash(item))
        if item is None:
            return 0
        if is_compared_by_identity(item):
            return self.add_referent(item)
        if self.statics is None:
            self.statics = []
        self.statics.append(item)
        return 0

    cdef int add_referent(self, item) except -1:
        if self.referents is None:
            self.referents = []
        self.referents.append(item)
        return add_word(self, <uintptr_t><void*>item)

    cdef Signature as_key(self, bint with_sizes):
        cdef Signature key = Signature()
        for i in range(self.count):
            add_word(key, self.words[i])
        for i in range(self.size_count if with_sizes else 0):
            add_size(key, self.sizes[i])
        key.statics = self.statics
        return key
