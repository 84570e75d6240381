# The guards of a trace: a list of steps, each of which fetches one object and checks it.
#
# - Row i fetches from an earlier slot, and fills slot ROOT_COUNT + i if anything looks there. The
#   roots are the call's arguments and its keywords. The slots of constants are always filled.
# - A slot owns its object, and every fetch checks its holder's type. So no state of a user's
#   objects, and no other thread, can make a step read freed memory.
# - A Reads never changes, except for its lanes' spare slots (see _lanes.pxd), and for what
#   steps remember of dicts, which have versions only where there is a GIL.

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t


cpdef enum Fetch:
    CONSTANT   # the key itself
    AGAIN      # the holder itself, for one more check
    ENTRY      # of a dict
    ITEM       # of a tuple, list or deque
    LENGTH
    KEYS       # of a dict, as a tuple
    CELL       # its contents
    VARS       # an object's __dict__
    LOOKUP     # in a class and its bases
    ATTRIBUTE  # with no __getattr__ or __getattribute__ of the user's
    COMPUTE    # the key is (function, slots of its arguments)

cpdef enum Check:
    NOTHING
    IDENTITY
    TYPE
    EQUAL      # in type and bits, also inside tuples and arrays
    CODE       # a function's; expected is (code, globals)
    FROZEN     # this very array, still read-only down to its last base
    INPUT      # of this type, and fit to be a tensor
    WRITABLE   # with no two elements in one place; expected says whether it is plainly in C order
    # These two keep nothing alive.
    CHECKSUM
    ADDRESS
    # For these, expected is a tuple of slots.
    SAME
    OTHER      # none of them
    APART      # an array that overlaps none of them


# A row that has work to do. It borrows its objects from the row.
cdef struct Step:
    Fetch fetch
    Check check
    bint is_kept, may_skip
    Py_ssize_t holder, slot
    PyObject* key
    PyObject* expected
    uint64_t version  # if it may skip: of a dict in which it has found `expected` itself, or 0


@cython.final
cdef class Reads:
    cdef tuple rows
    cdef Step* steps  # [step_count] owned
    cdef Py_ssize_t step_count
    cdef list lanes   # of spares, each with cleared slots or None
    cdef readonly tuple inputs  # the slots of the plan's inputs that follow the arguments'
    cdef readonly tuple object_inputs  # which of those are passed as objects
    cdef readonly object guards  # what it was made from
    cdef readonly uint64_t number

    # The slots, or None if a check fails.
    cdef tuple run(self, tuple args, dict kwargs)
    cdef void give_back(self, tuple slots) noexcept
    cdef tuple new_slots(self, tuple args, dict kwargs)


cpdef bint are_alike(a, b) except -1
cpdef object fetch_from(holder, Fetch fetch, key)
cpdef bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept
