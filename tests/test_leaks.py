"""Whether a call succeeds, fails or is cancelled, it keeps no reference and no memory."""

import contextlib
import functools
import gc
import os
import signal
import sys
import sysconfig
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from tests.support import PATIENCE

ROUNDS = 150
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# The interpreter keeps the names of attributes that it has looked up.
clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
TOKENS = weakref.WeakSet()
X = np.arange(256.0)


class Token:
    """What passes between kernels."""

    def __init__(self, *inputs):
        TOKENS.add(self)


def act(job, *inputs):
    job()
    return Token()


def build(options):
    """An object and a tensor of run-time size are live when a loop calls `job`."""
    graph = ge.Graph()
    job, x = graph.input("job"), graph.input("x", float, ["n"])
    token, kept = graph.call(Token, job), x[x > 1]

    def step(state, _):
        inner = ge.cond(state[1][0] > 0, lambda: ge.call(act, job, state[0]), lambda: token)
        return (inner, np.concatenate([state[1], kept])), None

    with graph.group(1):
        last, grown = ge.scan(step, (token, kept), length=3)[0]
        graph.output(graph.call(Token, last, token))
        graph.output(grown * 2)
    return graph.compile(**options)


def succeed():
    pass


def fail():
    raise KeyError


def interrupt():
    raise KeyboardInterrupt


def plainly(exe, job):
    exe(job, X)


def by_submit(exe, job):
    exe.submit(job, X).result()


def by_map(exe, job):
    [*exe.map([(succeed, X), (job, X), (succeed, X)])]


def by_abandoned_map(exe, job):
    with contextlib.closing(exe.map([(job, X)] * 9, buffersize=4)) as results:
        next(results)


def with_a_subscriber(exe, job):
    subscriber = exe.subscribe(lambda event, node, error: None)
    try:
        exe(job, X)
    finally:
        exe.unsubscribe(subscriber)


context_of = functools.lru_cache(1)(ge.SubgraphContext)


def staged(exe, job):
    run = context_of(exe)
    run.init()
    run.set_input(0, job or (lambda: run.on_error(KeyError())))
    run.set_input(1, X)
    try:
        run.run()
    finally:
        run.reset()


def assert_steady(attempt, *watched):
    watched += (None,) * (sys.version_info < (3, 12))  # later, its count means nothing

    def repeat():
        for _ in range(ROUNDS):
            with contextlib.suppress(KeyError, KeyboardInterrupt, ge.Error):
                attempt()
        gc.collect()
        deadline = time.monotonic() + PATIENCE / 10
        while TOKENS and time.monotonic() < deadline:  # a worker may still be letting go
            time.sleep(0.001)
            gc.collect()
        clear_caches()
        return [*map(sys.getrefcount, watched)]

    gc.collect()
    gc.freeze()  # so that collecting is quick
    repeat()
    counts, sizes = np.zeros((5, len(watched)), int), np.zeros(5, int)  # so that these don't grow
    tracemalloc.start()
    try:
        # A leak shows in every batch, and a cache or a thread that is still warming up in few.
        for batch in range(5):
            counts[batch] = repeat()
            sizes[batch] = tracemalloc.get_traced_memory()[0]
        # Without the GIL each worker copies the bytecode that it runs, so all must have a turn.
        for _ in range(len(os.listdir("/proc/self/task")) * IS_FREE_THREADED):
            if np.diff(sizes).min() >= 4 * ROUNDS:
                repeat()
                sizes[:-1], sizes[-1] = sizes[1:], tracemalloc.get_traced_memory()[0]
        assert not TOKENS and np.abs(np.diff(counts, axis=0)).min(axis=0).max() < ROUNDS / 10
        assert np.diff(sizes).min() < 4 * ROUNDS
    finally:
        tracemalloc.stop()
        gc.unfreeze()


OPTIONS = [{}, {"scheduler": "topological"}, {"threads": 2, "scheduler": "parallel"}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("job", [succeed, fail, interrupt])
@pytest.mark.parametrize(
    "way", [plainly, by_submit, by_map, by_abandoned_map, with_a_subscriber, staged]
)
def test_every_way_to_call(way, job, options):
    exe = build(options)
    raised = {fail: KeyError, interrupt: KeyboardInterrupt}.get(job)
    with pytest.raises(raised) if raised else contextlib.nullcontext():
        way(exe, job)
    assert_steady(lambda: way(exe, job), exe, job, X, X.dtype, act, Token)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_cancelled_run(options):
    exe = build(options)
    with pytest.raises(ge.Cancelled):
        staged(exe, None)
    assert_steady(lambda: staged(exe, None), exe, X, X.dtype, act)


def test_a_cancelled_future():
    exe = build({})

    def attempt():
        gate = threading.Event()
        first, second = exe.submit(gate.wait, X), exe.submit(succeed, X)
        assert second.cancel()
        gate.set()
        first.result()

    assert_steady(attempt, exe, succeed, X)


def test_ctrl_c_in_a_kernel():
    exe = build({})
    assert_steady(lambda: exe(lambda: signal.raise_signal(signal.SIGINT), X), exe, X)


def test_refused_arguments_out_streams_and_native_failures():
    exe, out = build({}), np.empty(2)
    pick = ge.jit(lambda p, i: p["x"][i] * np.ones(2))
    stream = ge.Stream(lambda total, i: (total + X[i], total), 0.0)

    def attempt():
        pick({"x": X[::-1]}, 1, out=out)
        stream(1)
        stream.scan(np.array([1, 2]))
        for refused in (
            lambda: exe(succeed, X.astype("f")),
            lambda: exe(succeed, y=X),
            lambda: pick({"x": X}, 999, out=out),
            lambda: pick({"x": X}, 1, out=X),
            lambda: stream.scan(np.array([1, 999])),
        ):
            with pytest.raises((ge.InputError, IndexError)):
                refused()

    assert_steady(attempt, exe, pick, stream, X, out, X.dtype)


def test_dropped_executors_and_profiles(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "ROUNDS", 60)
    monkeypatch.setattr(tuning, "MOST_SPANS", 100)

    def attempt():
        exe = build(OPTIONS[-1])
        with exe.profile():
            by_map(exe, succeed)
            exe(fail, X)

    assert_steady(attempt, act, Token, X)


def test_the_check_notices_a_leak():
    for kept in (lambda: X, lambda: bytes(X)):
        with pytest.raises(AssertionError):
            assert_steady(lambda make=kept, hoard=[]: hoard.append(make()), X)
