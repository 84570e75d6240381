"""One lock for the process, by which kernels that can't overlap take turns.

Nobody waits for it with the GIL, since its holder may need that.
"""

from libc.stdint cimport uintptr_t

from ge_core._chain cimport Kernel, KernelContext

import os


cdef extern from "platform.h" nogil:
    ctypedef struct ge_mutex:
        pass
    void ge_init_mutex(ge_mutex* mutex)
    void ge_lock(ge_mutex* mutex)
    void ge_unlock(ge_mutex* mutex)


cdef ge_mutex turn

ge_init_mutex(&turn)
os.register_at_fork(after_in_child=lambda: ge_init_mutex(&turn))


cdef int fire_in_turn(KernelContext* context, Kernel kernel) noexcept nogil:
    """For a native kernel, which runs without the GIL."""
    ge_lock(&turn)
    cdef int status = kernel(context)
    ge_unlock(&turn)
    return status


FIRE_IN_TURN = <uintptr_t>&fire_in_turn


def call_in_turn(function, /, *args):
    with nogil:
        ge_lock(&turn)
    try:
        return function(*args)
    finally:
        ge_unlock(&turn)
