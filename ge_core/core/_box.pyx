"""Allocates, shares and releases the values that chains own."""

cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc, PyMem_RawRealloc
from cpython.ref cimport PyObject
from libc.string cimport memcmp, memcpy
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_FAILED,
    GE_OBJECT,
    fail,
    hold_gil,
    is_last_use,
    operands_of,
    release_gil,
    set_chain,
)
from ge_core.core._pool cimport atomic_add

from ge_core import _chain

cnp.import_array()


cdef extern from "Python.h" nogil:
    void Py_IncRef(PyObject* value)
    void Py_DecRef(PyObject* value)


cdef extern from "Python.h":
    # Declared so that Cython raises the exception, if one is set.
    void* raise_pending "PyErr_Occurred"() except *


cdef double MAX_BYTES = 1LL << 40
cdef void* MEMORY_ERROR = <void*>MemoryError
cdef void* VALUE_ERROR = <void*>ValueError
cdef int[GE_OBJECT + 1] TYPE_NUMBERS
for _dtype, _code in _chain.DTYPE_CODES.items():
    TYPE_NUMBERS[_code] = _dtype.num


cdef void drop_box(void* box) noexcept nogil:
    if atomic_add(&(<Box*>box).references, -1) == 0:
        PyMem_RawFree(box)


cdef void drop_object(void* value) noexcept nogil:
    Py_DecRef(<PyObject*>value)


cdef int refuse(const char* reason) noexcept nogil:
    fail(VALUE_ERROR, reason)
    return GE_FAILED


cdef char* out_of_memory() noexcept nogil:
    fail(MEMORY_ERROR, "there is no memory for a tensor of run-time size")
    return NULL


cdef char* make_output(const Operand* output, int rank, const int64_t* shape) noexcept nogil:
    cdef const TensorDesc* planned = output.desc
    cdef int64_t size = 1
    cdef double extent = planned.itemsize
    cdef int axis
    if rank == 0:
        shape = &size  # NumPy gives NULL, which even an empty memcpy may not take
    if planned.rank != BOXED:
        if rank == planned.rank and memcmp(shape, planned.shape, rank * sizeof(int64_t)) == 0:
            return <char*>output.chain.data
        fail(VALUE_ERROR, "the operands' run-time shapes don't fit their fixed ones")
        return NULL
    if rank > GE_MAX_RANK:
        fail(VALUE_ERROR, "the result has too many axes")
        return NULL
    for axis in range(rank):
        size *= shape[axis]
        extent *= max(shape[axis], 1)
    cdef Box* box = NULL
    if extent <= MAX_BYTES:
        box = <Box*>PyMem_RawMalloc(sizeof(Box) + size * planned.itemsize)
    if box == NULL:
        return out_of_memory()
    box.desc = TensorDesc(planned.dtype, rank, planned.itemsize, size, &box.shape[0], NULL, 0)
    memcpy(box.shape, shape, rank * sizeof(int64_t))
    box.references, box.capacity = 1, size * planned.itemsize
    set_chain(output.chain, box, drop_box)
    return <char*>(box + 1)


cdef char* resize_output(const Operand* output, int64_t rows) noexcept nogil:
    cdef Box* box = <Box*>output.chain.data
    cdef int64_t capacity, row_size = 1
    cdef int axis
    for axis in range(1, box.desc.rank):
        row_size *= box.shape[axis]
    if <double>rows * row_size * box.desc.itemsize > MAX_BYTES:
        return out_of_memory()
    if rows * row_size * box.desc.itemsize > box.capacity:
        capacity = max(rows * row_size * box.desc.itemsize, 2 * box.capacity)
        box = <Box*>PyMem_RawRealloc(box, sizeof(Box) + capacity)
        if box == NULL:
            return out_of_memory()
        output.chain.data = box
        box.desc.shape, box.capacity = &box.shape[0], capacity
    box.shape[0], box.desc.size = rows, rows * row_size
    return <char*>(box + 1)


cdef void share(RunInfo* run, Chain* target, void* value, int dtype) noexcept nogil:
    if dtype == GE_OBJECT:
        hold_gil(run)
        Py_IncRef(<PyObject*>value)
        set_chain(target, value, drop_object)
    else:
        atomic_add(&(<Box*>value).references, 1)
        set_chain(target, value, drop_box)


cdef void release(RunInfo* run, Chain* chain, int dtype) noexcept nogil:
    if chain.deleter != NULL:
        if dtype == GE_OBJECT:
            hold_gil(run)
        set_chain(chain, NULL, NULL)


cdef void release_last_uses(KernelContext* context) noexcept nogil:
    """Leaves the GIL released if it found it so."""
    cdef const Operand* operands = operands_of(context)
    cdef bint was_released = context.run.released_thread != NULL
    cdef int i
    for i in range(context.input_count + context.output_count):
        if is_last_use(context.run, &operands[i]):
            release(context.run, operands[i].chain, operands[i].desc.dtype)
    if was_released:
        release_gil(context.run)


cdef object copy_to_array(Tensor tensor):
    cdef const TensorDesc* desc = tensor.desc
    array = cnp.PyArray_SimpleNew(desc.rank, <npy_intp*>desc.shape, TYPE_NUMBERS[desc.dtype])
    if desc.size:
        memcpy(cnp.PyArray_DATA(array), tensor.data, desc.size * desc.itemsize)
    return array


cdef int copy_from_array(const Operand* output, array) except -1:
    cdef char* data = make_output(
        output, cnp.PyArray_NDIM(array), <int64_t*>cnp.PyArray_DIMS(array)
    )
    if data == NULL:
        raise_pending()
    memcpy(data, cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))
    return 0
