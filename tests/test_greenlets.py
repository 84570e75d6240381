"""Programs that gevent has patched, before or after they import ge_core."""

import subprocess
import sys
import textwrap

import pytest

from tests.support import PATIENCE

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORT = """
import numpy as np
import ge_core as ge
ge.Stream, ge.SubgraphContext, ge.jit(np.sin)(1.0)
"""
# greenlet copies the C stack, and AddressSanitizer's red zones don't follow it.
switches_in_native_code = pytest.mark.unsanitized


@pytest.fixture(params=[PATCH + IMPORT, IMPORT + PATCH], ids=["patched first", "imported first"])
def run(request):
    def run(body):
        code = f"{request.param}import gevent, os, signal, time\n{textwrap.dedent(body)}"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=PATIENCE)
        assert (done.returncode, done.stderr.decode()) == (0, "")

    return run


def test_workers_are_real_threads(run):
    run("""
        import dask.array as da
        from concurrent.futures import as_completed
        from threading import get_native_id
        from ge_core.dask import get

        x = np.ones((300, 300))
        square = ge.jit(lambda x: x @ x, threads=2, scheduler="parallel")
        assert square(x)[0, 0] == 300 and [y[0, 0] for y in square.map([x] * 5)] == [300] * 5
        for _ in range(300):
            assert square.submit(x[:9, :9]).result()[0, 0] == 9
        assert len([*as_completed([square.submit(x) for _ in range(20)])]) == 20
        assert ge.Stream(lambda s, x: (s, x @ x), 0, threads=2)(x)[0, 0] == 300
        assert da.ones(9, chunks=2).map_blocks(lambda b: b * square(x)[0, 0]).sum().compute(
            scheduler=get) == 2700

        g = ge.Graph()
        g.output(g.call(lambda: (time.sleep(0.2), get_native_id())[1]))
        ticks = []
        gevent.spawn(ticks.append, 1)
        assert g.compile().submit().result() != get_native_id() and ticks
    """)


@switches_in_native_code
def test_kernels_may_switch_greenlets_while_workers_are_in_their_calls(run):
    run("""
        def step(total, x):
            ge.call(time.sleep, 0.001)
            return total + (x @ x).sum(), None

        options = {"threads": 2, "scheduler": "parallel"}
        exe = ge.jit(lambda xs: ge.scan(step, np.float64(0), xs)[0], **options)
        xs = np.ones((5, 200, 200))
        calls = [gevent.spawn(exe, xs * n) for n in range(8)]
        maps = [gevent.spawn(lambda n: sum(exe.map([xs * n] * 2)) / 2, n) for n in range(8)]
        assert [call.get() for call in calls + maps] == [4e7 * n * n for n in range(8)] * 2
    """)


@switches_in_native_code
def test_cancelling_one_greenlets_run_leaves_the_others(run):
    run("""
        def step(n, _):
            ge.call(time.sleep, 0.002)
            return n + 1, None

        count = ge.jit(lambda n: ge.scan(step, n, None, length=50)[0])
        g = ge.Graph()
        g.output(g.call(time.sleep, 0.05, name="nap"))
        context = ge.SubgraphContext(g.compile())
        context.init()

        def expect_cancelled(function, *args):
            try:
                function(*args)
            except ge.Cancelled:
                return True

        count(0)
        gevent.spawn(expect_cancelled, context.run)
        waiting, other = gevent.spawn(expect_cancelled, context.await_node, "nap"), gevent.spawn(
            count, 0)
        gevent.sleep(0.01)
        context.on_error(KeyError())
        assert waiting.get() and other.get() == 50
    """)


@switches_in_native_code
def test_greenlets_take_turns_on_a_stream(run):
    run("""
        stream = ge.Stream(lambda n, _: (ge.call(time.sleep, 0.002), (n + 1, n))[1], 0)
        assert sorted(call.get() for call in [gevent.spawn(stream) for _ in range(5)]) == [
            *range(5)]
        nested = ge.Stream(lambda n, _: (ge.call(lambda: nested()), (n, n))[1], 0)
        try:
            nested()
        except ge.StateError:
            pass
        else:
            raise AssertionError
    """)


def test_a_signal_stops_a_loop(run):
    run("""
        spin = ge.jit(lambda n: ge.while_loop(lambda n: n >= 0, lambda n: n * 1, n))
        spin(-1)
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        ge.jit(np.sin).submit(1.0).result()
        spin(1)
    """)


@switches_in_native_code
def test_greenlets_wait_for_one_that_is_planning(run):
    run("""
        from ge_core.compiler.planner import Planner
        plans, plan = [], Planner.plan
        Planner.plan = lambda *args: (plans.append(time.sleep(0.02)), plan(*args))[1]
        exe = ge.jit(np.negative)
        assert [call.get() for call in [gevent.spawn(exe, 1.0) for _ in range(5)]] == [-1] * 5
        assert len(plans) == 1
    """)
