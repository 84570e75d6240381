"""Two threads beside one."""

import collections
import functools
import itertools
import json
import os
import statistics
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import ge_core as ge
from bench import (
    callers,
    dags,
    programs,
    test_build,
    test_jit,
    test_loops,
    test_scheduling,
    test_small,
)
from examples.voice_activity import CONTEXT, listener
from ge_core.text import duration
from tests import assets
from tests.support import assert_same, sample

NO_SLOWER = 1 / 1.1
CHECKED_PYTHON = Path(__file__).parents[1] / "build/check-python3.14t/env/bin/python"


@functools.cache
def busy_kernel(microseconds):
    """Does a fixed amount of arithmetic, which takes about this long."""
    function = test_scheduling.peer_library("loops.c").keep_busy

    def kernel(rounds):
        return ge.NativeKernel(function, [(np.float64, ())], np.array([rounds], np.int64))

    graph = ge.Graph()
    graph.output(graph.call(kernel(100_000), graph.input("x", np.float64, ())))
    exe, times = graph.compile(), []
    for _ in range(50):
        start = time.perf_counter()
        exe(1.0)
        times.append(time.perf_counter() - start)
    return kernel(int(microseconds / 10 / statistics.median(times)))


def independent_kernels(threads):
    graph = ge.Graph()
    x = graph.input("x", np.float64, ())
    graph.output(np.stack([graph.call(busy_kernel(20), x) for _ in range(256)]))
    return functools.partial(graph.compile(threads=threads), 1.0)


def matmul(threads):
    a, b = sample((512, 512)), sample((512, 512), seed=1)
    return functools.partial(ge.jit(np.matmul, threads=threads), a, b)


def two_stages(threads):
    graph = ge.Graph()
    y = graph.call(busy_kernel(100), graph.input("x", np.float64, ()))
    with graph.group(1):
        graph.output(graph.call(busy_kernel(100), y))
    return graph.compile(threads=threads)


@pytest.mark.parametrize(
    ("title", "make"),
    [("256 kernels of 20 us", independent_kernels), ("512x512x512 matmul", matmul)],
)
def test_speed_up(compare, title, make):
    one, two = make(1), make(2)
    assert_same(two(), one())
    compare(f"{title}, 2 threads", "two()", {"1 thread": ("one()", 1.7)}, locals(), calls=10)


def test_pipeline(compare):
    one, two, items = two_stages(1), two_stages(2), [*np.arange(500.0)]
    assert_same([*two.map(items)], [*map(one, items)])
    peers = {"serial calls": ("[*map(one, items)]", 1.7)}
    compare("Two 100 us stages by map; an item", "[*two.map(items)]", peers, locals(), 1, 500, 15)


