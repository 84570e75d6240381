"""Runs a graph on several threads, and finds out whether that pays."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from ge_core._chain cimport (
    GE_CANCELLED,
    GE_OK,
    NO_NODE,
    KernelContext,
    Operand,
    RunInfo,
    operands_of,
    record_failure,
    release_gil,
    start_thread_info,
)
from ge_core._sched cimport SKIP, Cancellation, Trial, node_id, run_between
from ge_core.core._box cimport release
from ge_core._heap cimport pop_least, sift_up
from ge_core.core._polling cimport is_poll_due, poll
from ge_core.core._pool cimport (
    NO_TASK,
    Job,
    announce,
    atomic_add,
    atomic_read,
    atomic_write,
    await_news,
    close_job,
    get_float_mode,
    leave_gil,
    lock,
    open_job,
    swap_float_mode,
    unlock,
    watch,
    watched_by,
)

from ge_core import tuning


cdef extern from "platform.h" nogil:
    int64_t ge_nanoseconds()


cdef int64_t SHARED_NS = tuning.SHARED_NS
cdef int64_t FINE_TASK_NS = tuning.FINE_TASK_NS
cdef int64_t COARSE_TASK_NS = tuning.COARSE_TASK_NS
cdef int64_t TRIAL_RUNS = tuning.TRIAL_RUNS
cdef int64_t TRIAL_NS = tuning.TRIAL_NS
cdef int64_t REST_PER_TRIAL = tuning.REST_PER_TRIAL


cdef void push(GraphJob* self, node_id node) noexcept nogil:
    self.data.ready[self.queued] = node
    sift_up(self.data.ready, self.queued)
    self.queued += 1


cdef int32_t take(Job* job) noexcept nogil:
    cdef GraphJob* self = <GraphJob*>job
    if not self.queued or atomic_read(&self.data.stop.is_set):
        return NO_TASK
    cdef node_id node = pop_least(self.data.ready, self.queued)
    self.queued -= 1
    atomic_write(&self.least, self.data.ready[0] if self.queued else NO_TASK)
    return node


cdef int stop_job(GraphJob* self, node_id node, int status, RunInfo* run) noexcept nogil:
    """Records the failure first, so that the loops which this cancels can't take its place."""
    record_failure(&self.data.failure, run, node, status)
    atomic_write(&self.data.stop.is_set, True)
    release_gil(run)
    return status


cdef void count_uses(ExecutionData* data, KernelContext* context, RunInfo* run) noexcept nogil:
    cdef const Operand* operands = operands_of(context)
    cdef Py_ssize_t i, chain
    for i in range(context.input_count + context.output_count):
        chain = operands[i].chain - data.chains
        if data.use_counts[chain] and atomic_add(&data.uses_left[chain], -1) == 0:
            data.uses_left[chain] = data.use_counts[chain]
            release(run, operands[i].chain, operands[i].desc.dtype)


cdef int fire(GraphJob* self, node_id node, RunInfo* run) noexcept nogil:
    cdef ExecutionData* data = self.data
    cdef KernelContext* context = data.nodes[node].context
    cdef int status = GE_OK
    if not data.takes_gil[node]:
        release_gil(run)
    if self.observe != NULL:
        status = self.observe(self.state, node, False)
        if status == SKIP:
            count_uses(data, context, run)
            return GE_OK
        if status != GE_OK:
            return stop_job(self, NO_NODE, status, run)
    context.run = run
    status = data.nodes[node].kernel(context)
    context.run = &data.run
    if status != GE_OK:
        return stop_job(self, node, status, run)
    count_uses(data, context, run)
    if self.observe != NULL:
        status = self.observe(self.state, node, True)
    return status if status == GE_OK else stop_job(self, NO_NODE, status, run)


cdef void follow(GraphJob* self, node_id node, RunInfo* run) noexcept nogil:
    """Runs the node, then its successor for as long as there is just one. Ends with the lock."""
    cdef ExecutionData* data = self.data
    cdef node_id woken, successor
    cdef bint is_locked = False
    cdef int status
    while True:
        status = poll(run) if run == self.owner and is_poll_due(run) else GE_OK
        if status != GE_OK:
            stop_job(self, NO_NODE, status, run)
        if status != GE_OK or fire(self, node, run) != GE_OK:
            lock()
            return
        successor = NO_TASK
        for woken in data.watchers[data.watcher_starts[node]:data.watcher_starts[node + 1]]:
            if atomic_add(&data.indegree[woken], -1):
                continue
            data.indegree[woken] = data.wait_indegree[woken]
            if successor == NO_TASK:
                successor = woken
                continue
            if not is_locked:
                is_locked = True
                lock()
            push(self, woken)
        if is_locked or successor >= atomic_read(&self.least) or atomic_read(&data.stop.is_set):
            break
        node = successor
    if not is_locked:
        lock()
    if successor != NO_TASK:
        push(self, successor)


