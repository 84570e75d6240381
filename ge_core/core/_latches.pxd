# Latches say how far a run has come. They lie in its ExecutionData.
#
# - An item of `map` has a latch for each stage. A staged run has one for each group, and one for
#   each node whose progress is visible. Every task belongs to one latch.
# - All of a latch's state is one word. While a run is under way, the word changes only by atomic
#   operations that both acquire and release. So a thread that sees HAS_VALUES sees the values,
#   and either a waiter sees DONE or the thread that sets DONE sees AWAITED.
# - A reader adds READER before it looks at the values. A node that starts waits for its readers.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from ge_core._sched cimport ExecutionData, Latch
from ge_core.core._pool cimport atomic_or, atomic_read, wake_waiters


cdef extern from "platform.h" nogil:
    int64_t read_count "ge_atomic_read"(const int64_t* word)
    void write_count "ge_atomic_write"(int64_t* word, int64_t value)


cdef enum:
    DONE = 1        # it has run, or the user says so
    HAS_VALUES = 2  # it has run, and its outputs are still there
    WANTED = 4      # the run under way is to fire it
    STARTED = 8     # its outputs are being written, or it failed while they were
    AWAITED = 16    # a thread may be asleep until it is done
    READER = 32     # the bits from here up count the threads that are copying its outputs

# What the threads of a staged run need. It doesn't change while they work.
cdef struct Steering:
    ExecutionData* data
    const int32_t* task_latches  # [tasks] borrowed from the Layout
    int32_t group_count          # the latches before this one are groups', and the rest nodes'
    bint polls, is_measured
    void* observer               # a subscribers.Observer, or None
    void* context                # the SubgraphContext


cdef inline void clear_latches(Latch* latches, Py_ssize_t count) noexcept nogil:
    memset(latches, 0, count * sizeof(Latch))


cdef inline bint is_done(const Latch* latch) noexcept nogil:
    return atomic_read(&latch.state) & DONE


cdef inline void set_done(Latch* latch) noexcept nogil:
    if atomic_or(&latch.state, DONE) & AWAITED:
        wake_waiters()


# Says that all the latch's tasks have ended.
cdef void set_fired(Latch* latch) noexcept nogil
# Between two tasks: GE_OK, unless the run is cancelled or, if it polls, a signal handler raises.
cdef int check_for_stop(ExecutionData* data, bint polls) noexcept nogil
# Runs the tasks of the WANTED latches, by the plan's schedule, and sets the nodes' latches.
cdef int run_wanted(Steering* steering) noexcept nogil
