# For modules that define ufuncs of their own. The numpy engine runs them like NumPy's.

from numpy cimport npy_intp


cdef inline char* at(char** args, const npy_intp* steps, int operand, npy_intp i) noexcept nogil:
    return args[operand] + i * steps[operand]


# `loops` maps types such as "dd->d" to (address of the loop, its data).
cdef object make_ufunc(bytes name, dict loops, bytes signature=*)
