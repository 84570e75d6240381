"""The plan cache."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uintptr_t

from ge_core.core._lanes cimport LANE_COUNT, fill_lane, filled_items, item_in, new_lanes, own_lane
from ge_core.core._plan cimport Run, home_of
from ge_core.core._pool cimport current_greenlet
from ge_core.core._seats cimport has_sizes, new_seat, sized_plan
from ge_core.core._signature cimport are_of_one_kind

import os
import time
import weakref
from _thread import RLock
from functools import partial

from ge_core import tuning
from ge_core.core import greenlets, lifetimes
from ge_core.core.history import SizeHistory


cdef extern from "platform.h":
    unsigned long PyThread_get_thread_ident()
    int64_t ge_atomic_read(const int64_t* word)
    void ge_atomic_write(int64_t* word, int64_t value)
    const int64_t NEVER "INT64_MAX"


cdef size_t SMALL_SCRATCH_BYTES = tuning.SMALL_SCRATCH_BYTES
cdef size_t OUTSIZED_RATIO = tuning.OUTSIZED_RATIO
cdef int64_t MOST_SCRATCH_PATIENCE = tuning.MOST_SCRATCH_PATIENCE
cdef set planners = set()  # the (process, thread, greenlet) of each caller that is making a plan


@cython.final
@cython.internal
cdef class Planning:
    """One caller's claim to make a plan. It holds `lock` until it has succeeded or failed."""

    cdef object lock, deadline
    cdef tuple caller

    def __cinit__(self):
        self.caller = os.getpid(), PyThread_get_thread_ident(), <uintptr_t>current_greenlet()
        self.deadline = time.monotonic() + tuning.PLANNING_WAIT_S
        self.lock = RLock()  # the system's, even under gevent
        self.lock.acquire()

    cdef bint wait_for(self, Planning other) except -1:
        """Waits until `other` may have ended. False if it might never end."""
        seconds = other.deadline - time.monotonic()
        # Since no planner waits for another, there is no circle of waits.
        if self.caller in planners or other.caller[0] != self.caller[0] or seconds <= 0:
            return False
        if other.caller[1] == self.caller[1]:  # another greenlet, which a lock would stop too
            return greenlets.let_others_run()
        if other.lock.acquire(timeout=seconds):
            other.lock.release()
        return True


@cython.final
cdef class Family:
    pass


@cython.final
cdef class Entry:
    pass


cpdef int64_t _last_use(Entry entry) noexcept:
    cdef int64_t latest = 0
    cdef PyObject* seat
    cdef int lane
    for lane in range(LANE_COUNT):
        seat = item_in(<PyObject*>entry.seats, lane)
        if seat != <PyObject*>None:
            latest = max(latest, ge_atomic_read(&(<Seat>seat).last_use))
    return latest


def _referent_died(cache_reference, Signature kind not None, dead):
    cdef PlanCache cache = cache_reference()
    cdef Family family = None if cache is None else cache.families.get(kind)
    if family is not None:
        members = []
        with cython.critical_section(cache):
            members.extend(family.members)
        for entry in members:
            cache.drop(entry)


