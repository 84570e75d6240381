# Sums along strided axes, whose rounding error grows with the logarithm of their length.
#
# NumPy's `add` loop sums an innermost axis in pairs. Along the other axes, at most BLOCK_TERMS
# terms are added one after another: a longer range is halved, and the halves' sums are added.

from libc.stdint cimport int64_t

from ge_core._chain cimport GE_MAX_RANK
from ge_core.kernels._loops cimport LoopParams


cdef struct Summation:
    const LoopParams* add  # borrowed
    int rank               # 1 or more
    int64_t itemsize
    int64_t shape[GE_MAX_RANK]  # none is 0
    int64_t source_steps[GE_MAX_RANK]  # bytes
    int64_t total_steps[GE_MAX_RANK]   # bytes; 0 along the axes to sum


# The scratch memory that `sum_into` needs. It is 0 if the sums are too short to be halved.
cdef int64_t scratch_bytes(const Summation* summation) noexcept nogil
# Adds the sums to `total`.
cdef void sum_into(Summation* summation, char* source, char* total, char* scratch) noexcept nogil
