"""The arguments of a traced function's call, and copies of them for a call that is put off."""

cimport cython
cimport numpy as cnp

from ge_core.core._layout cimport copy_alike

import numpy as np

cnp.import_array()


@cython.final
cdef class Arguments(Signature):
    pass


cdef object frozen_copy(cnp.ndarray array):
    """A read-only copy. It is in C order only if the array is, or if that doesn't matter."""
    if cnp.PyArray_IS_C_CONTIGUOUS(array) or is_read_in_place(array):
        copy = copy_alike(array)
    elif cnp.PyArray_NDIM(array) == 1:
        copy = array.copy()
    else:  # its own gaps may be huge
        copy = np.stack([array.copy()] * 2, -1)[..., 0]
    cnp.PyArray_CLEARFLAGS(copy, cnp.NPY_ARRAY_WRITEABLE)
    return copy
