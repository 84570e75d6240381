"""The workers: how they start, find work, and sleep."""

from cpython.pythread cimport PyThread_get_thread_ident, PyThread_start_new_thread
from cpython.ref cimport PyObject

from ge_core._chain cimport hold_gil, release_gil, start_thread_info

import atexit
import collections
import contextvars
import os
import sys
import threading
import time

from ge_core import tuning


cdef extern from "platform.h" nogil:
    ctypedef struct ge_mutex:
        pass
    ctypedef struct ge_signal:
        pass
    void ge_init_mutex(ge_mutex* mutex)
    void ge_lock(ge_mutex* mutex)
    void ge_unlock(ge_mutex* mutex)
    void ge_init_signal(ge_signal* signal)
    void ge_sleep(ge_signal* signal, ge_mutex* mutex, int64_t nanoseconds)
    void ge_wake_one(ge_signal* signal)
    void ge_wake_all(ge_signal* signal)
    void ge_spin_while_equal(const int32_t* word, int32_t value, int64_t nanoseconds)
    int64_t ge_nanoseconds()
    bint ge_is_exiting()
    Py_ssize_t PyDict_GET_SIZE(PyObject* mapping)


cdef extern from * nogil:
    """
    static __thread const void* ge_watched;
    static __thread int ge_is_worker, ge_has_greenlets;
    """
    const void* ge_watched
    bint ge_is_worker, ge_has_greenlets


cdef struct Pool:
    ge_mutex mutex
    ge_signal for_workers, for_owners, for_waiters
    Job* jobs        # a list
    int32_t news     # counts announcements; spinning threads read it without the lock
    int32_t wakeups  # counts the calls of wake_waiters
    int32_t calls    # submitted, and not yet claimed by a worker
    int32_t helpers, most_helpers  # workers in jobs; the others are left for submitted calls
    int32_t spinning_workers, sleeping_workers, sleeping_owners

cdef Pool pool
cdef Cancellation exiting  # which submitted calls watch
cdef int64_t SPIN_NS = tuning.SPIN_NS
cdef int64_t POLL_NS = tuning.POLL_MS * 1_000_000
cdef int64_t FOREVER = -1
cdef int MOST_CALLS = tuning.MOST_SUBMITTED_CALLS

cdef int32_t worker_count, open_calls  # atomic
cdef object submitted
cdef dict modules = sys.modules
cdef int32_t modules_without_greenlet = -1  # atomic; their count, when it was last found missing
cdef list found_getcurrent = []  # greenlet's function, in a list so that it is never replaced


def _start_empty():
    """A child process has none of its parent's workers, and their lock may be held."""
    global worker_count, open_calls, submitted
    ge_init_mutex(&pool.mutex)
    ge_init_signal(&pool.for_workers)
    ge_init_signal(&pool.for_owners)
    ge_init_signal(&pool.for_waiters)
    pool.jobs = NULL
    pool.helpers = 0
    pool.calls = pool.spinning_workers = pool.sleeping_workers = pool.sleeping_owners = 0
    worker_count = open_calls = 0
    submitted = collections.deque()


_start_empty()
os.register_at_fork(after_in_child=_start_empty)


cdef inline bint may_have_greenlets() noexcept:
    # Counting is cheaper than a look-up.
    return PyDict_GET_SIZE(<PyObject*>modules) != atomic_read(&modules_without_greenlet)


cdef void* find_greenlet() noexcept:
    cdef int32_t module_count = len(modules)  # first, in case another thread is importing it
    if not found_getcurrent:
        module = modules.get("greenlet")
        atomic_write(&modules_without_greenlet, module_count if module is None else -1)
        getcurrent = getattr(module, "getcurrent", None)
        if getcurrent is None:
            return NULL
        found_getcurrent.append(getcurrent)
    greenlet = found_getcurrent[0]()
    return NULL if greenlet.parent is None else <void*>greenlet


cdef void* current_greenlet() noexcept:
    return find_greenlet() if may_have_greenlets() else NULL


