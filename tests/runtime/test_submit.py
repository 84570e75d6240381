import asyncio
import sys
import threading

import numpy as np
import pytest

import ge_core as ge
from tests.support import PATIENCE, assert_same, compile_function, sample

X = sample(8)


def calling(function, **options):
    graph = ge.Graph()
    graph.output(graph.call(function, graph.input("job")))
    return graph.compile(**options)


def test_it_returns_at_once_with_copies_of_the_arrays():
    go = threading.Event()

    def function(x):
        return x.graph.call(lambda: go.wait(PATIENCE)), x * 2

    exe, x = compile_function(function, X), X.copy()
    first, second = exe.submit(x), exe.submit(x0=x)
    x[:] = 0
    go.set()
    assert_same([first.result(PATIENCE), second.result(PATIENCE)], [(True, X * 2)] * 2)


def test_jit_takes_nested_arguments_and_out():
    exe, out = ge.jit(lambda parts, scale=1: parts["a"] * scale), np.empty_like(X)
    assert_same(exe.submit({"a": X}, scale=3).result(), X * 3)
    assert exe.submit({"a": X}, out=out).result() is out
    assert_same(out, X)


def test_errors_are_the_futures():
    exe = calling(lambda n: 1 // n)
    assert isinstance(exe.submit(0).exception(PATIENCE), ZeroDivisionError)
    assert isinstance(exe.submit().exception(), ge.InputError)
    assert exe.submit(1).result() == 1


def test_one_thread_goes_in_order_and_waiting_calls_can_be_cancelled():
    go, seen = threading.Event(), []
    exe = calling(lambda job: go.wait(PATIENCE) and seen.append(job))
    futures = [exe.submit(job) for job in range(5)]
    assert futures[3].cancel()
    go.set()
    futures[-1].result(PATIENCE)
    assert seen == [0, 1, 2, 4]


def test_as_many_run_at_once_as_there_are_threads():
    barrier = threading.Barrier(3, timeout=PATIENCE)
    exe = calling(lambda _: barrier.wait(), threads=3)
    assert sorted(f.result() for f in [exe.submit(i) for i in range(3)]) == [0, 1, 2]


def test_a_blocked_executor_holds_up_no_other():
    go = threading.Event()
    waiting = [calling(go.wait).submit(PATIENCE) for _ in range(6)]
    calling(lambda _: go.set()).submit(None)
    assert all(future.result() for future in waiting)


def test_a_submitted_call_may_wait_for_one_that_it_submits():
    exe = calling(lambda n: n and n + exe.submit(n - 1).result(PATIENCE))
    assert exe.submit(10).result(PATIENCE) == 55


def test_asyncio():
    exe = ge.jit(lambda x: x + 1, threads=2)

    async def main():
        return await asyncio.gather(*(asyncio.wrap_future(exe.submit(i)) for i in range(200)))

    assert asyncio.run(main()) == [*range(1, 201)]


def test_a_callback_that_exits_does_not_end_its_worker(monkeypatch):
    go, reported = threading.Event(), []
    monkeypatch.setattr(threading, "excepthook", reported.append)
    exe = calling(go.wait)
    first, second = exe.submit(PATIENCE), exe.submit(PATIENCE)
    first.add_done_callback(sys.exit)
    go.set()
    assert second.result(PATIENCE)


def test_a_kernel_that_waits_for_another_executor_leaves_its_calls_alone():
    go, seen = threading.Event(), []
    other = calling(lambda job: go.wait(PATIENCE) and seen.append(job))

    def wait_for_the_last(_):
        futures = [other.submit(job) for job in range(3)]
        with pytest.raises(TimeoutError):
            futures[-1].result(0.01)
        go.set()
        futures[-1].result()

    calling(wait_for_the_last).submit(None).result(PATIENCE)
    assert seen == [0, 1, 2]


class Exhausted(StopIteration):
    pass


@pytest.mark.parametrize("kind", [StopIteration, Exhausted])
@pytest.mark.parametrize("when", ["running", "tracing"])
def test_asyncio_gets_an_exception_for_a_stop_iteration(kind, when):
    def stop(_):
        raise kind(5)

    future = (calling(stop) if when == "running" else ge.jit(stop)).submit(1)

    async def main():
        async with asyncio.timeout(PATIENCE):
            await asyncio.wrap_future(future)

    with pytest.raises(RuntimeError) as caught:
        asyncio.run(main())
    assert type(caught.value.__cause__) is kind
    with pytest.raises(kind):
        future.result()
