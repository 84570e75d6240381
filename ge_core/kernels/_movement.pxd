# The work of the gather and scatter kernels, on contiguous data, for _dynamic to share.

from libc.stdint cimport int64_t

from ge_core._chain cimport KernelContext
from ge_core.core._box cimport Tensor


# The source is [outer, length, inner]. The indices are int32 or int64, from `lowest` up.
cdef int gather_rows(
    char* target, Tensor source, int64_t outer, int64_t length,
    int64_t inner, Tensor indices, int64_t lowest,
) noexcept nogil
# The target is [length, inner]. The indices are int64, and there is a row for each.
cdef int scatter_rows(
    KernelContext* context, char* target, int64_t length, int64_t inner, Tensor indices, Tensor rows
) noexcept nogil
