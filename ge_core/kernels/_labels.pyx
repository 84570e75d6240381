"""Kernels that turn a tensor into Python objects, without running any Python code.

user_data is the labels. As in _python.pyx, each takes the GIL, and has a variant that lets go.
"""

cimport numpy as cnp
from cpython.dict cimport PyDict_Copy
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
from ge_core.core._box cimport Tensor, copy_to_array, drop_object, release_last_uses, tensor_of

cnp.import_array()

ctypedef object (*Convert)(Tensor, object)
# Through this type Cython leaves an exception set, for the plan to pick up.
ctypedef int (*UncheckedStore)(KernelContext*, Convert) noexcept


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


cdef inline int run(KernelContext* context, Convert convert, bint then_release) noexcept:
    hold_gil(context.run)
    cdef int status = GE_FAILED if (<UncheckedStore>store)(context, convert) else GE_OK
    if then_release:
        release_gil(context.run)
    return status


cdef int zip_map(KernelContext* context) noexcept:
    return run(context, as_rows, False)


cdef int zip_map_then_release(KernelContext* context) noexcept:
    return run(context, as_rows, True)


cdef int decode(KernelContext* context) noexcept:
    return run(context, as_labels, False)


cdef int decode_then_release(KernelContext* context) noexcept:
    return run(context, as_labels, True)


KERNELS = {
    "ZipMap": (<uintptr_t>&zip_map, <uintptr_t>&zip_map_then_release),
    "decode": (<uintptr_t>&decode, <uintptr_t>&decode_then_release),
}
