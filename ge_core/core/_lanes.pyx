"""Hands out lanes to threads, and takes them back when the threads end or a fork drops them."""

from libc.stdint cimport int32_t, uintptr_t

import os
import threading


cdef extern from "platform.h" nogil:
    ctypedef unsigned long pthread_key_t
    int pthread_key_create(pthread_key_t* key, void (*at_thread_end)(void*) noexcept nogil)
    void* pthread_getspecific(pthread_key_t key)
    int pthread_setspecific(pthread_key_t key, const void* value)
    int32_t ge_atomic_read(const int32_t* word)
    int32_t ge_atomic_add(int32_t* word, int32_t amount)
    int32_t ge_atomic_replace(int32_t* word, int32_t expected, int32_t value)
    void ge_unlock_objects()


COUNT = LANE_COUNT
cdef int32_t[LANE_COUNT] thread_counts  # atomic; of the living threads in each lane
cdef pthread_key_t lane_key             # a thread's lane plus one, or NULL before it has any
cdef bint forks_among_threads = False


cdef void leave_lane(void* value) noexcept nogil:
    ge_atomic_add(&thread_counts[<uintptr_t>value - 1], -1)


def _note_other_threads():
    global forks_among_threads
    forks_among_threads = threading.active_count() > 1


def _forget_other_threads():
    """Frees the lanes and the objects' locks that the parent's other threads had."""
    cdef int lane, own = <int><uintptr_t>pthread_getspecific(lane_key) - 1
    for lane in range(LANE_COUNT):
        thread_counts[lane] = lane == own
    if forks_among_threads:  # since it looks at every object
        ge_unlock_objects()


if LANE_COUNT > 1:
    if pthread_key_create(&lane_key, leave_lane) != 0:
        raise MemoryError("can't make a thread-local variable")
    os.register_at_fork(before=_note_other_threads, after_in_child=_forget_other_threads)


cdef int join_emptiest_lane() noexcept nogil:
    cdef int lane
    cdef int32_t count = 0
    while True:
        for lane in range(LANE_COUNT):
            if ge_atomic_replace(&thread_counts[lane], count, count + 1) == count:
                return lane
        count = ge_atomic_read(&thread_counts[0])
        for lane in range(LANE_COUNT):
            count = min(count, ge_atomic_read(&thread_counts[lane]))


cdef int claimed_lane() noexcept nogil:
    cdef uintptr_t value = <uintptr_t>pthread_getspecific(lane_key)
    if value == 0:
        value = join_emptiest_lane() + 1
        if pthread_setspecific(lane_key, <void*>value) != 0:  # it will claim one at each use
            leave_lane(<void*>value)
    return value - 1


cdef list new_lanes():
    return [None] * LANE_COUNT


cdef list filled_items(list lanes):
    cdef int lane
    items = []
    for lane in range(LANE_COUNT):
        if item_in(<PyObject*>lanes, lane) != <PyObject*>None:
            items.append(<object>item_in(<PyObject*>lanes, lane))
    return items
