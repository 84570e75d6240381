import gc
import itertools
import random
import threading
import time
import weakref

import numpy as np
import pytest

import ge_core as ge
from tests.support import PATIENCE, assert_same, peak_bytes, sample

THREADS = [1, 2, 4]


def staged(*functions, **options):
    """Each function is a stage, on objects."""
    graph = ge.Graph()
    value = graph.input("job")
    for stage, function in enumerate(functions):
        with graph.group(stage):
            value = graph.call(function, value)
    graph.output(value)
    return graph.compile(**options)


def same(job):
    return job


def test_stages_overlap_and_each_takes_items_in_order():
    started = [threading.Event() for _ in range(11)]

    def first(i):
        assert i == 0 or started[i - 1].is_set()
        started[i].set()
        return i

    def second(i):
        assert started[i + 1].wait(PATIENCE)
        return i

    started[10].set()
    assert [*staged(first, second, threads=2).map(range(10))] == [*range(10)]


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("buffersize", [1, 2, 5])
def test_it_is_lazy_and_bounded(threads, buffersize):
    items = itertools.count()
    taken = []
    source = (taken.append(i) or i for i in items)
    results = staged(same, same, threads=threads).map(source, buffersize)
    assert not taken
    for i, result in enumerate(itertools.islice(results, 20)):
        assert result == i and len(taken) == i + (buffersize if threads > 1 else 1)


@pytest.mark.parametrize("seed", range(20))
def test_tensors_cross_stages_in_rings(seed):
    rng, graph = random.Random(seed), ge.Graph()
    values = [graph.input("x", np.float64, (None,))]
    for stage in range(rng.randint(1, 4)):
        with graph.group(7 - stage):
            for _ in range(3):
                a, b = rng.choices(values, k=2)
                values.append(a[::-1] - b * stage)
                if rng.random() < 0.3:
                    ge.MemUtils.create_tque_config(
                        ge.Position.VEC_OUT, rng.randint(0, 2), rng.randint(1, 3)
                    ).bind_tensors(values[-1])
                elif rng.random() < 0.2:
                    ge.MemUtils.create_tbuf_config(ge.Position.VEC_IN).bind_tensors(values[-1])
            pause = graph.call(lambda: time.sleep(random.random() / 5000))
            values.append(graph.op("Abs", values[-1], after=pause, priority=rng.random()))
            last = np.sort(values[-1][values[-1] > 0]), np.concatenate(values[1:])
    graph.output(last[0]), graph.output(last[1]), graph.output(values[0])
    exe = graph.compile(threads=rng.choice(THREADS[1:]), optimize=rng.random() < 0.7)
    items = [sample(rng.choice([5, 5, 5, 40]), np.float64, i) for i in range(40)]
    assert_same([*exe.map(items, rng.randint(2, 6))], [*map(exe, items)])


@pytest.mark.parametrize(
    ("depth", "buf_num", "ahead"), [(9, 1, 1), (9, 3, 3), (1, 9, 3), (0, 9, 2)]
)
def test_a_queue_bounds_how_far_its_writer_runs_ahead(depth, buf_num, ahead):
    written, graph = [], ge.Graph()

    def read(x):
        deadline = time.monotonic() + PATIENCE
        while len(written) < ahead and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(0.02)
        return len(written)

    x = graph.input("x", np.float32, ())
    y = graph.call(lambda x: written.append(x) or x, x, like=x)
    ge.MemUtils.create_tque_config(ge.Position.VEC_OUT, depth, buf_num).bind_tensors(y)
    with graph.group(1):
        graph.output(graph.call(read, y))
    assert next(graph.compile(threads=2).map(range(9), buffersize=8)) == ahead


@pytest.mark.parametrize("threads", THREADS)
def test_arrays_are_copied_as_they_are_taken(threads):
    def reused():
        frame = np.zeros(3)
        for i in range(9):
            frame[:] = i
            yield frame, i

    results = ge.jit(lambda x, i: {"y": x + i}, threads=threads).map(reused(), buffersize=4)
    assert [result["y"][0] for result in results] == [*range(0, 18, 2)]