cdef inline const Cancellation* outermost_cancellation() noexcept:
    return &exiting if ge_is_worker else NULL


cdef const Cancellation* inherited_cancellation() noexcept:
    global ge_has_greenlets
    # Greenlets share the thread's record, which may then be of an unrelated call that has ended.
    if may_have_greenlets() and (ge_has_greenlets or find_greenlet() != NULL):
        ge_has_greenlets = True
        return outermost_cancellation()
    return <const Cancellation*>ge_watched


cdef const Cancellation* watch(const Cancellation* cancellation) noexcept nogil:
    global ge_watched
    cdef const Cancellation* before = <const Cancellation*>ge_watched
    ge_watched = cancellation
    return before


cdef void lock() noexcept nogil:
    ge_lock(&pool.mutex)


cdef void unlock() noexcept nogil:
    ge_unlock(&pool.mutex)


cdef void open_job(Job* job) noexcept nogil:
    job.next, pool.jobs = pool.jobs, job


cdef void close_job(Job* job) noexcept nogil:
    cdef Job** link = &pool.jobs
    while link[0] != NULL and link[0] != job:
        link = &link[0].next
    if link[0] != NULL:  # a fork empties the list
        link[0] = job.next


cdef void announce(int32_t new_tasks) noexcept nogil:
    atomic_add(&pool.news, 1)
    for _ in range(min(new_tasks - pool.spinning_workers, pool.sleeping_workers)):
        ge_wake_one(&pool.for_workers)
    if pool.sleeping_owners:
        ge_wake_all(&pool.for_owners)


cdef bint spin_for_news(int64_t nanoseconds) noexcept nogil:
    cdef int32_t seen = atomic_read(&pool.news)
    unlock()
    ge_spin_while_equal(&pool.news, seen, nanoseconds)
    lock()
    return atomic_read(&pool.news) != seen


cdef bint await_news(int64_t* next_poll) noexcept nogil:
    cdef int64_t now = ge_nanoseconds()
    if not next_poll[0]:
        next_poll[0] = now + POLL_NS
    elif now >= next_poll[0]:
        next_poll[0] = 0
        return False
    if not spin_for_news(SPIN_NS):
        pool.sleeping_owners += 1
        ge_sleep(&pool.for_owners, &pool.mutex, next_poll[0] - now)
        pool.sleeping_owners -= 1
    return True


cdef int32_t count_wakeups() noexcept nogil:
    return atomic_read(&pool.wakeups)


cdef void await_wakeup(int32_t count, double seconds) noexcept nogil:
    lock()
    if atomic_read(&pool.wakeups) == count:
        ge_sleep(&pool.for_waiters, &pool.mutex, <int64_t>min(seconds * 1e9, <double>POLL_NS))
    unlock()


cdef void wake_waiters() noexcept nogil:
    lock()
    atomic_add(&pool.wakeups, 1)
    ge_wake_all(&pool.for_waiters)
    unlock()


cdef void leave_gil(RunInfo* run) noexcept nogil:
    if run.released_thread == NULL:
        unlock()  # letting go may wait for the next thread to take it
        release_gil(run)
        lock()


cdef bint help_a_job(RunInfo* run) noexcept nogil:
    cdef Job* job = NULL if ge_is_exiting() or pool.helpers >= pool.most_helpers else pool.jobs
    cdef int32_t task
    while job != NULL:
        task = job.take(job) if job.seats else NO_TASK
        if task != NO_TASK:
            job.seats, pool.helpers = job.seats - 1, pool.helpers + 1
            job.work(job, task, run)
            job.seats, pool.helpers = job.seats + 1, pool.helpers - 1
            leave_gil(run)
            return True
        job = job.next
    return False


