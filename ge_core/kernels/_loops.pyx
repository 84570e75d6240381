"""Kernels that drive inner loops: NumPy's own, and those of ours that share their signature.

Operands arrive broadcast to one shape of rank 1 or more, aligned and in native byte order.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_SetString
from libc.stdint cimport int64_t, uintptr_t
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_FAILED,
    GE_MAX_RANK,
    GE_OK,
    KernelContext,
    Operand,
    operands_of,
)
from ge_core.kernels._strided cimport advance, start_walk

cnp.import_array()


cdef extern from "platform.h" nogil:
    bint ge_exception_pending()


cdef extern from "numpy/ufuncobject.h" nogil:
    ctypedef struct PyUFuncObject:
        int nargs
        int ntypes
        InnerLoop* functions
        void** data
        const char* types


cdef enum:
    MAX_OPERANDS = 64  # NumPy's own limit
    MAX_CORE_AXES = MAX_OPERANDS * GE_MAX_RANK  # in all

cdef struct CoreLoopParams:
    LoopParams inner
    int outer_rank
    int size_count  # of the signature's distinct core dimensions, whose sizes follow this struct


cdef inline int run_flat(KernelContext* context, int count) noexcept nogil:
    cdef const LoopParams* params = <LoopParams*>context.user_data
    cdef const Operand* operands = operands_of(context)
    cdef char* pointers[3]
    cdef npy_intp steps[3]
    cdef int i
    for i in range(count):
        pointers[i] = <char*>operands[i].chain.data
        steps[i] = operands[i].desc.strides[0]
    params.loop(pointers, <npy_intp*>&operands[count - 1].desc.size, steps, params.data)
    return GE_OK


cdef int map_flat_unary(KernelContext* context) noexcept nogil:
    return run_flat(context, 2)


cdef int map_flat_binary(KernelContext* context) noexcept nogil:
    return run_flat(context, 3)


cdef int map_flat_checked(KernelContext* context) noexcept nogil:
    run_flat(context, context.input_count + context.output_count)
    return GE_FAILED if ge_exception_pending() else GE_OK


cdef void map_binary_planes(
    const LoopParams* params, const Operand* operands, npy_intp* steps
) noexcept nogil:
    """Steps from row to row in registers. On short rows a general walk costs more than the loop."""
    cdef int axis = operands.desc.rank - 2
    cdef int64_t row, rows = operands.desc.shape[axis], a = operands[0].desc.strides[axis]
    cdef int64_t b = operands[1].desc.strides[axis], out = operands[2].desc.strides[axis]
    cdef npy_intp* length = <npy_intp*>&operands.desc.shape[axis + 1]
    cdef char* planes[3]
    cdef char* arguments[3]
    cdef int64_t index[GE_MAX_RANK]
    start_walk(operands, 3, 1, axis, planes, index)
    while True:
        for row in range(rows):
            arguments[0], arguments[1] = planes[0] + row * a, planes[1] + row * b
            arguments[2] = planes[2] + row * out
            params.loop(arguments, length, steps, params.data)
        if not advance(operands, 3, 1, axis, planes, index):
            return


cdef int map_strided(KernelContext* context) noexcept nogil:
    cdef const LoopParams* params = <LoopParams*>context.user_data
    cdef const Operand* operands = operands_of(context)
    cdef int i, count = context.input_count + context.output_count
    cdef int inner = operands[0].desc.rank - 1
    cdef char* pointers[MAX_OPERANDS]
    cdef char* arguments[MAX_OPERANDS]
    cdef npy_intp steps[MAX_OPERANDS]
    cdef int64_t index[GE_MAX_RANK]
    if operands[0].desc.size == 0:
        return GE_OK
    for i in range(count):
        steps[i] = operands[i].desc.strides[inner]
    if count == 3 and inner:
        map_binary_planes(params, operands, steps)
        return GE_OK
    start_walk(operands, count, 1, inner, pointers, index)
    while True:
        for i in range(count):  # some loops move the pointers that they are given
            arguments[i] = pointers[i]
        params.loop(arguments, <npy_intp*>&operands[0].desc.shape[inner], steps, params.data)
        if not advance(operands, count, 1, inner, pointers, index):
            return GE_OK


cdef int map_checked(KernelContext* context) noexcept nogil:
    """For loops that report by setting a Python exception, which is left for the caller."""
    map_strided(context)
    return GE_FAILED if ge_exception_pending() else GE_OK


cdef int map_cores(KernelContext* context) noexcept nogil:
    """Runs a gufunc's loop. Each operand has the shared outer axes, then its own core axes."""
    cdef const CoreLoopParams* params = <CoreLoopParams*>context.user_data
    cdef const Operand* operands = operands_of(context)
    cdef int i, axis, count = context.input_count + context.output_count
    cdef int inner = params.outer_rank - 1, step_count = count
    cdef char* pointers[MAX_OPERANDS]
    cdef char* arguments[MAX_OPERANDS]
    cdef npy_intp steps[MAX_OPERANDS + MAX_CORE_AXES]
    cdef npy_intp sizes[1 + MAX_CORE_AXES]
    cdef int64_t index[GE_MAX_RANK]
    sizes[0] = operands[0].desc.shape[inner]
    for i in range(params.size_count):
        sizes[1 + i] = (<const npy_intp*>(params + 1))[i]
    for i in range(count):
        steps[i] = operands[i].desc.strides[inner]
        for axis in range(params.outer_rank, operands[i].desc.rank):
            steps[step_count] = operands[i].desc.strides[axis]
            step_count += 1
    start_walk(operands, count, 1, inner, pointers, index)
    while True:
        for i in range(count):
            arguments[i] = pointers[i]
        params.inner.loop(arguments, sizes, steps, params.inner.data)
        if not advance(operands, count, 1, inner, pointers, index):
            return GE_FAILED if ge_exception_pending() else GE_OK