def test_an_item_is_the_one_input_or_a_tuple():
    assert [*staged(len).map([(1, 2), ()])] == [2, 0]
    assert [*ge.jit(lambda pair: pair[0] - pair[1]).map([(3, 1)])] == [2]
    graph = ge.Graph()
    graph.output(graph.input("a", np.int64) - graph.input("b", np.int64))
    assert [*graph.compile().map([(3, 1)])] == [2]
    with pytest.raises(ge.InputError, match="tuple of the 2 inputs"):
        next(graph.compile().map([np.arange(2)]))
    with pytest.raises(ValueError, match="buffersize"):
        graph.compile().map([], buffersize=0)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("where", ["source", "input", 0, 1, 2])
def test_an_error_arrives_at_its_item(threads, where):
    def source():
        for i in range(9):
            if (where, i) == ("source", 5):
                raise KeyError
            yield "five" if (where, i) == ("input", 5) else i

    def stage(number, i):
        time.sleep(number / 1000)
        if (where, i) == (number, 5):
            raise KeyError
        return i

    graph = ge.Graph()
    value = graph.input("i", np.int64, ())
    for number in range(3):
        with graph.group(number):
            value = graph.call(stage, number, value, like=value)
    graph.output(value)
    exe = graph.compile(threads=threads)
    results = exe.map(source(), buffersize=4)
    assert [*itertools.islice(results, 5)] == [*range(5)]
    with pytest.raises(ge.InputError if where == "input" else KeyError):
        next(results)
    assert [*results] == [] and [*exe.map([1, 2])] == [1, 2]


class Job:
    pass


def test_abandoning_it_stops_the_work_and_frees_the_items():
    jobs, calls = weakref.WeakSet(), []

    def source():
        while True:
            jobs.add(job := Job())
            yield job

    def slow(job):
        time.sleep(0.005)
        calls.append(1)
        return job

    results = staged(slow, same, threads=2).map(source(), buffersize=50)
    next(results)
    del results
    count = len(calls)
    time.sleep(0.03)
    gc.collect()
    assert len(calls) == count and not jobs


def test_closing_it_stops_an_endless_loop():
    exe = ge.jit(lambda n: ge.while_loop(lambda n: n >= 0, lambda n: n * 1, n), threads=2)
    events = []
    exe.subscribe(lambda event, node, error: events.append((event, type(error))))
    results = exe.map([-1, 1])
    assert next(results) == -1
    time.sleep(0.02)
    results.close()
    assert events[-1] == (ge.Event.RUN_END, ge.Cancelled)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_endless_iterable_takes_constant_memory(threads):
    graph = ge.Graph()
    x = graph.input("x", np.float32, (256,)) * 2
    with graph.group(1):
        graph.output(x + 1)
    results = graph.compile(threads=threads).map(itertools.repeat(sample(256)))
    assert peak_bytes(lambda: next(results), 5000) < 20_000


def test_an_iterator_in_a_cycle_with_its_kernel_is_collected():
    class Owner:
        def __init__(self):
            self.results = staged(self.kernel, same, threads=2).map(range(100))
            next(self.results)

        def kernel(self, job):
            return job

    owners = weakref.WeakSet(Owner() for _ in range(10))
    deadline = time.monotonic() + PATIENCE
    while owners:
        gc.collect()
        assert time.monotonic() < deadline


def test_a_buffer_may_hold_what_crosses_stages():
    graph = ge.Graph()
    a = graph.input("x", np.float32, (4,)) + 1
    ge.MemUtils.create_tbuf_config(ge.Position.VEC_CALC).bind_tensors(a, b := a * 2)
    with graph.group(1):
        graph.output(b - 1)
    exe, items = graph.compile(threads=2), [sample(4, seed=i) for i in range(9)]
    assert_same([*exe.map(items)], [*map(exe, items)])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("source", ["tracing", "subscriber", "input"])
def test_only_the_iterables_stop_iteration_ends_it_quietly(source, threads):
    def stop(*_, **__):
        raise StopIteration

    exe = ge.jit(stop if source == "tracing" else np.negative, threads=threads)
    if source == "subscriber":
        exe.subscribe(stop)
    item = type("Lazy", (), {"__array__": stop})() if source == "input" else 1.0
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(exe.map([item]))
