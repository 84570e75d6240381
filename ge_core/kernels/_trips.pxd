# What machine code that takes a loop's trips needs of its kernel.

from ge_core._chain cimport KernelContext
from ge_core.kernels._control cimport Progress


cdef Progress* progress_of(KernelContext* context) noexcept nogil
# Between a loop's trips: shows its progress, and looks for cancellation and signals.
cdef int pause(KernelContext* context) noexcept nogil