cdef void work(Job* job, int32_t node, RunInfo* run) noexcept nogil:
    cdef GraphJob* self = <GraphJob*>job
    cdef const Cancellation* before = watch(&self.data.stop)
    run.nodes, run.watched = self.data.run.nodes, &self.data.stop
    cdef uint64_t own_mode = 0 if run == self.owner else swap_float_mode(self.float_mode)
    self.running += 1
    while node != NO_TASK:
        unlock()
        follow(self, node, run)
        node = take(job)
        if self.queued:
            announce(min(self.queued, job.seats))
    self.running -= 1
    if not self.running and run != self.owner:
        announce(0)
    if run != self.owner:
        swap_float_mode(own_mode)
    watch(before)


cdef void work_until_done(GraphJob* self, RunInfo* run) noexcept nogil:
    cdef node_id node
    cdef int64_t next_poll = 0
    cdef int status
    self.owner = run
    lock()
    open_job(&self.job)
    node = take(&self.job)
    if self.queued:
        announce(min(self.queued, self.job.seats))
    while node != NO_TASK or self.running:
        if node != NO_TASK:
            work(&self.job, node, run)
            leave_gil(run)
        elif not await_news(&next_poll) and not atomic_read(&self.data.stop.is_set):
            unlock()
            status = poll(run)
            if status != GE_OK:
                stop_job(self, NO_NODE, status, run)
            lock()
        node = take(&self.job)
    close_job(&self.job)
    unlock()


cdef int run_parallel_observed(ExecutionData* data, Observer observe, void* state) noexcept nogil:
    cdef GraphJob* self = <GraphJob*>data.job
    cdef RunInfo run
    self.job = Job(take, work, data.threads - 1, NULL)
    self.data, self.observe, self.state = data, observe, state
    if watched_by(&data.run) != &data.stop:
        data.stop.outer = watched_by(&data.run)
    self.float_mode = get_float_mode()
    self.queued, self.running, self.least = data.start_count, 0, NO_TASK
    memcpy(data.ready, data.start_nodes, data.start_count * sizeof(node_id))  # sorted: a heap

    release_gil(&data.run)
    start_thread_info(&run, data.run.released_thread)
    run.next_poll, run.watched = data.run.root.next_poll, &data.stop
    work_until_done(self, &run)
    data.run.root.next_poll = run.next_poll
    if not atomic_read(&data.stop.is_set):
        return GE_OK
    memcpy(data.indegree, data.wait_indegree, data.node_count * sizeof(int32_t))
    memcpy(data.uses_left, data.use_counts, data.chain_count * sizeof(int32_t))
    record_failure(&data.failure, &data.run, NO_NODE, GE_CANCELLED)  # unless a failure stopped it
    return data.failure.status


cdef int run_parallel(ExecutionData* data) noexcept nogil:
    return run_parallel_observed(data, NULL, NULL)


cdef bint is_surely_faster(const ExecutionData* data, bint in_parallel, int64_t ns) noexcept nogil:
    """Whether a way that takes this long can't be much worse than the other."""
    if in_parallel:
        return ns * data.threads >= COARSE_TASK_NS * data.node_count
    return ns < SHARED_NS or ns < FINE_TASK_NS * data.node_count


cdef void note_time(ExecutionData* data, int64_t ns) noexcept nogil:
    cdef Trial* trial = &data.trial
    trial.spent_ns += ns
    if trial.work != trial.planned_work:
        ns = <int64_t>(<double>ns * trial.planned_work / max(trial.work, 1))
    trial.least_ns = min(trial.least_ns, ns) if trial.runs else ns
    trial.runs += 1
    # The challenger gets long enough for a sleeping worker to wake.
    if trial.runs < TRIAL_RUNS or (trial.holder_ns and trial.spent_ns < TRIAL_NS):
        return
    if not trial.holder_ns and not is_surely_faster(data, not trial.in_order, trial.least_ns):
        trial.holder_ns, trial.in_order = max(trial.least_ns, 1), not trial.in_order
    else:
        if 0 < trial.holder_ns <= trial.least_ns:
            trial.least_ns, trial.in_order = trial.holder_ns, not trial.in_order
        trial.rest = REST_PER_TRIAL * trial.spent_ns // max(trial.least_ns, 1)
        trial.holder_ns = 0
    trial.runs = trial.spent_ns = 0


cdef inline int run_current_way(ExecutionData* data, Observer observe, void* state) noexcept nogil:
    if not data.trial.in_order:
        return run_parallel_observed(data, observe, state)
    if observe == NULL:
        return data.run_in_order(data)
    return run_between(data, 0, data.node_count, observe, state)


cdef int run_faster_way_observed(ExecutionData* data, Observer observe, void* state) noexcept nogil:
    if data.trial.rest:
        data.trial.rest -= 1
        return run_current_way(data, observe, state)
    cdef int64_t start = ge_nanoseconds()
    cdef int status = run_current_way(data, observe, state)
    if status == GE_OK:
        note_time(data, ge_nanoseconds() - start)
    return status


cdef int run_faster_way(ExecutionData* data) noexcept nogil:
    return run_faster_way_observed(data, NULL, NULL)
