"""The block of memory that holds a run's intermediates."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree

from ge_core import _sched


@cython.final
cdef class Arena:
    def __dealloc__(self):
        self.release()

    cdef char* reserve(self, size_t size) except NULL:
        cdef size_t alignment
        if size > self.size or self.memory == NULL:
            alignment = _sched.ALIGNMENT
            self.release()
            self.memory, self.size = PyMem_RawCalloc(1, size + alignment), size
            if self.memory == NULL:
                raise MemoryError(f"can't allocate an arena of {size} bytes")
            self.start = <char*>self.memory + -<size_t>self.memory % alignment
        return self.start

    cdef void release(self) noexcept:
        PyMem_RawFree(self.memory)
        self.memory, self.size = NULL, 0
