"""The worker pool, and runs that use it."""

import ctypes
import gc
import os
import random
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ge_core as ge
from ge_core.compiler import options
from tests.support import PATIENCE, assert_same, compile_function, run_script, sample

X = sample((70, 200))


def meeting(count, then=threading.get_ident, **compile_options):
    """Kernels that can only finish if they all run at once."""
    graph, barrier = ge.Graph(), threading.Barrier(count, timeout=PATIENCE)
    for _ in range(count):
        graph.output(graph.call(lambda: (barrier.wait(), then())[1]))
    return graph.compile(**{"threads": count, **compile_options})


@pytest.mark.parametrize("scheduler", ["auto", "parallel"])
def test_independent_nodes_run_at_once_and_the_caller_takes_part(scheduler):
    threads = meeting(4, scheduler=scheduler)()
    assert len({*threads}) == 4 and threading.get_ident() in threads


@pytest.mark.parametrize("threads", [1, 2])
def test_a_run_keeps_to_its_threads(threads):
    meeting(4)()
    graph, running, most = ge.Graph(), set(), []

    def kernel():
        running.add(threading.get_ident())
        time.sleep(0.001)
        most.append(len(running))
        running.remove(threading.get_ident())
        return threading.get_ident()

    for _ in range(20):
        graph.output(graph.call(kernel))
    used = graph.compile(threads=threads, scheduler="parallel")()
    assert max(most) <= threads and (threads > 1 or {*used} == {threading.get_ident()})


def test_the_automatic_scheduler_shares_only_what_might_pay():
    def scheduler(function, x):
        return ge.jit(function, threads=2).explain(x).scheduler

    assert scheduler(lambda x: (np.sort(x), np.cumsum(x)), sample(16)) == "sequential"
    assert scheduler(lambda x: ge.call(print, ge.call(print, x)), X) == "sequential"
    assert scheduler(lambda x: x @ x.T, sample((256, 256))) == "parallel"


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        ({"cpu.max": "max 100000"}, 8),
        ({"a/b/cpu.max": "400000 100000", "a/cpu.max": "250000 100000"}, 3),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 8),
        ({"membership": "0::/a b\n", "a b/cpu.max": "200000 100000"}, 2),
    ],
)
def test_no_thread_count_means_the_allowance(monkeypatch, tmp_path, files, allowed):
    for name, text in {"membership": "3:cpu,cpuacct:/c\n0::/a/b\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(options, "_GROUPS", tmp_path)
    monkeypatch.setattr(options, "_MOUNTS", tmp_path / "absent")
    monkeypatch.setattr(options, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    assert meeting(2, threads=None, scheduler="parallel").explain().threads == allowed


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ sample((200, 150)) + 1,
        lambda x: x[:3] @ sample((200, 333)),
        lambda x: x @ sample((200, 9)),
        lambda x: x @ x.T,
        lambda x: x.T @ x,
        lambda x: x[:2] @ x.reshape(200, 70),
        lambda x: x.reshape(7, 10, 200) @ x.reshape(7, 200, 10),
        lambda x: x.reshape(-1, 2, 2) @ x.reshape(-1, 2, 2),
        lambda x: x.graph.op("Conv", x.reshape(1, 4, 35, 100), sample((6, 2, 3, 3)), group=2),
        lambda x: x.graph.op("Softmax", x),
        lambda x: np.exp(x),
        lambda x: x.sum(0),
        lambda x: x.sum(1),
        lambda x: np.sort(x),
        lambda x: np.argsort(x),
        lambda x: x.argmax(0),
        lambda x: np.linalg.inv(x.reshape(-1, 2, 2)),
        lambda x: np.concatenate([x.T]),
        lambda x: ge.scan(lambda s, _: (np.tanh(s @ sample((200, 200))), None), x, length=3)[0],
    ],
)
@pytest.mark.usefixtures("verified", "tiny_slices")
def test_slices_give_the_same_bits(isa, function):
    x = sample((140, 200)).reshape(-1)[: X.size].reshape(X.shape)
    exe = compile_function(function, x, threads=3, scheduler="parallel")
    assert exe.explain(x).threads == 3
    assert_same(exe(x), compile_function(function, x)(x))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("scheduler", ["auto", "parallel"])
