"""The native half of a SubgraphContext: its inputs, its latches, and the run that they steer.

- Its critical section guards its fields. As with the GIL, other threads may get in wherever Python
  code runs. The kernels run outside it, while `is_running` keeps the fields that they use fixed.
- The latches are those of the ExecutionData. Until the first `run` has borrowed one, which needs
  the inputs' shapes, they lie in an array of the context's own.
- Conversions, planning and error messages are left to the hooks of the Python subclass, which
  also has the `execution_context`.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from ge_core._chain cimport GE_OK, hold_gil, release_gil
from ge_core._sched cimport MEASURED, Cancellation, ExecutionData, FrameCounts, Latch
from ge_core.core._call cimport Dispatcher
from ge_core.core._kept cimport KeptRun, Layout
from ge_core.core._latches cimport (
    AWAITED,
    DONE,
    HAS_VALUES,
    STARTED,
    WANTED,
    Steering,
    clear_latches,
    read_count,
    run_wanted,
    set_done,
    set_fired,
)
from ge_core.core._layout cimport contiguous_copy, is_plainly
from ge_core.core._plan cimport Plan
from ge_core.core._polling cimport NEVER
from ge_core.core._pool cimport (
    atomic_and,
    atomic_or,
    atomic_read,
    atomic_write,
    await_wakeup,
    count_wakeups,
    inherited_cancellation,
    provide,
    wake_waiters,
    watch,
)

import operator
import time

from ge_core.core import greenlets
from ge_core.errors import Cancelled, StateError

cnp.import_array()

cdef object UNSET = object()


cpdef Py_ssize_t in_range(index, Py_ssize_t count, str what) except -1:
    position = index if type(index) is int else operator.index(index)
    if not 0 <= position < count:
        raise IndexError(f"there are {count} {what}s, so no {what} {index}")
    return position


@cython.final
cdef class Waiter:
    """A call of await_node. Its outcome is kept here, so that a reset can't hide it."""

    cdef object graph, error
    cdef Py_ssize_t latch
    cdef bint is_done


