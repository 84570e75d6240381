# The part of the call boundary that ge.jit's dispatcher builds on. All of it needs the GIL.

from libc.stdint cimport int64_t, uint64_t

from ge_core.core._plan cimport Arena, Plan


cdef inline uint64_t mix(uint64_t key, uint64_t word) noexcept:
    return (key + word + 1) * 0x9E3779B97F4A7C15ULL


cdef class Dispatcher:
    cdef void* vectorcall
    cdef tuple names
    cdef tuple dtypes
    cdef object traced_type
    cdef list buckets  # each None, or the head of a linked list of plans
    cdef readonly Plan _latest
    cdef public tuple _subscribers
    cdef public object _stand_in  # None, or from a plan to the one that runs in its place
    cdef Arena idle_arena  # the head of a list, which all its plans share
    cdef int64_t clock
    cdef size_t cached_bytes, cache_limit

    cdef object call(self, tuple args, dict kwargs, out)
    cdef object results(self, Plan plan, tuple outputs, out)
    cpdef tuple _inputs(self, tuple args, dict kwargs)
    cdef tuple arrange(self, tuple args, dict kwargs)
    cdef tuple prepare(self, tuple given)
    cdef tuple invoke(self, Plan plan, tuple inputs, out)
    cdef object observer_of(self, Plan plan)
    cpdef Plan _plan_for(self, tuple inputs)
    cpdef Plan _add_plan(self, tuple shapes, tuple strides)
    cdef Plan first_with(self, uint64_t key)
    cdef void mark_used(self, Plan plan) noexcept
    cdef int remember(self, Plan plan) except -1
    cdef void link(self, Plan plan) noexcept