def test_random_dags_with_injected_failures(probes, seed, scheduler):
    rng, count = random.Random(seed), 120
    parents = [rng.sample(range(i), min(i, rng.randrange(4))) for i in range(count)]
    # The clock, the node that should fail, then when each node fired.
    log = np.zeros(2 + count, np.int64)

    def python_kernel(node, *_):
        probes.stamp(ctypes.c_void_p(log.ctypes.data), node)
        if log[1] == node:
            raise KeyError(node)

    graph, values = ge.Graph(), []
    for node, sources in enumerate(parents):
        given, how = [values[i] for i in sources], {"priority": rng.choice([None, 1, 2])}
        if rng.random() < 0.3:
            values.append(graph.call(python_kernel, node, *given, name=f"n{node}", **how))
        else:
            kernel = ge.NativeKernel(
                probes.stamp_firing, user_data=np.array([log.ctypes.data, node])
            )
            values.append(graph.call(kernel, after=given, name=f"n{node}", **how))
    exe = graph.compile(threads=rng.randint(2, 5), scheduler=scheduler)
    for _ in range(30):
        log[:] = 0
        log[1] = failing = rng.choice([-1, rng.randrange(count)])
        if failing < 0:
            exe()
            assert log[0] == count and log[2:].all()
        else:
            with pytest.raises((KeyError, ge.KernelError), match=f"'n{failing}'"):
                exe()
        assert log[0] == np.count_nonzero(log[2:])
        for node in np.flatnonzero(log[2:]):
            assert all(0 < log[2 + i] < log[2 + node] and i != failing for i in parents[node])


def test_an_exception_on_a_worker_keeps_its_type_and_traceback():
    caller = threading.get_ident()

    def fail_on_the_worker():
        if threading.get_ident() != caller:
            raise KeyError("lost")

    exe = meeting(2, fail_on_the_worker, scheduler="parallel")
    for _ in range(3):
        with pytest.raises(KeyError, match="raised by node") as caught:
            exe()
        assert caught.traceback[-1].name == "fail_on_the_worker"


@pytest.mark.usefixtures("tiny_slices")
@pytest.mark.parametrize("position", [0, 5000, -1])
def test_an_error_in_any_slice_arrives(position):
    exe, exponents = ge.jit(lambda n: 2**n, threads=3, scheduler="parallel"), np.ones(9999, int)
    for _ in range(20):
        exponents[position] = -1
        with pytest.raises(ValueError, match="negative"):
            exe(exponents)
        exponents[position] = 1
        assert (exe(exponents) == 2).all()


def endless(n):
    return ge.while_loop(lambda n: n >= 0, lambda n: n * 1, n)


