# The plans of one Executor by signature, with those of its segments and of `map`, and the arenas
# in which they run.
#
# - Any thread may call any method. A cache's fields, and those of its families and entries, change
#   only inside its critical section, which costs nothing where there is a GIL. Python code would
#   suspend it, so nothing inside frees a plan or can start the garbage collector. Comparing
#   signatures may run Python code, so the counts are right whenever that happens.
# - A call that needs the same entry as its lane's last one (see _seats.pxd) writes only to its
#   Lane and its Seat, inside the Lane's critical section, unless there is large scratch memory.
# - `nbytes` counts each entry's runs, and each block of memory once however many entries share it.
#   It stays within `limit`, or within half of that more than the largest entry.
# - An entry goes as soon as an object dies that its signature names by address.
# - Dropping an entry never harms a call, which holds its own reference to the plan.
# - While one thread plans, others that need a plan of that kind of signature wait, since it may
#   serve them too. No lock is held meanwhile that a call with a plan, or of another kind, needs.
# - The first plan of a kind is for its sizes alone. Later ones leave open the sizes that have been
#   seen to change. A plan for one call's sizes is found by them, and an open one by its guards.

cimport cython
from libc.stdint cimport int64_t

from ge_core.core._arena cimport Arena
from ge_core.core._plan cimport Plan
from ge_core.core._seats cimport Lane, Seat
from ge_core.core._signature cimport Signature


@cython.final
cdef class Family:
    """The entries of one kind of signature."""
    cdef Signature key       # with no sizes
    cdef object history      # a SizeHistory
    cdef list open_entries   # newest first. A search that overlooks one is made again by `add`.
    cdef set members


@cython.final
cdef class Entry:
    cdef Signature key    # of the call that it was planned for
    cdef Family family
    cdef Plan plan
    cdef list plans       # `plan` and its twins
    cdef list seats       # by lane
    cdef set blocks       # (id, bytes) of all the memory that it keeps alive, except runs
    cdef list references  # weak, to the key's referents
    cdef size_t block_bytes, run_bytes


@cython.final
cdef class PlanCache:
    cdef readonly size_t nbytes
    cdef size_t limit
    cdef size_t largest     # at least the bytes of the largest entry
    cdef dict families      # by their keys
    cdef dict by_signature  # to the entries that serve only their own key
    cdef dict by_plan       # plans and twins to their entries; an entry is counted while it is here
    cdef dict holders       # block -> the number of entries that have it
    cdef dict plannings     # a family's key -> the Planning that is under way
    cdef list lanes
    cdef Lane common        # has the large arenas, for all threads; with a GIL, the one lane
    cdef set bulky          # entries whose runs are large enough to give their staging arrays back
    cdef int64_t clock      # atomic; counts the look-ups that enter the critical section
    cdef int64_t patience   # in look-ups, for which large scratch memory may lie unused
    cdef int64_t next_review  # atomic; NEVER while there is no such memory
    cdef bint has_given_back
    cdef object __weakref__

    # None if there is no plan yet.
    cdef Plan find(self, Signature signature)
    # Waits for another caller's plan, or else caches that of `make(sizes, leaders)`, which gives
    # a plan and its blocks. SizeHistory explains the leaders.
    cdef Plan add(self, Signature signature, make)
    # Runs a plan in an idle arena. `outputs` are new arrays, unless `is_out`.
    cdef int run(self, Plan plan, tuple inputs, tuple outputs, bint is_out, observer) except -1
    cdef Arena lend_arena(self, size_t needed)
    cdef void take_arena_back(self, Arena arena, size_t needed) noexcept

    # The rest is private.
    cdef Lane lane(self)
    cdef Family family_of(self, Signature signature)
    cdef Seat seat_at(self, Entry entry, Lane lane)
    cdef Plan find_other(self, Signature signature, Lane lane, Seat seat)
    cdef Plan find_open(self, Signature signature, Lane lane)
    cdef bint stamp(self, Seat seat) noexcept
    cdef bint note_use(self, Lane lane, Seat seat, bint is_latest) except -1
    cdef Entry entry_of(self, Plan plan)
    cdef list entries_by_age(self)
    cdef Plan admit(self, Signature signature, Plan plan, set blocks, history)
    cdef int drop(self, Entry entry) except -1
    cdef int recount(self, Plan plan) except -1
    cdef bint drop_staging(self, Entry entry) except -1
    cdef bint has_room(self, size_t spare) noexcept
    cdef int make_room(self) except -1
    cdef int give_back_scratch(self) except -1
    cdef Entry pop_stale(self, int64_t stale)
    cdef void note_growth(self, size_t nbytes) noexcept
