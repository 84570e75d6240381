# Lanes give each thread its own copy of what a warm call writes, on free-threaded Python. Two cores
# that write one cache line, if only a lock or a reference count, are slower than one core alone.
#
# - A thread keeps one lane until it ends, and then a new thread may get that lane. Threads beyond
#   LANE_COUNT share lanes, so whatever lies in a lane still needs its critical section.
# - With a GIL there is one lane.
# - An object's `lanes` is a list with None or an item for each lane. An item is never replaced, so
#   a pointer to it is good while the list lives. `fill_lane` releases, and `item_in` acquires.
# - Cython counts a reference to any attribute that it passes on. So warm paths pass objects that
#   threads share as pointers.

from cpython.ref cimport PyObject


cdef extern from "platform.h" nogil:
    enum:
        LANE_COUNT "GE_LANE_COUNT"
    PyObject* item_in "ge_lane_item"(PyObject* lanes, int lane)  # None if the lane is empty


cdef int claimed_lane() noexcept nogil
cdef list new_lanes()
# Gives the lane's item, which is another if a thread that shares the lane came first.
cdef PyObject* fill_lane(list lanes, int lane, item) noexcept
cdef list filled_items(list lanes)


cdef inline int own_lane() noexcept nogil:
    return 0 if LANE_COUNT == 1 else claimed_lane()
