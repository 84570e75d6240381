"""Kernels that sort, or search for extremes, in contiguous [rows, length]. Long rows go to NumPy's
own functions."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_FAILED,
    GE_FLOAT32,
    GE_FLOAT64,
    GE_OK,
    KernelContext,
    Operand,
    TensorDesc,
    fail_with_text,
    operands_of,
)

cnp.import_array()

cdef enum:
    # The longest row that is searched here. A call of NumPy's function costs about as much.
    SHORT_ROW = 16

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
    bint largest
    bint count_from_end

ctypedef fused real:
    float
    double


cdef inline char* row_of(const Operand* operand, int64_t row) noexcept nogil:
    return <char*>operand.chain.data + row * operand.desc.shape[1] * operand.desc.itemsize


cdef inline void search_short_rows(
    const real* x, const TensorDesc* desc, npy_intp* positions, bint largest
) noexcept nogil:
    """As in NumPy, the first NaN is the extreme. No branch depends on the order of the numbers."""
    cdef int64_t row, i, place, length = desc.shape[1]
    cdef real best, value, total, sign = 1 if largest else -1
    for row in range(desc.shape[0]):
        best = total = x[0] * sign
        place = 0
        for i in range(1, length):
            value = x[i] * sign
            place += (i - place) & -<int64_t>(value > best)
            best = best if best > value else value
            total += value
        for i in range(length if total != total else 0):
            if x[i] != x[i]:
                place = i
                break
        positions[row] = place
        x += length


cdef int find_extremes(KernelContext* context) noexcept nogil:
    cdef const ArgParams* params = <ArgParams*>context.user_data
    cdef const Operand* operands = operands_of(context)
    cdef npy_intp* positions = <npy_intp*>operands[1].chain.data
    cdef int64_t row, length = operands[0].desc.shape[1]
    cdef const TensorDesc* desc = operands[0].desc
    if length <= SHORT_ROW and desc.dtype == GE_FLOAT32:
        search_short_rows(<float*>operands.chain.data, desc, positions, params.largest)
    elif length <= SHORT_ROW and desc.dtype == GE_FLOAT64:
        search_short_rows(<double*>operands.chain.data, desc, positions, params.largest)
    else:
        for row in range(desc.shape[0]):
            params.loop(row_of(operands, row), length, &positions[row], NULL)
    for row in range(desc.shape[0] if params.count_from_end else 0):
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
    cdef ArgParams params = ArgParams(functions.smallest, largest, count_from_end)
    if largest:
        params.loop = functions.largest
    return (<char*>&params)[:sizeof(params)]


def sort_address(cnp.dtype dtype not None, bint gives_order, bint stable):
    """0 if this NumPy doesn't expose it."""
    cdef PyArray_ArrFuncs* functions = PyDataType_GetArrFuncs(dtype)
    cdef int kind = cnp.NPY_MERGESORT if stable else cnp.NPY_QUICKSORT
    return <uintptr_t>functions.argsort[kind] if gives_order else <uintptr_t>functions.sort[kind]