ctypedef fused integer:
    cnp.int8_t
    cnp.int16_t
    cnp.int32_t
    cnp.int64_t
    cnp.uint8_t
    cnp.uint16_t
    cnp.uint32_t
    cnp.uint64_t


cdef void divide_truncating(
    char** args, const npy_intp* counts, const npy_intp* steps, integer* _
) noexcept nogil:
    """ONNX's integer division, which NumPy lacks: it rounds toward zero."""
    cdef integer a, b
    cdef npy_intp i
    for i in range(counts[0]):
        a = (<integer*>(args[0] + i * steps[0]))[0]
        b = (<integer*>(args[1] + i * steps[1]))[0]
        if b == 0:
            with gil:
                PyErr_SetString(ZeroDivisionError, "integer division by zero")
            return
        # The processor traps on the lowest integer divided by -1.
        if <integer>-1 < <integer>1 and b == <integer>-1:
            a = <integer>(0 - <cnp.uint64_t>a)
        else:
            a = a // b
        (<integer*>(args[2] + i * steps[2]))[0] = a


KERNELS = {
    "map_flat_unary": <uintptr_t>&map_flat_unary,
    "map_flat_binary": <uintptr_t>&map_flat_binary,
    "map_flat_checked": <uintptr_t>&map_flat_checked,
    "map_strided": <uintptr_t>&map_strided,
    "map_checked": <uintptr_t>&map_checked,
    "map_cores": <uintptr_t>&map_cores,
}

TRUNCATING_DIVISIONS = {
    "int8": <uintptr_t>&divide_truncating[cnp.int8_t],
    "int16": <uintptr_t>&divide_truncating[cnp.int16_t],
    "int32": <uintptr_t>&divide_truncating[cnp.int32_t],
    "int64": <uintptr_t>&divide_truncating[cnp.int64_t],
    "uint8": <uintptr_t>&divide_truncating[cnp.uint8_t],
    "uint16": <uintptr_t>&divide_truncating[cnp.uint16_t],
    "uint32": <uintptr_t>&divide_truncating[cnp.uint32_t],
    "uint64": <uintptr_t>&divide_truncating[cnp.uint64_t],
}


def find_loop(cnp.ufunc ufunc not None, dtypes):
    """The address and data of the ufunc's loop for exactly these dtypes, or None."""
    cdef PyUFuncObject* table = <PyUFuncObject*>ufunc
    cdef int loop, i
    cdef const char* types
    for loop in range(table.ntypes):
        types = table.types + loop * table.nargs
        for i in range(table.nargs):
            if not cnp.PyArray_EquivTypenums(types[i], dtypes[i].num):
                break
        else:
            if table.functions[loop] != NULL:
                return (
                    <uintptr_t>table.functions[loop],
                    <uintptr_t>table.data[loop] if table.data != NULL else 0,
                )
    return None


def loop_params(uintptr_t address, uintptr_t data):
    cdef LoopParams params = LoopParams(<InnerLoop>address, <void*>data)
    return (<char*>&params)[:sizeof(params)]


def core_loop_params(uintptr_t address, uintptr_t data, int outer_rank, int size_count):
    """The sizes must follow, as int64."""
    cdef LoopParams inner = LoopParams(<InnerLoop>address, <void*>data)
    cdef CoreLoopParams params = CoreLoopParams(inner, outer_rank, size_count)
    return (<char*>&params)[:sizeof(params)]
