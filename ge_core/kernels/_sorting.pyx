"""Kernels that run NumPy's own sorts and searches for extremes on contiguous [rows, length]."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_FAILED,
    GE_OK,
    KernelContext,
    Operand,
    TensorDesc,
    fail_with_text,
    operands_of,
)

cnp.import_array()

ctypedef int (*ArgLoop)(void* row, npy_intp count, npy_intp* position, void* array) noexcept nogil
ctypedef int (*Sort)(void* row, npy_intp count, void* array) noexcept nogil
ctypedef int (*ArgSort)(void* row, npy_intp* order, npy_intp count, void* array) noexcept nogil


cdef extern from "numpy/arrayobject.h" nogil:
    ctypedef struct PyArray_ArrFuncs:
        ArgLoop largest "argmax"
        ArgLoop smallest "argmin"
        Sort* sort
        ArgSort* argsort

    PyArray_ArrFuncs* PyDataType_GetArrFuncs(cnp.dtype descr)


cdef struct ArgParams:
    ArgLoop loop
    npy_intp count_from_end


cdef inline char* row_of(const Operand* operand, int64_t row) noexcept nogil:
    return <char*>operand.chain.data + row * operand.desc.shape[1] * operand.desc.itemsize


cdef int find_extremes(KernelContext* context) noexcept nogil:
    cdef const ArgParams* params = <ArgParams*>context.user_data
    cdef const Operand* operands = operands_of(context)
    cdef npy_intp* positions = <npy_intp*>operands[1].chain.data
    cdef int64_t row, length = operands[0].desc.shape[1]
    for row in range(operands[0].desc.shape[0]):
        params.loop(row_of(operands, row), length, &positions[row], NULL)
        if params.count_from_end:
            positions[row] = length - 1 - positions[row]
    return GE_OK


cdef int out_of_memory() noexcept nogil:
    fail_with_text("there is no memory to sort in")
    return GE_FAILED


cdef int sort_rows(KernelContext* context) noexcept nogil:
    """Sorts its one operand in place. user_data is the function."""
    cdef const Operand* rows = operands_of(context)
    cdef int64_t row
    for row in range(rows.desc.shape[0]):
        if (<Sort>context.user_data)(row_of(rows, row), rows.desc.shape[1], NULL) < 0:
            return out_of_memory()
    return GE_OK


cdef int order_rows(KernelContext* context) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    cdef const TensorDesc* desc = operands[0].desc
    cdef npy_intp* order
    cdef int64_t row, i
    for row in range(desc.shape[0]):
        order = <npy_intp*>row_of(operands + 1, row)
        for i in range(desc.shape[1]):
            order[i] = i
        if (<ArgSort>context.user_data)(row_of(operands, row), order, desc.shape[1], NULL) < 0:
            return out_of_memory()
    return GE_OK


KERNELS = {
    "find_extremes": <uintptr_t>&find_extremes,
    "sort": <uintptr_t>&sort_rows,
    "argsort": <uintptr_t>&order_rows,
}


def extreme_params(cnp.dtype dtype not None, bint largest, bint count_from_end):
    cdef PyArray_ArrFuncs* functions = PyDataType_GetArrFuncs(dtype)
    cdef ArgParams params = ArgParams(functions.smallest, count_from_end)
    if largest:
        params.loop = functions.largest
    return (<char*>&params)[:sizeof(params)]


def sort_address(cnp.dtype dtype not None, bint gives_order, bint stable):
    """0 if this NumPy doesn't expose it."""
    cdef PyArray_ArrFuncs* functions = PyDataType_GetArrFuncs(dtype)
    cdef int kind = cnp.NPY_MERGESORT if stable else cnp.NPY_QUICKSORT
    return <uintptr_t>functions.argsort[kind] if gives_order else <uintptr_t>functions.sort[kind]
