# The process's one pool of workers. They take tasks from open jobs, and submitted calls.
#
# - One lock guards the pool and the queues of all its jobs. Nobody waits for the GIL while holding
#   it, and no task runs under it.
# - A job has an owner, who runs its tasks too. So it finishes with no worker at all, as after a
#   fork or at exit, and a task may own a job of its own.
# - A worker touches a job only under the lock, or while it runs one of its tasks. So once the
#   owner has seen, under the lock, that none is running, it may close the job and free it.
# - Whoever makes work or ends it calls `announce` before unlocking. A waiter reads the count of
#   announcements under the lock, and again before it sleeps, so no wake-up is lost.
# - A task runs in the floating-point mode of the thread that asked for it.
# - Nothing that another thread reads may lie on the owner's stack. When a Python kernel switches
#   to another greenlet, as under gevent, that greenlet takes over the stack's addresses.

from libc.stdint cimport int32_t, int64_t, uint64_t

from ge_core._chain cimport RunInfo
from ge_core._sched cimport Cancellation


cdef extern from "platform.h" nogil:
    int32_t atomic_read "ge_atomic_read"(const int32_t* word)
    void atomic_write "ge_atomic_write"(int32_t* word, int32_t value)
    int32_t atomic_swap "ge_atomic_swap"(int32_t* word, int32_t value)
    int32_t atomic_add "ge_atomic_add"(int32_t* word, int32_t amount)  # gives the sum
    # These give the value from before.
    int32_t atomic_or "ge_atomic_or"(int32_t* word, int32_t bits)
    int32_t atomic_and "ge_atomic_and"(int32_t* word, int32_t bits)
    int32_t atomic_replace "ge_atomic_replace"(int32_t* word, int32_t expected, int32_t value)
    uint64_t get_float_mode "ge_float_mode"()
    uint64_t swap_float_mode "ge_swap_float_mode"(uint64_t mode)


cdef enum:
    NO_TASK = 0x7fffffff

# Both functions are called, and return, with the lock.
cdef struct Job:
    int32_t (*take)(Job* job) noexcept nogil  # a ready task, or NO_TASK
    # Runs it, and any that follow. `run` is the thread's own, and has let go of the GIL.
    void (*work)(Job* job, int32_t task, RunInfo* run) noexcept nogil
    int32_t seats  # how many more workers may join
    Job* next


cdef inline bint is_cancelled(const Cancellation* watched) noexcept nogil:
    while watched != NULL and not atomic_read(&watched.is_set):
        watched = watched.outer
    return watched != NULL


cdef inline const Cancellation* watched_by(const RunInfo* run) noexcept nogil:
    return <const Cancellation*>run.root.watched


# Sets what the calls that this thread's Python kernels make will watch, and gives the one before.
cdef const Cancellation* watch(const Cancellation* cancellation) noexcept nogil
# These need the GIL. A call that may `watch` or be cancelled starts by asking for the first.
cdef const Cancellation* inherited_cancellation() noexcept
cdef void* current_greenlet() noexcept  # NULL for a thread's main one

cdef void lock() noexcept nogil
cdef void unlock() noexcept nogil
# These need the lock.
cdef void open_job(Job* job) noexcept nogil
cdef void close_job(Job* job) noexcept nogil
cdef void announce(int32_t new_tasks) noexcept nogil
# For an owner, without the GIL. False every tuning.POLL_MS, which `next_poll`, first 0, times.
cdef bint await_news(int64_t* next_poll) noexcept nogil
cdef void leave_gil(RunInfo* run) noexcept nogil

# For threads that wait for a latch. Read the count, look at the latch, and then sleep without the
# GIL. The sleep ends when the count changes, and lasts no longer than tuning.POLL_MS.
cdef int32_t count_wakeups() noexcept nogil
cdef void await_wakeup(int32_t count, double seconds) noexcept nogil
cdef void wake_waiters() noexcept nogil

# Starts workers until a call can have this many threads. Needs the GIL.
cdef int provide(int threads) except -1
