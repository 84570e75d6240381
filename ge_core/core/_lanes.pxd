# Lanes give each thread its own copy of what a warm call writes, on free-threaded Python. Two cores
# that write one cache line, if only a lock or a reference count, are slower than one core alone.
#
# - A thread keeps one lane until it ends, and then a new thread may get that lane. Threads beyond
#   LANE_COUNT share lanes, so whatever lies in a lane still needs a lock or atomics.
# - With a GIL there is one lane.
# - An object's `lanes` is a list with None or an item for each lane. An item is never replaced, so
#   a pointer to it is good while the list lives. `offer_item` releases, and `item_in` acquires.
# - Spares are objects that one call leaves for the next. They lie in a list for each lane.
# - Cython counts a reference to any attribute that it passes on. So warm paths pass objects that
#   threads share as pointers.

from cpython.ref cimport PyObject


cdef extern from "platform.h":
    enum:
        LANE_COUNT "GE_LANE_COUNT"
    PyObject* item_in "ge_list_item"(PyObject* items, int index)
    object swap_item "ge_swap_item"(PyObject* items, int index, PyObject* item)
    void offer_item "ge_offer_item"(PyObject* items, int index, PyObject* item)


cdef int claimed_lane() noexcept nogil
cdef list new_lanes()
cdef list filled_items(list lanes)


cdef inline int own_lane() noexcept nogil:
    return 0 if LANE_COUNT == 1 else claimed_lane()


cdef inline PyObject* fill_lane(list lanes, int lane, item) noexcept:
    """Gives the lane's item, which is another if a thread that shares the lane came first."""
    offer_item(<PyObject*>lanes, lane, <PyObject*>item)
    return item_in(<PyObject*>lanes, lane)


cdef inline object take_item(PyObject* spares, int index):
    return swap_item(spares, index, <PyObject*>None)
