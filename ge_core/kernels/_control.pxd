# For kernels whose user_data is a Frame. Between entering a body and leaving it, it may be run.

from libc.stdint cimport int64_t

from ge_core._chain cimport KernelContext
from ge_core._sched cimport ExecutionData


# How far a loop has come. Machine code that takes its trips reads and writes this.
cdef struct Progress:
    int64_t trip, trips  # the next one, and the most that there may be
    const int64_t* registers


# Binds it to its externals and to the workspace, and then resumes it.
cdef ExecutionData* enter_body(KernelContext* context, int index) noexcept nogil
# Hands it the record of the GIL.
cdef ExecutionData* resume_body(KernelContext* context, int index) noexcept nogil
cdef int leave_body(KernelContext* context, int index, int status) noexcept nogil
cdef Progress* progress_of(KernelContext* context) noexcept nogil
# Between a loop's trips: shows its progress, and looks for cancellation and signals.
cdef int pause(KernelContext* context) noexcept nogil