def test_two_callers(compare):
    exe, items = two_stages(1), [*np.arange(250.0)]

    def call_from(count):
        found = [[] for _ in range(count)]
        callers = [
            threading.Thread(target=part.extend, args=[map(exe, items * (2 // count))])
            for part in found
        ]
        collections.deque(map(threading.Thread.start, callers))
        collections.deque(map(threading.Thread.join, callers))
        return [*itertools.chain(*found)]

    assert_same(call_from(2), call_from(1))
    peers = {"one caller": ("call_from(1)", 1.7)}
    compare("Two Python threads; a 200 us call", "call_from(2)", peers, locals(), 1, 500, 15)


@pytest.mark.parametrize("name", callers.WORKLOADS)
def test_tiny_calls_on_free_threaded_python(record, name):
    python = os.environ.get("GE_CORE_FREE_PYTHON", CHECKED_PYTHON)
    if not Path(python).exists():
        pytest.skip("needs `make check-python3.14t`, or GE_CORE_FREE_PYTHON with ge_core built")
    output = subprocess.check_output([python, "-P", callers.__file__, name])
    found = json.loads(output)[name]
    assert not found["has_gil"]
    ratios = [two / one for one, two in found["rounds"]]
    low, ratio, high = statistics.quantiles(ratios, method="inclusive")
    one, two = (duration(1 / statistics.median(x)) for x in zip(*found["rounds"], strict=True))
    verdict = ("1.6x", ratio >= 1.6) if name == "one Executor" else (None, None)
    title, spread = f"Two free threads; tiny calls, {name}", f"({low:.2f}-{high:.2f})"
    record(title, two, "one caller", one, *verdict, ratio, spread)


def test_idle_pool(record):
    run, used = independent_kernels(2), []
    for _ in range(10):
        run()
        workers = [thread for thread in threading.enumerate() if "ge_core" in thread.name]
        clocks = [time.pthread_getcpuclockid(worker.ident) for worker in workers]
        time.sleep(0.01)
        before = sum(map(time.clock_gettime_ns, clocks))
        time.sleep(0.2)
        used.append(sum(map(time.clock_gettime_ns, clocks)) - before)
    assert workers
    record("Workers' CPU time, once 10 ms idle", f"{max(used)} ns", target="0", met=not any(used))


def _model(model, *inputs, **options):
    return lambda threads: functools.partial(
        ge.load_onnx(model(), threads=threads, **options), *inputs
    )


def _jitted(function, arguments):
    return lambda threads: functools.partial(ge.jit(function(), threads=threads), *arguments())


def _silero(threads):
    session = assets.our_session(assets.silero(), threads)
    return functools.partial(assets.speech_probabilities, session)


def _silero_stream(threads):
    frames = np.concatenate(assets.speech_frames())[:, CONTEXT:].copy()
    stream = listener(ge.load_onnx(assets.silero()), threads=threads)
    return lambda: stream.copy().scan(frames)


def _mlp(batch, threads):
    rows, _, model = assets.digits_mlp()
    return functools.partial(ge.load_onnx(model, threads=threads), rows[:batch])


def _dag(shape, threads):
    contest = test_scheduling.Contest(shape)
    exe = contest.ours("auto", threads)
    return lambda: exe() or contest.counters[:1] == contest.counters[-1:]


def _filter(size, threads):
    inputs = test_loops.filter_inputs(size)
    return lambda: [*map(ge.jit(test_loops.positive_total, threads=threads), inputs)]


def _exported(name, threads):
    model, feeds = assets.EXPORTED[name]()
    session = assets.our_session(model, threads)
    return lambda: [session.run(None, feed) for feed in feeds]


def _cold_batches(threads):
    return lambda: test_loops.batches_from_cold(lambda model: assets.our_session(model, threads))


# What the other benchmarks run. Each is a function from a thread count to a call.
WORKLOADS = {
    "One Add": _model(test_small.one_add, sample(16), sample(16, seed=1)),
    **{
        f"Chain of {name}": _model(
            functools.partial(test_small.chain, name), sample(16), optimize=False
        )
        for name in test_small.CHAINS
    },
    "Silero": _silero,
    "Silero by Stream.scan": _silero_stream,
    **{f"MLP, {batch} rows": functools.partial(_mlp, batch) for batch in (1, 256)},
    "MLP, random batches from cold": _cold_batches,
    **{
        name: _jitted(functools.partial(programs.numpy_function, name), arguments)
        for name, arguments in programs.ARGUMENTS.items()
    },
    "Kalman scan": _jitted(
        lambda: test_loops.by_scan(ge.scan, programs.kalman_step(np)), test_loops.scan_arguments
    ),
    "ONNX Loop": _model(test_loops.loop_of_one_add, test_loops.STEPS, sample(16)),
    **{f"Filter of {n}": functools.partial(_filter, n) for n in (1000, 10_000)},
    **{f"{name}, exported": functools.partial(_exported, name) for name in assets.EXPORTED},
    "Polynomial": _jitted(lambda: programs.polynomial, programs.polynomial_arguments),
    **{f"DAG, {shape}": functools.partial(_dag, shape) for shape in dags.SHAPES},
    "Python chain": lambda threads: functools.partial(test_scheduling.python_chain(threads)[0], 0),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_second_thread_costs_little(compare, name):
    one, two = WORKLOADS[name](1), WORKLOADS[name](2)
    assert_same(two(), one())
    start = time.perf_counter()
    one()
    seconds = time.perf_counter() - start
    calls, rounds = int(0.02 / seconds) + 1, 31 if seconds < 1 else 5
    peers = {"1 thread": ("one()", NO_SLOWER)}
    compare(f"2 threads: {name}", "two()", peers, locals(), calls, rounds=rounds)


STARTS = {
    **{
        f"first call of {name}": functools.partial(test_jit.first_call, "ge_core", name)
        for name in programs.ARGUMENTS
    },
    **{
        f"building a million, {shape}": lambda threads, shape=shape: test_build.measure(
            "with_ge_core", shape, test_build.MILLION, threads
        )["seconds"]
        for shape in dags.SHAPES
    },
}


@pytest.mark.parametrize("name", STARTS)
def test_a_second_thread_adds_little_planning(record, name):
    times = {1: [], 2: []}
    for threads in (2, 1, 1, 2) * (2 if "build" in name else 5):  # neither always goes first
        times[threads].append(STARTS[name](threads))
    one, two = map(statistics.median, times.values())
    figures = duration(two), "1 thread", duration(one)
    record(f"2 threads: {name}", *figures, "within 1.1x", two * NO_SLOWER <= one, one / two)
