"""Saves the bytes that a run is about to overwrite in a caller's array, and puts them back."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from ge_core._chain cimport GE_FAILED, GE_OK, KernelContext, Operand, TensorDesc, fail, operands_of

from ge_core import tuning

cnp.import_array()


cdef enum:
    KEPT_BYTES = 16 << 10  # of the buffer, from one call to the next

cdef struct Piece:
    char* start
    int64_t nbytes

cdef int64_t ENTRY_BYTES = tuning.UNDO_ENTRY_BYTES
cdef void* MEMORY_ERROR = <void*>MemoryError


cdef bint save(Entries* entries, char* start, int64_t nbytes) noexcept nogil:
    """False if there is no memory. The bytes may prove to lie in a copy of the array."""
    if <uintptr_t>start - <uintptr_t>entries.start >= <uintptr_t>entries.nbytes:
        return True
    entries.credit = max(entries.credit - nbytes - ENTRY_BYTES, 0)
    cdef Piece piece = Piece(start, nbytes)
    if entries.credit == 0:
        piece = Piece(entries.start, entries.nbytes)
    cdef int64_t end = entries.used + piece.nbytes + sizeof(Piece), capacity = end + entries.used
    cdef void* larger
    if end > entries.capacity:
        larger = PyMem_RawRealloc(entries.buffer, capacity)
        if larger == NULL:
            fail(MEMORY_ERROR, "there is no memory to save an array's old elements")
            return False
        entries.buffer, entries.capacity = <char*>larger, capacity
    memcpy(entries.buffer + entries.used, piece.start, piece.nbytes)
    memcpy(entries.buffer + end - sizeof(Piece), &piece, sizeof(Piece))
    entries.used = end
    return True


cdef bint save_block(
    Entries* entries, char* start, const TensorDesc* desc, int axis
) noexcept nogil:
    """A tensor's axes from `axis` on."""
    cdef int64_t i, count = desc.shape[axis], step = desc.strides[axis]
    if axis + 1 == desc.rank and step == desc.itemsize:
        return count == 0 or entries.credit == 0 or save(entries, start, count * step)
    for i in range(count):
        if entries.credit == 0:
            break
        if axis + 1 == desc.rank:
            if not save(entries, start + i * step, desc.itemsize):
                return False
        elif not save_block(entries, start + i * step, desc, axis + 1):
            return False
    return True


cdef int save_views(KernelContext* context) noexcept nogil:
    """All of each input, whose rank is 1 or more."""
    cdef const Operand* view
    for view in operands_of(context)[:context.input_count]:
        if not save_block(<Entries*>context.user_data, <char*>view.chain.data, view.desc, 0):
            return GE_FAILED
    return GE_OK


cdef int save_rows(KernelContext* context) noexcept nogil:
    """From int64 indices and [length, inner...]. It leaves bad indices for the write to refuse."""
    cdef const Operand* operands = operands_of(context)
    cdef const TensorDesc* desc = operands[1].desc
    cdef int64_t index, length = desc.shape[0]
    cdef char* row
    for index in (<int64_t*>operands.chain.data)[:operands.desc.size]:
        if -length <= index < length:
            row = <char*>operands[1].chain.data + (index + length * (index < 0)) * desc.strides[0]
            if not save_block(<Entries*>context.user_data, row, desc, 1):
                return GE_FAILED
    return GE_OK


@cython.final
cdef class UndoLog:
    def __cinit__(self, Py_ssize_t position):
        self.position = position

    def __dealloc__(self):
        PyMem_RawFree(self.entries.buffer)

    @property
    def address(self):
        """The kernels' user_data. The int64 there is 0 when they have nothing more to do."""
        return <uintptr_t>&self.entries

    @property
    def saved_bytes(self):
        """In the latest run. Tests count cost by it."""
        return self.entries.used

    cdef void open(self, cnp.ndarray array) noexcept:
        self.entries.start, self.entries.used = cnp.PyArray_BYTES(array), 0
        self.entries.credit = self.entries.nbytes = cnp.PyArray_NBYTES(array)

    cdef void close(self, bint undoes) noexcept:
        cdef Piece piece
        cdef char* end = self.entries.buffer + self.entries.used
        while undoes and end != self.entries.buffer:
            memcpy(&piece, end - sizeof(Piece), sizeof(Piece))
            end -= sizeof(Piece) + piece.nbytes
            memcpy(piece.start, end, piece.nbytes)
        if self.entries.capacity > KEPT_BYTES:
            PyMem_RawFree(self.entries.buffer)
            self.entries.buffer, self.entries.capacity = NULL, 0


KERNELS = {"save_views": <uintptr_t>&save_views, "save_rows": <uintptr_t>&save_rows}
