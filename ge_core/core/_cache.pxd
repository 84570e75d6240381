# The plans of one Executor by signature, with those of its segments and of `map`, and the arenas
# in which they run.
#
# - Any thread may call any method. A cache's fields, and those of its entries and idle arenas,
#   change only inside its critical section, which costs nothing where there is a GIL. Python code
#   would suspend it, so nothing inside runs any, frees a plan or can start the garbage collector.
# - `nbytes` counts each entry's runs, and each block of memory once however many entries share it.
#   It stays within `limit`, or within half of that more than the largest entry.
# - An entry goes as soon as an object dies that its signature names by address.
# - Dropping an entry never harms a call, which holds its own reference to the plan.
# - While one thread plans a signature, others that need it wait. No lock is held meanwhile that a
#   call with another signature needs.

cimport cython
from libc.stdint cimport int64_t

from ge_core.core._plan cimport Arena, Plan
from ge_core.core._signature cimport Signature


@cython.final
cdef class Entry:
    cdef Signature key
    cdef Plan plan
    cdef set blocks        # (id, bytes) of all the memory that it keeps alive, except runs
    cdef list references   # weak, to the key's referents
    cdef size_t block_bytes, run_bytes
    cdef int64_t last_use  # by the cache's clock


@cython.final
cdef class PlanCache:
    cdef readonly size_t nbytes
    cdef size_t limit
    cdef size_t largest     # at least the bytes of the largest entry
    cdef dict by_signature  # to entries
    cdef dict by_plan       # likewise; an entry is counted while it is here
    cdef dict holders       # block -> the number of entries that have it
    cdef dict plannings     # signature -> the Planning that is under way
    cdef Entry latest       # or None
    cdef Arena idle_arena   # the head of a list
    cdef set bulky          # entries whose runs are large enough to give their staging arrays back
    cdef int64_t clock      # counts look-ups
    cdef int64_t patience, next_review  # in look-ups, for which large scratch memory may lie unused
    cdef bint has_given_back
    cdef object __weakref__

    # None if there is no plan yet.
    cdef Plan find(self, Signature signature)
    # Waits for another caller's plan, or else caches that of `make() -> (plan, blocks)`.
    cdef Plan add(self, Signature signature, make)
    # Runs a plan in an idle arena. `outputs` are new arrays, unless `is_out`.
    cdef int run(self, Plan plan, tuple inputs, tuple outputs, bint is_out, observer) except -1

    # The rest is private.
    cdef int admit(self, Signature signature, Plan plan, set blocks) except -1
    cdef int drop(self, Entry entry) except -1
    cdef int recount(self, Plan plan) except -1
    cdef bint has_room(self, size_t spare) noexcept
    cdef int make_room(self) except -1
    cdef int give_back_scratch(self) except -1
    cdef Entry pop_stale(self, int64_t stale)
    cdef void note_growth(self, size_t nbytes) noexcept
