# The integer program of a plan with open sizes. It checks the plan's guards, and works out its
# shapes, strides, offsets and parameters.
#
# - The first registers hold the call's sizes. Each instruction then fills the next one, from
#   earlier ones.
# - A Program never changes, so any thread may run it, with or without the GIL.
# - Overflow counts as a guard that fails, so no wrapped size reaches a kernel.

cimport cython
from libc.stdint cimport int32_t, int64_t


cpdef enum Code:
    CONSTANT
    ADD
    MULTIPLY
    DIVIDE  # rounds down
    MIN
    MAX
    # Guards.
    EQUAL
    AT_MOST
    IS_ZERO
    IS_NOT_ZERO
    IS_NOT_NEGATIVE

cdef struct Instruction:
    int64_t a  # a register, or the constant
    int32_t b  # a register
    int32_t code


@cython.final
cdef class Program:
    cdef Instruction* instructions  # [register_count - size_count] owned
    cdef readonly Py_ssize_t size_count, register_count
    cdef readonly bint is_pinned    # whether its guards allow only one call's sizes

    # Whether the guards hold. If so, it has filled the registers.
    cdef bint run(self, const int64_t* sizes, int64_t* registers) noexcept nogil
