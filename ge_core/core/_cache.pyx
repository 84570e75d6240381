"""The plan cache."""

cimport cython
from libc.stdint cimport INT64_MAX, uintptr_t

from ge_core.core._plan cimport Run, home_of
from ge_core.core._pool cimport current_greenlet
from ge_core.core._signature cimport are_of_one_kind, have_equal_sizes

import os
import time
import weakref
from _thread import RLock
from functools import partial

from ge_core import tuning
from ge_core.core import greenlets, lifetimes
from ge_core.core.history import SizeHistory


cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident()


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


def _last_use(Entry entry not None):
    return entry.last_use


def _referent_died(cache_reference, Signature kind not None, dead):
    cdef PlanCache cache = cache_reference()
    cdef Family family = None if cache is None else cache.families.get(kind)
    for entry in () if family is None else family.members.copy():
        cache.drop(entry)


@cython.final
cdef class PlanCache:
    def __cinit__(self):
        self.limit, self.patience = tuning.PLAN_CACHE_BYTES, tuning.SCRATCH_PATIENCE
        self.by_signature, self.by_plan, self.holders, self.plannings = {}, {}, {}, {}
        self.families = {}
        self.bulky, self.next_review = set(), INT64_MAX  # until there is large scratch memory

    def plans(self):
        """From the least recently used to the most."""
        plans = []
        for entry in sorted(self.by_plan.copy().values(), key=_last_use):
            plans.append((<Entry>entry).plan)
        return plans

    def forget(self, Plan plan not None):
        self.drop(self.by_plan.get(home_of(plan)))

    cdef Plan find(self, Signature signature):
        cdef Entry entry
        cdef Plan plan
        with cython.critical_section(self):
            entry = self.latest
            plan = None if entry is None else entry.latest
        if not (plan is not None and serves(entry, plan, signature)):
            entry = self.by_signature.get(signature)
            if entry is None:
                return self.find_open(signature)
            plan = entry.latest
        return plan if self.note_use(entry) else None

    cdef Family family_of(self, Signature signature):
        cdef Py_ssize_t size_count = signature.size_count
        signature.size_count = 0  # which makes it its family's key, with no allocation
        try:
            return self.families.get(signature)
        finally:
            signature.size_count = size_count

    cdef Plan find_open(self, Signature signature):
        cdef Family family = self.family_of(signature)
        cdef Entry entry
        cdef Plan plan
        if family is None:
            return None
        for entry in family.open_entries:
            with cython.critical_section(self):
                plan = entry.latest
            if not plan.is_at(signature.sizes):
                plan = entry.plan.at(signature.sizes)
            if plan is not None:
                with cython.critical_section(self):
                    previous, entry.latest = entry.latest, plan
                del previous  # outside the section
                return plan if self.note_use(entry) else None
        return None

    cdef bint note_use(self, Entry entry) except -1:
        """False if the entry proves to be for an object that has died."""
        cdef bint is_review_due
        if entry.references is not None:
            for reference in entry.references:
                if reference() is None:  # the collector may clear one without calling back
                    self.drop(entry)
                    return False
        with cython.critical_section(self):
            self.clock += 1
            entry.last_use, is_review_due = self.clock, self.clock >= self.next_review
            if self.latest is not entry and entry.plan in self.by_plan:
                self.latest = entry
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
                other = self.plannings.setdefault(key, mine)
                plan = self.find(signature)  # one may have been made since the caller looked
                if plan is None and other is mine:
                    planners.add(mine.caller)
                    family = self.families.get(key)
                    history = SizeHistory.of(sizes, signature.opens_at_once)
                    history = (history if family is None else family.history).after(sizes)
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
        cdef Plan home = home_of(plan)
        cdef size_t run_bytes = home.run_bytes  # read with no lock: at worst a needless recount
        cdef Run run = plan.borrow()
        cdef Arena arena = self.lend_arena(needed)
        try:
            if is_out:
                plan.execute_into(run, arena.reserve(needed), inputs, outputs, observer)
            else:
                plan.execute(run, arena.reserve(needed), inputs, outputs, observer)
        finally:
            plan.give_back(run)
            self.take_arena_back(arena, needed)
            if home.run_bytes != run_bytes or (is_out and run_bytes > SMALL_SCRATCH_BYTES):
                self.recount(home)
                self.make_room()
        return 0

    cdef Arena lend_arena(self, size_t needed):
        cdef Arena arena
        with cython.critical_section(self):
            arena = self.idle_arena
            if arena is not None:
                self.idle_arena = arena.next_idle
            if arena is None or needed > arena.size:
                self.note_growth(needed)
        return Arena() if arena is None else arena

    cdef void take_arena_back(self, Arena arena, size_t needed) noexcept:
        with cython.critical_section(self):
            if needed * OUTSIZED_RATIO >= arena.size:
                arena.last_needed = self.clock
            if arena.next_idle is not self.idle_arena:
                arena.next_idle = self.idle_arena
            self.idle_arena = arena

    cdef Plan admit(self, Signature signature, Plan plan, set blocks, history):
        """Gives the plan for the signature's sizes."""
        cdef Entry previous, entry = Entry()
        cdef Family family = Family()
        cdef Plan sized = plan if plan.program is None else plan.at(signature.sizes)
        assert sized is not None, "a plan's guards refuse the call that it was made for"
        entry.key, entry.plan, entry.latest = signature.as_key(True), plan, sized
        family.key, family.members, family.open_entries = signature.as_key(False), set(), []
        if signature.owner is not None or signature.referents is not None:
            entry.references, on_death = [], partial(_referent_died, weakref.ref(self), family.key)
            for referent in (signature.owner, *(signature.referents or ())):
                if referent is not None:
                    entry.references.append(lifetimes.reference(referent, on_death))
        entry.blocks = blocks
        entry.family = family = self.families.setdefault(family.key, family)
        family.history = history
        with cython.critical_section(self):
            family.members.add(entry)
            for block in blocks:
                self.holders[block] = count = self.holders.get(block, 0) + 1
                entry.block_bytes += block[1]
                self.nbytes += block[1] if count == 1 else 0
            self.clock += 1
            previous, entry.last_use = self.latest, self.clock
            self.latest = self.by_plan[plan] = entry
        if plan.program is not None and not plan.program.is_pinned:
            family.open_entries.insert(0, entry)
        elif self.by_signature.setdefault(entry.key, entry) is not entry:
            self.drop(entry)  # a caller that couldn't wait has planned it too
        if previous is not None:
            self.recount(previous.plan)  # `map` and staged runs make runs without telling us
        self.recount(plan)
        self.make_room()
        return sized

    cdef int drop(self, Entry entry) except -1:
        with cython.critical_section(self):
            if entry is None or self.by_plan.pop(entry.plan, None) is None:
                return 0
            if self.latest is entry:
                self.latest = None
            self.bulky.discard(entry)
            self.nbytes -= entry.run_bytes
            entry.family.members.discard(entry)
            for block in entry.blocks:
                self.holders[block] -= 1
                if not self.holders[block]:
                    del self.holders[block]
                    self.nbytes -= block[1]
        if self.by_signature.get(entry.key) is entry:
            self.by_signature.pop(entry.key, None)
        elif entry in entry.family.open_entries:
            entry.family.open_entries.remove(entry)
        if not entry.family.members and self.families.get(entry.family.key) is entry.family:
            self.families.pop(entry.family.key, None)
        return 0

    cdef int recount(self, Plan plan) except -1:
        """Brings the bytes of a plan's runs up to date."""
        cdef Entry entry
        cdef size_t run_bytes
        with cython.critical_section(self, plan):
            entry, run_bytes = self.by_plan.get(plan), plan.run_bytes
            if entry is not None:
                self.note_growth(max(run_bytes, entry.run_bytes) - entry.run_bytes)
                self.nbytes += run_bytes - entry.run_bytes
                entry.run_bytes = run_bytes
                self.largest = max(self.largest, entry.block_bytes + run_bytes)
                if run_bytes > SMALL_SCRATCH_BYTES:
                    self.bulky.add(entry)
                    self.next_review = min(self.next_review, self.clock)
        return 0

    cdef bint has_room(self, size_t spare) noexcept:
        with cython.critical_section(self):
            return self.nbytes + spare <= max(self.limit, self.largest + self.limit // 2)

    cdef int make_room(self) except -1:
        """At the limit, frees a quarter of it: staging arrays first, then the stalest plans."""
        cdef Entry entry
        if self.has_room(0):
            return 0
        entries = sorted(self.by_plan.copy().values(), key=_last_use, reverse=True)
        for entry in entries[1:]:
            entry.plan.drop_staging()
            self.recount(entry.plan)
        largest = [0]  # of the first so many entries
        for entry in entries:
            largest.append(max(largest[len(largest) - 1], entry.block_bytes + entry.run_bytes))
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
        with cython.critical_section(self):
            stale, self.next_review = self.clock - self.patience, self.clock + self.patience // 4
            arena = self.idle_arena
            while arena is not None:
                if arena.size <= SMALL_SCRATCH_BYTES or arena.last_needed >= stale:
                    before = arena
                elif before is None:
                    self.idle_arena, self.has_given_back = arena.next_idle, True
                else:
                    before.next_idle, self.has_given_back = arena.next_idle, True
                arena = arena.next_idle
        while (entry := self.pop_stale(stale)) is not None:
            if entry.plan.drop_staging():
                self.recount(entry.plan)
                with cython.critical_section(self):
                    self.has_given_back = True
        return 0

    cdef Entry pop_stale(self, int64_t stale):
        cdef Entry entry
        with cython.critical_section(self):
            for entry in self.bulky:
                if entry.last_use < stale:
                    self.bulky.discard(entry)
                    return entry
        return None

    cdef void note_growth(self, size_t nbytes) noexcept:
        """If large scratch memory is needed again after some was freed, it went too soon."""
        if nbytes > SMALL_SCRATCH_BYTES:
            if self.has_given_back:
                self.patience = min(4 * self.patience, MOST_SCRATCH_PATIENCE)
            self.next_review, self.has_given_back = self.clock, False


cdef inline bint serves(Entry entry, Plan latest, Signature signature) except -1:
    """Whether the plan that the entry last gave is the one for this call."""
    if latest.registers is None:
        return have_equal_sizes(entry.key, signature) and are_of_one_kind(entry.key, signature)
    return are_of_one_kind(entry.key, signature) and latest.is_at(signature.sizes)


cdef int end_claim(dict plannings, Signature key, Planning planning) except -1:
    with cython.critical_section(planning):
        if plannings.get(key) is planning:
            plannings.pop(key, None)
    return 0
