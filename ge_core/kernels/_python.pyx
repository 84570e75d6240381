"""Kernels that call Python functions.

Each takes the GIL if the run has let go of it, and then keeps it, so a stretch of them takes it
once. The last before native work is a variant that lets go again.
"""

cimport numpy as cnp
from cpython.ref cimport Py_XDECREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport uintptr_t
from numpy cimport npy_intp

from ge_core._chain cimport (
    GE_FAILED,
    GE_OBJECT,
    GE_OK,
    KernelContext,
    Operand,
    TensorDesc,
    hold_gil,
    is_last_use,
    operands_of,
    release_gil,
    set_chain,
)
from ge_core.core._box cimport (
    copy_from_array,
    copy_to_array,
    drop_object,
    release_last_uses,
    tensor_of,
)

cnp.import_array()


cdef extern from "Python.h":
    PyObject* PyObject_Vectorcall(PyObject* function, PyObject** args, size_t count, void* names)
    size_t PY_VECTORCALL_ARGUMENTS_OFFSET
    PyObject* Py_None


cdef enum:
    STACK_ARGUMENTS = 8


cdef inline PyObject* object_in(const Operand* operand) noexcept:
    return <PyObject*>operand.chain.data if operand.chain.data != NULL else Py_None


cdef object argument_from(const Operand* operand):
    """A tensor is copied, since the function may keep it and the arena will be reused."""
    if operand.desc.dtype == GE_OBJECT:
        return <object>object_in(operand)
    cdef cnp.ndarray array = copy_to_array(tensor_of(operand))
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef object call_with_any(function, const Operand* operands, int count):
    arguments = []
    for i in range(count):
        arguments.append(argument_from(&operands[i]))
    return function(*arguments)


cdef inline PyObject* call(KernelContext* context, PyObject* function) noexcept:
    """A new reference, or NULL with the exception left set."""
    cdef const Operand* operands = operands_of(context)
    cdef int i, count = context.input_count
    cdef PyObject* stack[1 + STACK_ARGUMENTS]
    cdef PyObject* result
    cdef bint plain = count <= STACK_ARGUMENTS
    for i in range(count if plain else 0):
        plain &= operands[i].desc.dtype == GE_OBJECT
        stack[1 + i] = object_in(&operands[i])
    if plain:
        result = PyObject_Vectorcall(
            function, stack + 1, count | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL
        )
    else:
        result = (<UncheckedCall>call_with_any)(function, operands, count)
    if result != NULL:
        for i in range(count):
            if is_last_use(context.run, &operands[i]):
                set_chain(operands[i].chain, NULL, NULL)
    return result


# Through these types Cython leaves an exception set, for the plan to pick up, and doesn't print it.
ctypedef PyObject* (*UncheckedCall)(PyObject*, const Operand*, int) noexcept
ctypedef int (*UncheckedStore)(KernelContext*, PyObject*) noexcept


cdef int for_object(KernelContext* context) noexcept:
    """user_data is the function. Its result goes into the one output chain."""
    hold_gil(context.run)
    cdef PyObject* result = call(context, <PyObject*>context.user_data)
    if result == NULL:
        return GE_FAILED
    cdef const Operand* output = operands_of(context) + context.input_count
    if is_last_use(context.run, output):
        Py_XDECREF(result)
    else:
        set_chain(output.chain, result, drop_object)
    return GE_OK


cdef bint is_exactly(value, dtype, const TensorDesc* desc) noexcept:
    return (
        cnp.PyArray_CheckExact(value)
        and <void*>cnp.PyArray_DESCR(value) == <void*>dtype
        and cnp.PyArray_ISCARRAY_RO(value)
        and cnp.PyArray_NDIM(value) == desc.rank
        and cnp.PyArray_CompareLists(cnp.PyArray_DIMS(value), <npy_intp*>desc.shape, desc.rank)
    )


cdef list planned_shapes(KernelContext* context):
    """Of the outputs in this call. None for a Box."""
    cdef const TensorDesc* desc
    shapes = []
    for i in range(context.output_count):
        desc, shape = operands_of(context)[context.input_count + i].desc, []
        for axis in range(desc.rank):
            shape.append(desc.shape[axis])
        shapes.append(None if desc.rank < 0 else tuple(shape))
    return shapes


cdef int store_tensors(KernelContext* context, result) except -1:
    cdef const Operand* outputs = operands_of(context) + context.input_count
    cdef int i
    _, conform, dtypes, several = <tuple>context.user_data
    arrays = result if several else (result,)
    if type(arrays) is list:  # which another thread could change once it has been checked
        arrays = tuple(arrays)
    cdef bint is_ready = type(arrays) is tuple and len(arrays) == len(dtypes)
    for i in range(len(dtypes) if is_ready else 0):
        is_ready &= is_exactly(arrays[i], dtypes[i], outputs[i].desc)
    for i, array in enumerate(arrays if is_ready else conform(result, planned_shapes(context))):
        copy_from_array(&outputs[i], array)
    release_last_uses(context)
    return 0


cdef int for_tensors(KernelContext* context) noexcept:
    """user_data is (function, conform, the outputs' dtypes, whether the result is a sequence).

    `conform(result, planned shapes)` gives a contiguous array for each output, or raises.
    """
    hold_gil(context.run)
    cdef PyObject* result = call(context, PyTuple_GET_ITEM(<object>context.user_data, 0))
    if result == NULL:
        return GE_FAILED
    cdef int stored = (<UncheckedStore>store_tensors)(context, result)
    Py_XDECREF(result)
    return GE_OK if stored == 0 else GE_FAILED


cdef int for_object_then_release(KernelContext* context) noexcept:
    cdef int status = for_object(context)
    release_gil(context.run)
    return status


cdef int for_tensors_then_release(KernelContext* context) noexcept:
    cdef int status = for_tensors(context)
    release_gil(context.run)
    return status


KERNELS = {
    "for_object": (<uintptr_t>&for_object, <uintptr_t>&for_object_then_release),
    "for_tensors": (<uintptr_t>&for_tensors, <uintptr_t>&for_tensors_then_release),
}