def test_a_failure_stops_loops_on_other_threads():
    def function(n):
        return endless(n), ge.call(lambda n: time.sleep(0.01) or 1 // int(n), n), endless(n + 0)

    exe = ge.jit(function, threads=3, scheduler="parallel")
    with pytest.raises(ZeroDivisionError):
        exe(0)
    assert exe(-1) == (-1, -1, -1)


@pytest.mark.parametrize("waits", [False, True])
def test_ctrl_c_stops_every_thread(waits):
    def function(n):
        # The caller takes the first node. If that is short, it then waits for the worker.
        return ge.call(time.sleep, 0.02) if waits else endless(n), endless(n + 0)

    exe = ge.jit(function, threads=2, scheduler="parallel")
    exe(-1)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        exe(1)
    assert exe(-1)[1] == -1


def test_kernels_on_workers_call_the_executor_again():
    graph = ge.Graph()
    n = graph.input("n")
    parts = [graph.call(lambda n, k: exe(n - k) if n > 1 else n / 2, n, k) for k in (1, 2)]
    graph.output(graph.call(lambda a, b: a + b, *parts))
    exe = graph.compile(threads=3, scheduler="parallel")
    assert exe(12) == 144


class Box:
    pass


@pytest.mark.parametrize("fails", [False, True])
def test_an_object_lives_until_its_slowest_reader_ends(fails):
    made, first_ended = [], threading.Event()

    def make():
        made.append(weakref.ref(box := Box()))
        return box

    def survivor():
        gc.collect()  # without the GIL, an object may wait for the thread that made it
        return made[-1]()

    def slow(_):
        assert first_ended.wait(PATIENCE)
        first_ended.clear()
        if fails:
            raise KeyError

    graph = ge.Graph()
    box = graph.call(make)
    gate = graph.call(slow, None)
    late = graph.call(lambda box, _: type(box), box, gate)
    early = graph.call(id, box)
    graph.call(first_ended.set, after=[early])
    graph.output(late), graph.output(graph.call(survivor, after=[late, early]))
    exe = graph.compile(threads=2, scheduler="parallel")
    for _ in range(5):
        if fails:
            with pytest.raises(KeyError):
                exe()
            gc.collect()
        else:
            assert exe() == (Box, None)
        assert made[-1]() is None


def test_run_time_shapes_are_shared_between_threads():
    def function(x):
        kept = x[x > 0]
        branches = [ge.cond(x[0, i] > 0, lambda v: v, lambda v: -v, kept) for i in range(4)]
        return kept.sum(), np.sort(kept), *branches

    exe, alone = ge.jit(function, threads=4, scheduler="parallel"), ge.jit(function)
    for seed in range(30):
        assert_same(exe(x := sample((9, 9), seed=seed)), alone(x))


@pytest.mark.usefixtures("tiny_slices")
@pytest.mark.parametrize("scheduler", ["auto", "parallel"])
def test_many_callers_share_the_pool(scheduler):
    def function(x):
        return np.tanh(x @ x.T) * 2, np.sort(x)

    exe, inputs = ge.jit(function, threads=3, scheduler=scheduler), [X[:n] for n in range(20, 70)]
    with ThreadPoolExecutor(6) as callers:
        assert_same([*callers.map(exe, inputs * 4)], [*map(ge.jit(function), inputs)] * 4)


@pytest.mark.usefixtures("tiny_slices")
def test_a_sliced_node_has_one_pair_of_events():
    exe, events = ge.jit(lambda x: x @ x.T, threads=3, scheduler="parallel"), []
    exe.subscribe(lambda event, node, error: events.append(event))
    exe(X)
    assert len(exe.explain(X).tasks[0].kernels) > 1 and events == [*ge.Event]


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="reads Linux's thread states")
def test_idle_workers_sleep_and_pin_nothing():
    meeting(3)()
    workers = [thread.native_id for thread in threading.enumerate() if "ge_core" in thread.name]

    def states():
        return {Path(f"/proc/self/task/{n}/stat").read_text().split(") ")[-1][0] for n in workers}

    deadline = time.monotonic() + PATIENCE
    while states() != {"S"}:
        assert time.monotonic() < deadline
    assert all(os.sched_getaffinity(tid) == os.sched_getaffinity(0) for tid in workers)


def test_one_thread_starts_no_worker():
    run_script("""
        exe = ge.jit(lambda x: x @ x)
        exe(np.ones((300, 300))), list(exe.map([np.ones((3, 3))]))
        assert threading.active_count() == 1
    """)


def test_the_pool_survives_forks_while_it_is_busy():
    run_script("""
        barrier, g = threading.Barrier(2, timeout=60), ge.Graph()
        g.call(lambda: barrier.wait()), g.call(lambda: barrier.wait())
        meet = g.compile(threads=2, scheduler="parallel")
        square, x = ge.jit(lambda x: x * x, threads=2, scheduler="parallel"), np.full(200_000, 2.0)
        meet()
        for _ in range(10):
            pending = [square.submit(x) for _ in range(8)]
            if not os.fork():
                meet()
                os._exit(int(square.submit(x).result(60)[-1] != 4))
            assert os.wait()[1] == 0 and all(f.result()[0] == 4 for f in pending)
    """)


def test_work_in_the_pool_does_not_hold_up_exit():
    run_script("""
        spin = lambda n: ge.while_loop(lambda n: n >= 0, lambda n: n * 1, n)
        ge.jit(spin).submit(1)
        ge.jit(lambda n: ge.call(time.sleep, 1000)).submit(1)
        left = ge.jit(spin, threads=2).map([-1, 1, 1])
        next(left)
        time.sleep(0.05)
    """)
