# An inner loop with NumPy's signature, as `loop_params` packs it for a kernel's user_data.

from numpy cimport npy_intp


cdef extern from "numpy/ufuncobject.h" nogil:
    ctypedef void (*InnerLoop "PyUFuncGenericFunction")(
        char** args, const npy_intp* counts, const npy_intp* steps, void* data
    ) noexcept nogil


cdef struct LoopParams:
    InnerLoop loop
    void* data
