# For kernels whose user_data is a Frame. Between the two calls, the body may be run.

from ge_core._chain cimport KernelContext
from ge_core._sched cimport ExecutionData


# Binds it to its externals and to the workspace, and hands it the record of the GIL.
cdef ExecutionData* enter_body(KernelContext* context, int index) noexcept nogil
cdef int leave_body(KernelContext* context, int index, int status) noexcept nogil