cdef class StagedRun:
    cdef readonly object _executor, _error
    cdef readonly dict _replaced   # (node, index) -> the value that it alone reads
    cdef readonly dict _unwritten  # edge -> (value, label), supplied and not yet in the run
    cdef readonly set _supplied    # the edges that set_output gave
    cdef tuple infos               # of what set_input takes
    cdef list given                # UNSET or a value for each of those; None until `init`
    cdef set waiters
    cdef Py_ssize_t input_changes
    cdef bint is_jit, is_running, is_used, has_run
    cdef bint is_stale             # whether inputs have changed since the run was pointed at them

    # The graph, which for a jitted function depends on its arguments.
    cdef object graph              # a WatchedGraph
    cdef Py_ssize_t resolved_at    # the value of input_changes for which it was found
    cdef object jit_plan           # of a plain call with those arguments
    cdef object jit_key            # that plan's signature, which outlasts its place in the cache
    cdef tuple jit_args            # keeps alive the objects that the key has by address
    cdef list graph_inputs
    cdef tuple outputs
    cdef int32_t group_count, latch_count
    cdef const int32_t* latch_groups  # [latch_count] the graph's
    cdef bytearray own_latches
    cdef Latch* latches               # [latch_count] those, or the run's

    cdef Dispatcher dispatcher     # finds the plans that keep the watched values; or None
    cdef Plan plan                 # the latest of those
    cdef Layout layout             # that plan's
    cdef KeptRun kept, spare       # or None
    cdef Steering steering

    def __init__(self, executor, bint is_jit):
        infos = tuple(executor._stage_inputs())
        with cython.critical_section(self):
            self.check_idle()
            self._executor, self.is_jit, self.infos, self.waiters = executor, is_jit, infos, set()
            self._replaced, self._unwritten, self._supplied = {}, {}, set()

    cdef int check_idle(self) except -1:
        if self.is_running:
            raise StateError("this SubgraphContext is running")
        return 0

    cdef int check_initialised(self) except -1:
        if self.given is None:
            raise StateError("call init() first")
        return 0

    def init(self):
        """Makes the context ready, with no input set and no node done."""
        with cython.critical_section(self):
            self.start_afresh()

    cdef int start_afresh(self) except -1:
        self.check_idle()
        if self.waiters:
            for waiter in list(self.waiters):
                self.settle(waiter)
            wake_waiters()
        # Releasing a value may run any code, so the old ones go when the context is whole again.
        cdef KeptRun kept = self.kept
        old = self.given, self.graph_inputs, self._error, self._replaced, self._unwritten
        self.given, self.graph_inputs = [UNSET] * len(self.infos), None
        old_args = self.jit_args
        self.kept = self._error = self.jit_args = None
        self.input_changes += 1
        self.is_used = self.has_run = False
        if self.graph is not None:
            self.latches = <Latch*><char*>self.own_latches
            clear_latches(self.latches, self.latch_count)
        if self._replaced or self._supplied:
            self._replaced, self._unwritten, self._supplied, self.dispatcher = {}, {}, set(), None
        self.execution_context.error, self.execution_context.end_of_sequence = None, False
        if kept is not None:
            kept.give_back()
            self.spare = kept
        del old, old_args
        return 0

    def reset(self):
        """Forgets all values, latches and errors, but not the group. It is ready again."""
        with cython.critical_section(self):
            self.check_initialised()
        self.init()  # which a subclass may extend
        self.execution_context.iteration += 1

    # Inputs, and the graph that they choose

    def set_input(self, index, value):
        """Checks a tensor and takes a copy of it. An object is kept as it is."""
        with cython.critical_section(self):
            self.check_initialised()
        cdef Py_ssize_t position = in_range(index, len(self.infos), "input")
        info = <tuple>self.infos[position]
        if self.is_jit:
            value = self._executor._copy_argument(position, value)
        elif (<cnp.dtype>info[1]).type_num != cnp.NPY_OBJECT:
            if is_plainly(value, info[1], info[2]):
                value = contiguous_copy(value)
                cnp.PyArray_CLEARFLAGS(value, cnp.NPY_ARRAY_WRITEABLE)
            else:
                value = self._snapshot(info, value)
        with cython.critical_section(self):
            self.check_idle()
            self.is_stale, self.input_changes = True, self.input_changes + 1
            self.given[position] = value

    def get_input(self, index):
        """The input as it was set, read-only, or None."""
        return self._given().get(in_range(index, len(self.infos), "input"))

    @cython.critical_section
    def _given(self):
        self.check_initialised()
        return by_position(self.given)

    @cython.critical_section
    def _graph_inputs(self):
        return by_position(self.graph_inputs)

    @cython.critical_section
    def _graph(self):
        self.resolve()
        return self.graph

    cdef int resolve(self) except -1:
        """Finds the graph and its inputs. Another thread may do so at the same time."""
        cdef Py_ssize_t changes
        self.check_initialised()
        while self.resolved_at != self.input_changes:
            changes, graph, inputs, jit_plan = self.input_changes, self.graph, self.given, None
            args, key = (), self.jit_key
            if self.is_jit:
                args = tuple(self.given)
                if has_unset(self.given):
                    args = self._arguments()
                jit_plan, flat = self._executor._take_in_place(args)
                inputs = []
                for item in <tuple>flat:
                    inputs.append(cnp.PyArray_FROM_OF(item, cnp.NPY_ARRAY_CARRAY_RO))
            if graph is None or jit_plan is not self.jit_plan:
                key = self._executor._key_of_call(args) if self.is_jit else None
                if not self.is_used or key != self.jit_key:  # or else the plan was only evicted
                    graph = self._find_graph(args)
            if changes == self.input_changes != self.resolved_at:
                if graph is not self.graph:
                    self.adopt(graph)
                self.resolved_at, self.jit_plan, self.graph_inputs = changes, jit_plan, inputs
                self.jit_key, self.jit_args = key, args
        return 0

    cdef int adopt(self, graph) except -1:
        if self.is_used:
            raise StateError("these inputs give the function other nodes; reset() first")
        self.own_latches = bytearray(len(graph.latch_groups) * sizeof(Latch))
        self.latches, self.latch_count = <Latch*><char*>self.own_latches, len(graph.latch_groups)
        self.latch_groups = <int32_t*>cnp.PyArray_DATA(graph.latch_groups)
        self.group_count, self.outputs = graph.group_count, graph.outputs
        self.graph, self.dispatcher = graph, None
        return 0

    # Values

    @cython.critical_section
    def _replace(self, key, value):
        self.check_idle()
        self.is_stale, self.is_used, self.dispatcher = True, True, None
        self._replaced[key] = value

    def _supply(self, node, Py_ssize_t latch, edge, value, label):
        with cython.critical_section(self):
            self.supply(node, latch, edge, value, label)

    cdef int supply(self, node, Py_ssize_t latch, edge, value, label) except -1:
        self.check_idle()
        self.is_running = self.is_used = True  # so that no run starts under the write
        try:
            if self.kept is None or self.is_stale:
                self._unwritten[edge] = value, label
            else:
                self._write(self.kept, edge, value, label)
            self._supplied.add(edge)
            atomic_and(&self.latch_at(latch).state, ~STARTED)
            if self._supplied.issuperset(node.outputs):
                atomic_or(&self.latch_at(latch).state, HAS_VALUES)
        finally:
            self.is_running = False
        return 0

    @cython.critical_section
    def _read(self, edge, absent=None):
        return self.read(edge, absent)

    cdef object read(self, edge, absent):
        """A copy of the value, if it is there."""
        if self._unwritten and edge in self._unwritten:
            return self._unwritten[edge][0]
        cdef bint is_supplied = bool(self._supplied) and edge in self._supplied
        cdef KeptRun kept = self.kept
        if edge is None or kept is None or kept.run.closed:
            return absent
        return kept.read(edge, is_supplied, absent)

    @cython.critical_section
    def get_outputs(self):
        """Copies of the graph's outputs, in a list."""
        self.resolve()
        cdef list values = []
        for edge in self.outputs if self.has_run else ():
            values.append(self.read(edge, UNSET))
        if not self.has_run or has_unset(values):
            raise StateError("there are no outputs until run() has made them")
        return values

    # Latches

    cdef Latch* latch_at(self, Py_ssize_t index) except NULL:
        if not 0 <= index < self.latch_count or (self.kept is not None and self.kept.run.closed):
            raise StateError("this SubgraphContext no longer has that node")
        return &self.latches[index]

    @cython.critical_section
    def _progress(self, Py_ssize_t latch):
        """Whether the run under way has yet to finish it, it is done, and it has its values."""
        cdef int32_t state = atomic_read(&self.latch_at(latch).state)
        is_pending = state & STARTED != 0 or state & (WANTED | DONE) == WANTED
        return is_pending, state & DONE != 0, state & HAS_VALUES != 0

    @cython.critical_section
    def _counts(self, Py_ssize_t latch):
        """The node's activations and, if it is a loop, the trips of the latest."""
        firings = read_count(&self.latch_at(latch).firings)
        cdef FrameCounts* frame = NULL if self.kept is None else self.kept.frame_counts(latch)
        if frame == NULL:
            return firings, 0
        return read_count(&frame.activations), read_count(&frame.iterations)

    @cython.critical_section
    def _mark(self, Py_ssize_t latch, bint done):
        if not done:
            atomic_and(&self.latch_at(latch).state, ~DONE)
        elif self._error is None:
            self.is_used = True
            set_done(self.latch_at(latch))

    cdef int settle(self, Waiter waiter) except -1:
        if not waiter.is_done and waiter.error is None:
            waiter.error = self._error
            if waiter.graph is self.graph:
                waiter.is_done = atomic_or(&self.latch_at(waiter.latch).state, AWAITED) & DONE
        return 0

    def _await(self, Py_ssize_t latch, double seconds):
        """False if the time runs out."""
        cdef Waiter waiter = Waiter.__new__(Waiter)
        cdef double deadline = time.monotonic() + seconds
        cdef int32_t wakeups
        with cython.critical_section(self):
            waiter.graph, waiter.latch = self.graph, latch
            self.waiters.add(waiter)
        try:
            while True:
                wakeups = count_wakeups()
                with cython.critical_section(self):
                    self.settle(waiter)
                    error, is_done = waiter.error, waiter.is_done
                if error is not None:
                    raise self._cancelled(error)
                if is_done or not seconds > 0:
                    return is_done
                if not greenlets.pause_if_patched():
                    with nogil:
                        await_wakeup(wakeups, seconds)
                PyErr_CheckSignals()
                seconds = deadline - time.monotonic()
        finally:
            with cython.critical_section(self):
                self.waiters.discard(waiter)

    def on_error(self, exception):
        """Stops the run and wakes every waiter, until `reset`. The first error is the cause."""
        if not isinstance(exception, BaseException):
            raise TypeError(f"expected an exception, got {exception!r}")
        with cython.critical_section(self):
            self.stop(exception)

    cdef int stop(self, exception) except -1:
        self.check_initialised()
        if self._error is None:
            self._error = exception
        if self.kept is not None and not self.kept.run.closed:
            atomic_write(&self.kept.run.data.stop.is_set, True)
        self.execution_context.error = self._error
        wake_waiters()
        return 0

    # Running

    def run(self, group=None):
        """Runs the nodes of one group, numbered from 0, or of all, but for those that are done."""
        cdef Py_ssize_t i
        cdef int32_t chosen
        with cython.critical_section(self):
            self.resolve()
            chosen = -1 if group is None else in_range(group, self.group_count, "group")
            self.check_idle()
            self.check_no_error()
            self.is_running = True
        try:
            with cython.critical_section(self):
                self.prepare(chosen)
            self.fire()
        except BaseException:
            for i in range(self.latch_count):
                atomic_and(&self.latch_at(i).state, ~WANTED)
            raise
        finally:
            with cython.critical_section(self):
                self.is_running = False

    cdef int prepare(self, int32_t group) except -1:
        if not self.want(group) or has_unset(self.graph_inputs):
            self._check_ready()
        self.bind()
        self.check_no_error()  # planning lets other threads run
        self.is_used = self.has_run = True
        return 0

    cdef int check_no_error(self) except -1:
        if self._error is not None:
            raise self._cancelled(self._error)
        return 0

    cdef bint want(self, int32_t group) except -1:
        """Marks what is to run. True if all that comes before it surely has its values."""
        cdef Latch* latches = self.latch_at(0)
        cdef bint is_ready = True
        cdef Py_ssize_t i
        for i in range(self.latch_count):
            if (group < 0 or self.latch_groups[i] == group) and not latches[i].state & DONE:
                latches[i].state |= WANTED
            elif group < 0 or self.latch_groups[i] <= group:
                is_ready &= latches[i].state & (DONE | HAS_VALUES) == DONE | HAS_VALUES
        return is_ready

    cdef int bind(self) except -1:
        """Points a run at the inputs. If they need another plan, the values move to its run."""
        cdef KeptRun old = self.kept, kept = old
        cdef tuple inputs
        cdef Py_ssize_t i
        if old is not None and not self.is_stale:
            inputs = old.inputs
        elif self._replaced or has_unset(self.graph_inputs):
            inputs = self._filled_inputs()
        else:
            inputs = tuple(self.graph_inputs)
        if self.dispatcher is None:
            self.dispatcher = self._find_dispatcher()
        cdef Plan plan = Dispatcher._plan_for(self.dispatcher, inputs)
        if plan is not self.plan:
            self.plan, self.layout = plan, self.graph.layout_of(plan)
        timed = self._executor._stand_in
        if timed is not None:
            plan = timed(plan)
        if old is None or old.plan is not plan:
            kept, self.spare = self.spare if self.spare is not None else KeptRun(), None
            kept.borrow(plan, self.layout, old)
        kept.point(inputs)
        if self._unwritten or (old is not None and kept is not old):
            self._carry_values(None if kept is old else old, kept, self.is_stale)
        # Nothing can refuse the run now, so the values that came from other inputs may go.
        if self.is_stale and old is not None:
            for i in range(self.latch_count):
                if not self.latches[i].state & DONE:
                    self.latches[i].state &= ~HAS_VALUES
            if self._supplied:
                self._forget_supplied()
        if self._unwritten:
            self._unwritten.clear()
        if kept is not old:
            memcpy(kept.run.data.latches, self.latches, self.latch_count * sizeof(Latch))
            self.kept, self.latches = kept, kept.run.data.latches
            if old is not None:
                old.give_back()
        self.is_stale = False
        return 0

    cdef int fire(self) except -1:
        cdef Plan plan = self.kept.plan
        cdef ExecutionData* data = self.kept.run.data
        cdef const Cancellation* before
        cdef Py_ssize_t i
        cdef int status
        observer = self._executor._observer(plan) if self._executor._subscribers else None
        self.steering = Steering(
            data, self.layout.task_latches, self.group_count, plan.polling != NEVER,
            plan.blueprint.schedule == MEASURED, <void*>observer, <void*>self,
        )
        for i in range(self.group_count, self.latch_count):
            data.latches[i].tasks_left = self.layout.task_counts[i]
            if not data.latches[i].tasks_left and atomic_read(&data.latches[i].state) & WANTED:
                set_fired(&data.latches[i])  # it is constant or empty
        try:
            if plan.threads > 1:
                provide(plan.threads)
            if observer is not None:
                observer.run_started()
            data.stop.outer, data.run.watched = inherited_cancellation(), &data.stop
            before, self.kept.run.running = watch(&data.stop), True
            if not plan.starts_with_gil:
                release_gil(&data.run)
            status = run_wanted(&self.steering)
            hold_gil(&data.run)
            watch(before)
            self.kept.run.running = False
            if status != GE_OK:
                raise plan.announce_failure(self.kept.run, observer)
            for i in range(self.group_count):
                if atomic_read(&data.latches[i].state) & WANTED:
                    set_fired(&data.latches[i])
            if observer is not None:
                observer.run_ended()
        except BaseException as error:
            self.kept.run.forget_failure()
            self.on_error(error)
            if isinstance(error, Cancelled):
                with cython.critical_section(self):
                    cause = error if self._error is None else self._error
                raise self._cancelled(cause) from cause
            raise
        return 0


cdef inline bint has_unset(list values) noexcept:
    for value in values:
        if value is UNSET:
            return True
    return False


cdef dict by_position(list values):
    found = {}
    for position, value in enumerate(values):
        if value is not UNSET:
            found[position] = value
    return found