@cython.final
cdef class PlanCache:
    def __cinit__(self):
        self.limit, self.patience = tuning.PLAN_CACHE_BYTES, tuning.SCRATCH_PATIENCE
        self.by_signature, self.by_plan, self.holders, self.plannings = {}, {}, {}, {}
        self.families, self.lanes = {}, new_lanes()
        self.bulky, self.next_review, self.common = set(), NEVER, Lane()
        if LANE_COUNT == 1:
            fill_lane(self.lanes, 0, self.common)

    def plans(self):
        """From the least recently used to the most."""
        plans = []
        for entry in self.entries_by_age():
            plans.append((<Entry>entry).plan)
        return plans

    def forget(self, Plan plan not None):
        self.drop(self.entry_of(home_of(plan)))

    cdef Entry entry_of(self, Plan plan):
        with cython.critical_section(self):
            return self.by_plan.get(plan)

    cdef list entries_by_age(self):
        by_plan = {}
        with cython.critical_section(self):
            by_plan.update(self.by_plan)
        return sorted(dict.fromkeys(by_plan.values()), key=_last_use)

    cdef inline Lane lane(self):
        if LANE_COUNT == 1:
            return self.common
        cdef int number = own_lane()
        cdef Lane lane = <Lane>item_in(<PyObject*>self.lanes, number)
        if lane is not None:
            return lane
        lane = Lane()
        lane.number = number
        return <Lane>fill_lane(self.lanes, number, lane)

    cdef Plan find(self, Signature signature):
        cdef Lane lane = self.lane()
        cdef Seat seat
        cdef Plan plan
        with cython.critical_section(lane):
            seat = lane.latest
            plan = None if seat is None else seat.latest
        cdef bint is_of_kind = seat is not None and are_of_one_kind(seat.key, signature)
        if is_of_kind and has_sizes(seat, plan, signature):
            if (seat.references is None and self.stamp(seat)) or self.note_use(lane, seat, True):
                return plan
            return None
        return self.find_other(signature, lane, seat if is_of_kind else None)

    cdef Plan find_other(self, Signature signature, Lane lane, Seat seat):
        """`seat` is the lane's latest if that is of the signature's kind, or else None."""
        cdef Entry entry = self.by_signature.get(signature)
        cdef Plan plan
        if entry is not None:
            seat = self.seat_at(entry, lane)
            plan = sized_plan(lane, seat, signature)
            return plan if self.note_use(lane, seat, False) else None
        if seat is not None and is_open(seat.plan):
            plan = sized_plan(lane, seat, signature)
            if plan is not None:
                return plan if self.note_use(lane, seat, True) else None
        return self.find_open(signature, lane)

    cdef Family family_of(self, Signature signature):
        cdef Py_ssize_t size_count = signature.size_count
        signature.size_count = 0  # which makes it its family's key, with no allocation
        try:
            return self.families.get(signature)
        finally:
            signature.size_count = size_count

    cdef Seat seat_at(self, Entry entry, Lane lane):
        cdef Seat seat = <Seat>item_in(<PyObject*>entry.seats, lane.number)
        if seat is not None:
            return seat
        # Large runs are too dear to keep for each thread, and too slow for sharing to matter.
        is_small = entry.plan.bytes_per_run <= SMALL_SCRATCH_BYTES
        seat = new_seat(entry.key, entry.references, entry.plan.twin() if is_small else entry.plan)
        with cython.critical_section(self):
            if is_small and entry.plan in self.by_plan:
                entry.plans.append(seat.plan)
                self.by_plan[seat.plan] = entry
        return <Seat>fill_lane(entry.seats, lane.number, seat)

    cdef Plan find_open(self, Signature signature, Lane lane):
        cdef Family family = self.family_of(signature)
        cdef Py_ssize_t i = 0
        cdef Entry entry
        cdef Seat seat
        cdef Plan plan = None
        while family is not None and plan is None:
            with cython.critical_section(self):
                entry = family.open_entries[i] if i < len(family.open_entries) else None
            if entry is None:  # Cython 3.3 leaks a reference at a `break` inside the section
                break
            seat, i = self.seat_at(entry, lane), i + 1
            plan = sized_plan(lane, seat, signature)
        return plan if plan is not None and self.note_use(lane, seat, False) else None

    cdef inline bint stamp(self, Seat seat) noexcept:
        """Notes a use with no lock. False if the clock must advance, to age scratch memory."""
        ge_atomic_write(&seat.last_use, ge_atomic_read(&self.clock))
        return ge_atomic_read(&self.next_review) == NEVER

    cdef bint note_use(self, Lane lane, Seat seat, bint is_latest) except -1:
        """False if the seat proves to be for an object that has died."""
        cdef bint is_review_due
        if seat.references is not None:
            for reference in seat.references:
                if reference() is None:  # the collector may clear one without calling back
                    self.drop(self.entry_of(seat.plan))
                    return False
        if is_latest and self.stamp(seat):
            return True
        with cython.critical_section(self, lane):
            ge_atomic_write(&self.clock, self.clock + 1)
            ge_atomic_write(&seat.last_use, self.clock)
            is_review_due = self.clock >= self.next_review
            if lane.latest is not seat and seat.plan in self.by_plan:
                previous, lane.latest = lane.latest, seat
                seat = previous  # which is let go outside the section
        if is_review_due:
            self.give_back_scratch()
        return True

    cdef Plan add(self, Signature signature, make):
        """If planning fails, the next waiter plans, and so gets an exception of its own."""
        cdef Planning other, mine
        cdef Plan plan = None
        cdef Signature key = signature.as_key(False)
        cdef Family family
        sizes = []
        for i in range(signature.size_count):
            sizes.append(signature.sizes[i])
        lifetimes.release_unused()
        while plan is None:
            mine = Planning()
            is_outermost = mine.caller not in planners
            try:
                with cython.critical_section(self):
                    other = self.plannings.setdefault(key, mine)
                plan = self.find(signature)  # one may have been made since the caller looked
                if plan is None and other is mine:
                    planners.add(mine.caller)
                    family = self.families.get(key)
                    history = SizeHistory.of(sizes, signature.opens_at_once)
                    with cython.critical_section(self):
                        history = history if family is None else family.history
                    history = history.after(sizes)
                    plan, blocks = make(sizes, history.leaders())
                    plan = self.admit(signature, plan, blocks, history)
                elif plan is None and not mine.wait_for(other):
                    end_claim(self.plannings, key, other)
            finally:
                if is_outermost:
                    planners.discard(mine.caller)
                mine.lock.release()
                end_claim(self.plannings, key, mine)
        return plan

    cdef int run(self, Plan plan, tuple inputs, tuple outputs, bint is_out, observer) except -1:
        cdef size_t needed = plan.arena_bytes
        cdef Arena arena = self.lend_arena(needed)
        cdef Run run = plan.borrow()
        cdef bint needs_count = is_out and run.nbytes > SMALL_SCRATCH_BYTES
        try:
            if is_out:
                plan.execute_into(run, arena.reserve(needed), inputs, outputs, observer)
            else:
                plan.execute(run, arena.reserve(needed), inputs, outputs, observer)
        finally:
            needs_count |= plan.give_back(run)
            self.take_arena_back(arena, needed)
            if needs_count:
                self.recount(home_of(plan))
                self.make_room()
        return 0

    cdef Arena lend_arena(self, size_t needed):
        cdef Lane lane = self.common if needed > SMALL_SCRATCH_BYTES else self.lane()
        cdef Arena arena
        with cython.critical_section(lane):
            arena = lane.idle_arena
            if arena is not None:
                lane.idle_arena = arena.next_idle
                if arena.next_idle is not None:
                    arena.next_idle = None
        if needed > SMALL_SCRATCH_BYTES and (arena is None or needed > arena.size):
            with cython.critical_section(self):
                self.note_growth(needed)
        return Arena() if arena is None else arena

    cdef void take_arena_back(self, Arena arena, size_t needed) noexcept:
        cdef Lane lane = self.common if needed > SMALL_SCRATCH_BYTES else self.lane()
        cdef bint is_large = arena.size > SMALL_SCRATCH_BYTES
        if needed * OUTSIZED_RATIO >= arena.size:
            arena.last_needed = ge_atomic_read(&self.clock)
        with cython.critical_section(lane):
            if lane.idle_arena is not None:
                arena.next_idle = lane.idle_arena
            lane.idle_arena = arena
        # A review that ran while this arena was lent didn't see it, and so planned no other.
        if is_large and ge_atomic_read(&self.next_review) == NEVER:
            with cython.critical_section(self):
                ge_atomic_write(&self.next_review, self.clock)

    cdef Plan admit(self, Signature signature, Plan plan, set blocks, history):
        """Gives the plan for the signature's sizes."""
        cdef Entry entry = Entry()
        cdef Family family = Family()
        cdef Lane lane = self.lane()
        cdef Seat previous
        entry.key, entry.plan, entry.plans = signature.as_key(True), plan, [plan]
        family.key, family.members, family.open_entries = signature.as_key(False), set(), []
        if signature.owner is not None or signature.referents is not None:
            entry.references, on_death = [], partial(_referent_died, weakref.ref(self), family.key)
            for referent in (signature.owner, *(signature.referents or ())):
                if referent is not None:
                    entry.references.append(lifetimes.reference(referent, on_death))
        entry.blocks, entry.seats, family.history = blocks, new_lanes(), history
        cdef Seat seat = new_seat(entry.key, entry.references, plan)
        cdef Plan sized = sized_plan(lane, seat, signature)
        assert sized is not None, "a plan's guards refuse the call that it was made for"
        fill_lane(entry.seats, lane.number, seat)
        with cython.critical_section(self, lane):
            entry.family = self.families.setdefault(family.key, family)
            entry.family.members.add(entry)
            history, entry.family.history = entry.family.history, history
            for block in blocks:
                self.holders[block] = count = self.holders.get(block, 0) + 1
                entry.block_bytes += block[1]
                self.nbytes += block[1] if count == 1 else 0
            ge_atomic_write(&self.clock, self.clock + 1)
            ge_atomic_write(&seat.last_use, self.clock)
            self.by_plan[plan] = entry
            previous, lane.latest = lane.latest, seat
            is_first = is_open(plan)
            if is_first:
                entry.family.open_entries.insert(0, entry)
            else:
                is_first = self.by_signature.setdefault(entry.key, entry) is entry
        if not is_first:
            self.drop(entry)  # a caller that couldn't wait has planned it too
        if previous is not None:
            self.recount(previous.plan)  # `map` and staged runs make runs without telling us
        self.recount(plan)
        self.make_room()
        return sized

    cdef int drop(self, Entry entry) except -1:
        cdef Lane lane
        cdef Seat seat
        with cython.critical_section(self):
            if entry is None or entry.plan not in self.by_plan:
                return 0
            for plan in entry.plans:
                del self.by_plan[plan]
            self.bulky.discard(entry)
            self.nbytes -= entry.run_bytes
            entry.family.members.discard(entry)
            for block in entry.blocks:
                self.holders[block] -= 1
                if not self.holders[block]:
                    del self.holders[block]
                    self.nbytes -= block[1]
            if is_open(entry.plan):
                remove_from(entry.family.open_entries, entry)
            elif self.by_signature.get(entry.key) is entry:
                self.by_signature.pop(entry.key, None)
            if not entry.family.members and self.families.get(entry.family.key) is entry.family:
                self.families.pop(entry.family.key, None)
        for lane in filled_items(self.lanes):
            seat = <Seat>item_in(<PyObject*>entry.seats, lane.number)
            with cython.critical_section(lane):
                if lane.latest is seat:
                    lane.latest = None
        return 0

    cdef int recount(self, Plan plan) except -1:
        """Brings the bytes of a plan's runs up to date."""
        cdef Entry entry
        with cython.critical_section(self, plan):
            entry = self.by_plan.get(plan)
            if entry is not None:
                self.note_growth(max(plan.run_bytes, plan.counted_bytes) - plan.counted_bytes)
                self.nbytes += plan.run_bytes - plan.counted_bytes
                entry.run_bytes += plan.run_bytes - plan.counted_bytes
                plan.counted_bytes = plan.run_bytes
                self.largest = max(self.largest, entry.block_bytes + entry.run_bytes)
                if plan.run_bytes > SMALL_SCRATCH_BYTES:
                    self.bulky.add(entry)
                    ge_atomic_write(&self.next_review, min(self.next_review, self.clock))
        return 0

    cdef bint drop_staging(self, Entry entry) except -1:
        """Whether its idle runs had any staging arrays."""
        cdef bint had_any = False
        plans = []
        with cython.critical_section(self):
            plans.extend(entry.plans)
        for plan in plans:
            if (<Plan>plan).drop_staging():
                had_any = True
                self.recount(plan)
        return had_any

    cdef bint has_room(self, size_t spare) noexcept:
        with cython.critical_section(self):
            return self.nbytes + spare <= max(self.limit, self.largest + self.limit // 2)

    cdef int make_room(self) except -1:
        """At the limit, frees a quarter of it: staging arrays first, then the stalest plans."""
        cdef Entry entry
        cdef size_t nbytes
        if self.has_room(0):
            return 0
        entries = self.entries_by_age()[::-1]
        for entry in entries[1:]:
            self.drop_staging(entry)
        largest = [0]  # of the first so many entries
        for entry in entries:
            with cython.critical_section(self):
                nbytes = entry.block_bytes + entry.run_bytes
            largest.append(max(largest[len(largest) - 1], nbytes))
        while entries:
            with cython.critical_section(self):
                self.largest = largest.pop()
            if self.has_room(self.limit // 4):
                break
            self.drop(entries.pop())
        return 0

    cdef int give_back_scratch(self) except -1:
        """Frees the arenas and large staging arrays that no recent call has needed."""
        cdef Arena arena, before = None
        cdef Entry entry
        cdef int64_t stale
        cdef bint keeps_any = False
        unneeded = []  # freed outside the section
        with cython.critical_section(self, self.common):
            stale, arena = self.clock - self.patience, self.common.idle_arena
            while arena is not None:
                if arena.size <= SMALL_SCRATCH_BYTES or arena.last_needed >= stale:
                    before, keeps_any = arena, keeps_any or arena.size > SMALL_SCRATCH_BYTES
                else:
                    unneeded.append(arena)
                    self.has_given_back = True
                    if before is None:
                        self.common.idle_arena = arena.next_idle
                    else:
                        before.next_idle = arena.next_idle
                arena = arena.next_idle
            keeps_any |= len(self.bulky) > 0
            ge_atomic_write(
                &self.next_review, self.clock + self.patience // 4 if keeps_any else NEVER
            )
        for arena in unneeded:
            arena.release()  # with no GIL, the object may last until its maker's thread wakes
            arena.next_idle = None
        while (entry := self.pop_stale(stale)) is not None:
            if self.drop_staging(entry):
                with cython.critical_section(self):
                    self.has_given_back = True
        return 0

    cdef Entry pop_stale(self, int64_t stale):
        cdef Entry entry
        with cython.critical_section(self):
            for entry in self.bulky:
                if _last_use(entry) < stale:
                    self.bulky.discard(entry)
                    return entry
        return None

    cdef void note_growth(self, size_t nbytes) noexcept:
        """If large scratch memory is needed again after some was freed, it went too soon."""
        if nbytes > SMALL_SCRATCH_BYTES:
            if self.has_given_back:
                self.patience = min(4 * self.patience, MOST_SCRATCH_PATIENCE)
            self.has_given_back = False
            ge_atomic_write(&self.next_review, self.clock)


cdef int remove_from(list entries, Entry entry) except -1:
    entries.remove(entry)
    return 0


cdef inline bint is_open(Plan plan) except -1:
    return plan.program is not None and not plan.program.is_pinned


cdef int end_claim(dict plannings, Signature key, Planning planning) except -1:
    with cython.critical_section(planning):
        if plannings.get(key) is planning:
            plannings.pop(key, None)
    return 0