cdef void help_until_a_call(RunInfo* run) noexcept nogil:
    cdef int64_t busy_at = ge_nanoseconds(), left
    cdef bint has_news
    lock()
    while not pool.calls:
        if help_a_job(run):
            busy_at = ge_nanoseconds()
            continue
        # News that brings it no work doesn't keep a worker awake.
        left = busy_at + SPIN_NS - ge_nanoseconds()
        pool.spinning_workers += 1
        has_news = left > 0 and spin_for_news(left)
        pool.spinning_workers -= 1
        if not has_news:
            pool.sleeping_workers += 1
            ge_sleep(&pool.for_workers, &pool.mutex, FOREVER)
            pool.sleeping_workers -= 1
            busy_at = ge_nanoseconds()
    pool.calls -= 1
    if pool.jobs != NULL:
        announce(1)  # in case this worker was woken for one of those
    unlock()


def _serve():
    """A worker's life. It keeps one thread state, in which kernels leave their exceptions."""
    global ge_is_worker
    cdef RunInfo run
    ge_is_worker = True
    watch(&exiting)
    start_thread_info(&run, NULL)
    while True:
        release_gil(&run)
        help_until_a_call(&run)
        hold_gil(&run)
        submitted.popleft()()
        atomic_add(&open_calls, -1)


cdef void serve_natively(void* unused) noexcept nogil:
    with gil:
        _serve()


cdef int start_worker() except -1:
    # gevent and eventlet patch `threading` to make greenlets, which would never run beside us.
    if not threads_are_patched():
        # On free-threaded Python a thread would inherit this call's context variables for good.
        run = contextvars.Context().run
        threading.Thread(target=run, args=[_serve], name="ge_core worker", daemon=True).start()
    elif <long>PyThread_start_new_thread(serve_natively, NULL) == -1:
        raise RuntimeError("can't start new thread")
    return 0


cdef int provide(int threads) except -1:
    cdef int32_t count, calls
    if threads - 1 > atomic_read(&pool.most_helpers):
        lock()
        atomic_write(&pool.most_helpers, max(pool.most_helpers, threads - 1))
        unlock()
    while True:
        count, calls = atomic_read(&worker_count), min(atomic_read(&open_calls), MOST_CALLS)
        if count >= atomic_read(&pool.most_helpers) + calls or ge_is_exiting():
            return 0
        if atomic_replace(&worker_count, count, count + 1) == count:
            try:
                start_worker()
            except RuntimeError:  # the system has no more; owners do the work themselves
                atomic_add(&worker_count, -1)
                return 0


def is_worker():
    return ge_is_worker


def threads_are_patched():
    return threading.get_ident() != <unsigned long>PyThread_get_thread_ident()


def float_mode():
    return get_float_mode()


def call_in_float_mode(uint64_t mode, function):
    cdef uint64_t own = swap_float_mode(mode)
    try:
        return function()
    finally:
        swap_float_mode(own)


def call_apart(function):
    """Out of reach of whatever may cancel the work that this thread is in."""
    cdef const Cancellation* before = watch(outermost_cancellation())
    try:
        function()
    finally:
        watch(before)


def must_stop():
    """Whether this thread's submitted call should end, because the process is."""
    return ge_is_worker and atomic_read(&exiting.is_set)


@atexit.register
def _stop_calls():
    """Lets the workers leave their kernels, before thread states and libraries such as BLAS go."""
    atomic_write(&exiting.is_set, True)
    deadline = time.monotonic() + tuning.CLOSE_WAIT_S
    while time.monotonic() < deadline:
        lock()
        busy = atomic_read(&worker_count) - pool.spinning_workers - pool.sleeping_workers
        unlock()
        if not busy:
            break
        time.sleep(0.001)


def post(call):
    """Has a worker call `call()`, which must not raise. False if there is no worker to do so."""
    cdef bint is_posted = False
    atomic_add(&open_calls, 1)
    try:
        provide(1)
        if not atomic_read(&worker_count) or atomic_read(&exiting.is_set):
            return False
        submitted.append(call)
        is_posted = True
    finally:
        if not is_posted:
            atomic_add(&open_calls, -1)
    lock()
    pool.calls += 1
    announce(pool.calls)
    unlock()
    return True
