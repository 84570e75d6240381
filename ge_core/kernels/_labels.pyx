"""Kernels that turn a tensor into Python objects, or strings into codes, without running any
Python code.

user_data is the labels. As in _python.pyx, each takes the GIL, and has a variant that lets go.
"""

cimport numpy as cnp
from cpython.dict cimport PyDict_Copy, PyDict_GetItemWithError
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uintptr_t

from ge_core._chain cimport (
    GE_FAILED,
    GE_OK,
    KernelContext,
    hold_gil,
    operands_of,
    release_gil,
    set_chain,
)
from ge_core.core._box cimport (
    Tensor,
    copy_to_array,
    drop_object,
    make_output,
    release_last_uses,
    tensor_of,
)

cnp.import_array()

ctypedef object (*Convert)(Tensor, object)
# Through this type Cython leaves an exception set, for the plan to pick up.
ctypedef int (*Unchecked)(KernelContext*) noexcept


cdef object as_rows(Tensor scores, labels):
    """From float32 scores, a dict for each row. `labels` is a dict with the keys, in order."""
    cdef const float* score = <float*>scores.data
    cdef int rank = scores.desc.rank
    cdef int64_t columns = len(<dict>labels)
    if not 1 <= rank <= 2 or scores.desc.shape[rank - 1] != columns:
        raise ValueError(f"it needs rows of {columns} scores, one for each label")
    cdef list rows = []
    cdef dict row
    for _ in range(scores.desc.size // columns):
        row = PyDict_Copy(labels)
        for label in <dict>labels:
            row[label] = score[0]
            score += 1
        rows.append(row)
    return rows


cdef object as_labels(Tensor codes, labels):
    """From int64 positions in `labels`, an array of objects."""
    array = copy_to_array(codes)
    return labels.take(array.ravel()).reshape(array.shape)


cdef int store(KernelContext* context, Convert convert) except -1:
    result = convert(tensor_of(operands_of(context)), <object>context.user_data)
    Py_INCREF(result)
    set_chain(operands_of(context)[1].chain, <void*>result, drop_object)
    release_last_uses(context)
    return 0


cdef int store_rows(KernelContext* context) except -1:
    return store(context, as_rows)


cdef int store_labels(KernelContext* context) except -1:
    return store(context, as_labels)


cdef bint holds_strings(value, tuple shape) except -1:
    """Whether it is a contiguous array of plain str objects, with the sizes that `shape` fixes."""
    if not cnp.PyArray_CheckExact(value) or cnp.PyArray_TYPE(value) != cnp.NPY_OBJECT:
        return False
    if not cnp.PyArray_ISCARRAY_RO(value) or shape is None or cnp.PyArray_NDIM(value) != len(shape):
        return False
    for axis, size in enumerate(shape):
        if type(size) is int and size != cnp.PyArray_DIM(value, axis):
            return False
    cdef PyObject** items = <PyObject**>cnp.PyArray_DATA(value)
    cdef int64_t i
    for i in range(cnp.PyArray_SIZE(value)):
        if items[i] == NULL or type(<object>items[i]) is not str:
            return False
    return True


cdef int store_codes(KernelContext* context) except -1:
    """From an array of strings, int64 codes. The labels are an ops.labels.Vocabulary."""
    cdef tuple vocabulary = <tuple>context.user_data
    codes, shape, check = vocabulary[0], vocabulary[1], vocabulary[2]
    texts = <object>operands_of(context).chain.data
    if not holds_strings(texts, shape):
        texts = cnp.PyArray_GETCONTIGUOUS(check(texts))
    cdef int64_t* out = <int64_t*>make_output(
        operands_of(context) + 1, cnp.PyArray_NDIM(texts), <int64_t*>cnp.PyArray_DIMS(texts)
    )
    if out == NULL:
        return -1
    cdef PyObject** items = <PyObject**>cnp.PyArray_DATA(texts)
    cdef PyObject* code
    cdef int64_t i, unknown = len(codes)
    for i in range(cnp.PyArray_SIZE(texts)):
        code = PyDict_GetItemWithError(codes, <object>items[i])
        out[i] = unknown if code == NULL else <object>code
    release_last_uses(context)
    return 0


cdef inline int run(KernelContext* context, Unchecked work, bint then_release) noexcept:
    hold_gil(context.run)
    cdef int status = GE_FAILED if work(context) else GE_OK
    if then_release:
        release_gil(context.run)
    return status


cdef int zip_map(KernelContext* context) noexcept:
    return run(context, <Unchecked>store_rows, False)


cdef int zip_map_then_release(KernelContext* context) noexcept:
    return run(context, <Unchecked>store_rows, True)


cdef int decode(KernelContext* context) noexcept:
    return run(context, <Unchecked>store_labels, False)


cdef int decode_then_release(KernelContext* context) noexcept:
    return run(context, <Unchecked>store_labels, True)


cdef int encode(KernelContext* context) noexcept:
    return run(context, <Unchecked>store_codes, False)


cdef int encode_then_release(KernelContext* context) noexcept:
    return run(context, <Unchecked>store_codes, True)


KERNELS = {
    "ZipMap": (<uintptr_t>&zip_map, <uintptr_t>&zip_map_then_release),
    "decode": (<uintptr_t>&decode, <uintptr_t>&decode_then_release),
    "encode": (<uintptr_t>&encode, <uintptr_t>&encode_then_release),
}
