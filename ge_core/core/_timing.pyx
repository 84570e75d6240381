"""Times kernels. A timed run has `timed` in place of each, so other runs pay nothing.

- A task fires on one thread at a time, so its Tally has one writer. Any thread may read it.
- A thread claims a Span by adding to `claimed`, and publishes it by writing its end last.
"""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy

from ge_core._chain cimport GE_OK, Kernel, KernelContext, NodeInfo, RunInfo
from ge_core._sched cimport Region
from ge_core.core._heat cimport detach
from ge_core.core._plan cimport Run


cdef extern from "platform.h" nogil:
    int64_t ge_nanoseconds()
    int64_t ge_atomic_read(const int64_t* word)
    void ge_atomic_write(int64_t* word, int64_t value)
    int64_t ge_atomic_add(int64_t* word, int64_t amount)
    unsigned long ge_thread_id()


cdef enum:
    CALIBRATION_ROUNDS = 9
    CALIBRATION_CALLS = 200

cdef struct Span:
    int64_t start, end
    unsigned long thread
    int32_t probe, task

cdef struct Spans:
    Span* items  # [capacity] owned
    int64_t capacity, claimed

cdef struct Tally:
    Kernel kernel
    int64_t calls, ns

# It lies just before the run's NodeInfos, which every context reaches, on any thread.
cdef struct Header:
    # [2 * tasks] after the NodeInfos: one for each task, then one for each task's region.
    Tally* tallies
    Spans* spans    # the Timeline's, or NULL
    int32_t probe, task_count


cdef inline int time_kernel(KernelContext* context, bint is_region) noexcept nogil:
    cdef const Header* header = <Header*>context.run.nodes - 1
    cdef int32_t number = context.task + is_region * header.task_count
    cdef Tally* tally = &header.tallies[number]
    cdef Spans* spans = header.spans
    cdef Span* span = NULL
    cdef int64_t count
    # It is claimed first, so a full timeline lacks a loop's last trips, and not the loop.
    if spans != NULL and ge_atomic_read(&spans.claimed) < spans.capacity:
        count = ge_atomic_add(&spans.claimed, 1)
        span = &spans.items[count - 1] if count <= spans.capacity else NULL
    cdef int64_t start = ge_nanoseconds()
    cdef int status = tally.kernel(context)
    cdef int64_t end = ge_nanoseconds()
    ge_atomic_write(&tally.calls, tally.calls + 1)
    ge_atomic_write(&tally.ns, tally.ns + end - start)
    if span != NULL:
        span.start, span.thread = start, ge_thread_id()
        span.probe, span.task = header.probe, number
        ge_atomic_write(&span.end, end)
    return status


cdef int timed(KernelContext* context) noexcept nogil:
    return time_kernel(context, False)


cdef int timed_region(KernelContext* context) noexcept nogil:
    return time_kernel(context, True)


def thread_id():
    """As spans have it."""
    return ge_thread_id()


cdef int do_nothing(KernelContext* context) noexcept nogil:
    return GE_OK


def clock_costs():
    """The nanoseconds that timing a task adds to its own tally, and to that of a loop around it."""
    cdef Tally tally
    cdef Header header = Header(&tally, NULL, 0, 0)
    cdef RunInfo run
    cdef KernelContext context = KernelContext(0, 0, 0, 0, NULL, &run)
    cdef int64_t start, inside = INT64_MAX, around = INT64_MAX
    run.nodes = <NodeInfo*>(&header + 1)
    for _ in range(CALIBRATION_ROUNDS):
        tally, start = Tally(do_nothing, 0, 0), ge_nanoseconds()
        for _call in range(CALIBRATION_CALLS):
            timed(&context)
        around, inside = min(around, ge_nanoseconds() - start), min(inside, tally.ns)
    return <double>inside / CALIBRATION_CALLS, <double>around / CALIBRATION_CALLS


@cython.final
cdef class Timeline:
    """When, and on which thread, the first `capacity` tasks ran."""

    cdef Spans spans
    cdef int64_t origin

    def __cinit__(self, unsigned capacity):
        self.spans = Spans(<Span*>PyMem_RawCalloc(capacity, sizeof(Span)), capacity, 0)
        if self.spans.items == NULL:
            raise MemoryError()
        # Its pages are touched now, or their faults would count as a loop's own time.
        for i in range(capacity):
            ge_atomic_write(&self.spans.items[i].end, 0)
        self.origin = ge_nanoseconds()

    def __dealloc__(self):
        PyMem_RawFree(self.spans.items)

    def read(self):
        """Of each task that has ended: its probe's number, task, thread, start and end."""
        cdef const Span* span
        cdef int64_t i, origin = self.origin
        found = []
        for i in range(min(ge_atomic_read(&self.spans.claimed), self.spans.capacity)):
            span = &self.spans.items[i]
            if ge_atomic_read(&span.end):
                found.append(
                    (span.probe, span.task, span.thread, span.start - origin, span.end - origin)
                )
        return found


@cython.final
cdef class Probe:
    """Times a run that has yet to start, for good. That run keeps it alive.

    The run gets no new machine code. `regions` are those that it has already.
    """

    cdef Header* header  # owned
    cdef Py_ssize_t count
    cdef Timeline timeline
    cdef readonly tuple regions

    def __cinit__(self, Run run not None, Timeline timeline, int32_t number):
        cdef Py_ssize_t task
        run.check_idle()
        self.count, self.timeline = run.data.node_count, timeline
        self.header = <Header*>PyMem_RawCalloc(
            1,
            sizeof(Header) + sizeof(Region)
            + self.count * (sizeof(NodeInfo) + 2 * sizeof(Tally) + sizeof(Region)),
        )
        if self.header == NULL:
            raise MemoryError()
        cdef NodeInfo* infos = <NodeInfo*>(self.header + 1)
        memcpy(infos, run.data.run.nodes, self.count * sizeof(NodeInfo))
        self.header.tallies, self.header.probe = <Tally*>(infos + self.count), number
        if timeline is not None:
            self.header.spans = &timeline.spans
        for task in range(self.count):
            self.header.tallies[task].kernel = run.data.nodes[task].kernel
            run.data.nodes[task].kernel = timed
        run.data.run.nodes, run.probe = infos, self
        self.header.task_count = self.count
        detach(run.data)
        has_code = run.data.regions != NULL or run.data.take_trips != NULL
        self.regions = run.heat.regions if has_code else ()
        if run.data.regions != NULL:
            run.data.regions = self.timed_regions(run.data.regions)

    cdef const Region* timed_regions(self, const Region* regions) noexcept:
        cdef Region* copies = <Region*>(self.header.tallies + 2 * self.count)
        cdef Py_ssize_t i = 0
        while regions[i].first != self.count:
            self.header.tallies[self.count + regions[i].first].kernel = regions[i].kernel
            copies[i] = Region(regions[i].first, regions[i].end, timed_region)
            i += 1
        copies[i] = regions[i]
        return copies

    def __dealloc__(self):
        PyMem_RawFree(self.header)

    def read(self):
        """The calls and nanoseconds so far: of each task, then of any region that starts there."""
        cdef const Tally* tallies = self.header.tallies
        found = []
        for task in range(2 * self.count):
            found.append((ge_atomic_read(&tallies[task].calls), ge_atomic_read(&tallies[task].ns)))
        return found
