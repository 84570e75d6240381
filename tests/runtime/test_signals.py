"""Ctrl-C and cancellation stop a call between its nodes."""

import signal
import threading
import time
from functools import partial

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.core._polling import Polling
from tests.support import PATIENCE, sample

NODES = 150
SCHEDULERS = ["auto", "sequential", "topological", "priority", "parallel"]


class Naps:
    """A native kernel that counts its firings, and that can turn slow and press Ctrl-C."""

    def __init__(self, library):
        self.data = np.zeros(3, np.int64)
        self.kernel = ge.NativeKernel(library.nap, user_data=self.data)

    def chain(self, x, count=NODES):
        last = []
        for _ in range(count):
            last = [ge.call(self.kernel, x, after=last)]
        return x + 1

    def check_stops(self, call):
        call()
        self.data[:] = 0, 3, 10
        with pytest.raises(KeyboardInterrupt):
            call()
        assert self.data[0] < NODES // 3
        self.data[:] = 0
        call()
        assert self.data[0] == NODES


@pytest.fixture
def naps(thread_probes):
    return Naps(thread_probes)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("quick_calls", [0, 500])
def test_under_every_scheduler(naps, scheduler, threads, quick_calls):
    exe = ge.jit(naps.chain, scheduler=scheduler, threads=threads)
    for _ in range(quick_calls):
        exe(1.0)
    naps.check_stops(partial(exe, 1.0))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_independent_nodes(naps, scheduler, threads):
    graph = ge.Graph()
    for _ in range(NODES):
        graph.call(naps.kernel)
    naps.check_stops(graph.compile(scheduler=scheduler, threads=threads))


@pytest.mark.parametrize("scheduler", ["auto", "parallel"])
@pytest.mark.parametrize("body", ["cond", "scan"])
def test_in_a_body(naps, body, scheduler):
    def function(x):
        if body == "cond":
            return ge.cond(x > 0, naps.chain, lambda x: x, x)
        return ge.scan(lambda x, _: (naps.chain(x), None), x, None, length=1)[0]

    naps.check_stops(partial(ge.jit(function, scheduler=scheduler, threads=2), 1.0))


def test_a_stream_keeps_its_state(naps):
    stream = ge.Stream(lambda state, x: (naps.chain(state), None), 0.0)
    naps.check_stops(stream)
    assert stream.state == 2


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("stages", [1, 2, NODES])
def test_in_map(naps, stages, threads):
    graph = ge.Graph()
    job = graph.input("job")
    for node in range(NODES):
        with graph.group(node * stages // NODES):
            graph.call(naps.kernel)
    graph.output(job)
    exe = graph.compile(threads=threads)
    naps.check_stops(lambda: [*exe.map([None])])


def test_while_it_is_profiled(naps):
    exe = ge.jit(naps.chain)
    with exe.profile():
        naps.check_stops(partial(exe, 1.0))


def test_python_kernels_that_run_no_bytecode(naps):
    graph, fired, values = ge.Graph(), [], sample(1_000_000)
    graph.call(naps.kernel)
    for _ in range(NODES):
        graph.call(fired.append, graph.call(partial(values.argsort, kind="stable")))
    naps.data[1] = 1
    with pytest.raises(KeyboardInterrupt):
        graph.compile()()
    assert len(fired) < NODES // 3


@pytest.mark.parametrize("threads", [1, 2])
def test_built_in_kernels_leave_out_as_it_was(threads):
    def powers(x):
        y = x
        for _ in range(NODES):
            y = y @ x
        return y[0, 0]

    def ring(number, frame):
        raise TimeoutError

    exe, x, out = ge.jit(powers, threads=threads), np.eye(700), np.zeros(())
    exe.explain(x)
    before = signal.signal(signal.SIGVTALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(TimeoutError):
            exe(x, out=out)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert out == 0


def test_a_failure_stops_a_call_that_a_sibling_kernel_made(naps):
    inner, graph = ge.jit(naps.chain), ge.Graph()
    inner(1.0)
    naps.data[:] = 0, 0, 10

    def fail():
        deadline = time.monotonic() + PATIENCE
        while not naps.data[0] and time.monotonic() < deadline:
            threading.Event().wait(0.001)
        raise KeyError

    graph.call(lambda: inner(1.0)), graph.call(fail)
    with pytest.raises(KeyError):
        graph.compile(threads=2, scheduler="parallel")()
    assert naps.data[0] < NODES // 3


def test_short_plans_never_look_at_the_clock(naps):
    def polling(function, x):
        exe = ge.jit(function)
        exe(x)
        return exe._cache.plans()[-1].polling

    assert polling(lambda x: np.tanh(x @ x) + x.sum(), sample((4, 4))) == Polling.NEVER
    assert polling(lambda x: x @ x @ x, sample((200, 200))) == Polling.UNTIL_QUICK
    few = tuning.MANY_OPEN_ENDED_TASKS - 1
    assert polling(partial(naps.chain, count=few), 1.0) == Polling.UNTIL_QUICK
    assert polling(naps.chain, 1.0) == Polling.ALWAYS
