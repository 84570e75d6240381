"""Executors and Streams travel to other processes."""

import multiprocessing
import pickle

import numba
import numpy as np
import pytest
import scipy.special

import ge_core as ge
from ge_core import version
from ge_core.engines import tiers
from tests import assets
from tests.support import assert_same, compile_function, run_script, sample

X = sample((4, 4), np.float64)


def sent(thing):
    return pickle.loads(pickle.dumps(thing))


def of_many_parts(x):
    y = np.where(x > 0, np.linalg.inv(x), scipy.special.erf(x)).cumsum(0)
    y[1:, ::2] = x[x > 0].mean() + x[0, 0].item() ** 2
    y = ge.cond(y.sum() > 0, np.sort, lambda y: y.T.astype("f").astype("d"), y)
    y = ge.scan(lambda s, row: (s + row, s), y[0], y)[1] @ sample((4, 40), np.float64)
    return ge.call(np.negative, y, like=y), ge.call(len, "four"), np.searchsorted(np.sort(x[0]), x)


@ge.jit(static_argnames="power", threads=2)
def decorated(x, *, power=2):
    return x**power


def total(state, x):
    return state + x, state


def test_an_executor_of_every_kind_of_node():
    exe = compile_function(of_many_parts, X, threads=2, scheduler="parallel")
    copy = sent(exe)
    assert (copy.inputs, copy.outputs, copy.explain(X).threads) == (exe.inputs, exe.outputs, 2)
    assert_same(copy(X), exe(X))


def test_it_is_planned_again_for_the_receivers_processor(monkeypatch):
    rows, _, model = assets.digits_mlp()
    exe = ge.load_onnx(model)
    expected, data = exe(rows[:9]), pickle.dumps(exe)
    monkeypatch.setattr(tiers, "active", tiers.USABLE["baseline"])
    assert pickle.loads(data).explain(rows[:9]).isa == "baseline"
    assert_same(pickle.loads(data)(rows[:9]), expected, 1e-5)


def test_jitted_functions():
    assert_same(sent(ge.jit(of_many_parts))(X), ge.jit(of_many_parts)(X))
    assert_same([sent(sent(decorated))(X), sent(decorated)(X, power=1)], [X**2, X])


def test_a_stream_takes_its_state_along():
    stream = ge.Stream(total, np.zeros(4))
    stream.scan(X)
    copy = sent(stream)
    assert_same(copy(X[0]), stream.state)
    copy.reset()
    assert not copy.state.any() and stream.state.all()


def test_native_kernels_travel_only_as_numba_functions(probes):
    @numba.njit
    def double(x, out):
        out[:] = 2 * x

    def through(function):
        kernel = ge.NativeKernel(function, [(X.dtype, X.shape)])
        return compile_function(lambda x: ge.call(kernel, x), X)

    assert_same(sent(through(double))(X), 2 * X)
    with pytest.raises(TypeError, match="add> is an address"):
        pickle.dumps(through(probes.add))


def test_another_version_is_refused(monkeypatch):
    pickles = [*map(pickle.dumps, [decorated, ge.Graph().compile(), ge.Stream(total, 0)])]
    monkeypatch.setattr(version, "VERSION", "99")
    for data in pickles:
        with pytest.raises(pickle.UnpicklingError, match="this is 99"):
            pickle.loads(data)


PROGRAM = """
    @ge.jit(threads=2)
    def gram(x):
        return x @ x.T

    def total(state, x):
        return state + x, state

    def main():
        g = ge.Graph()
        g.output(np.tanh(g.input("x", np.float64, (None, 200)) @ np.ones((200, 200))))
        exe, stream = g.compile(threads=2), ge.Stream(total, np.zeros(200))
        items = [np.full((200, 200), i / 999) for i in range(4)]
        stream.scan(items[1])
        for function, expected in [
            (exe, map(exe, items)),
            (gram, map(gram, items)),
            (stream.scan, [stream.copy().scan(items[1])]),
        ]:
            expected = [*expected]
            given = items if len(expected) > 1 else items[1:2]
            assert np.array_equal(remotely(function, given), expected)
"""


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_multiprocessing(method):
    run_script(f"""{PROGRAM}
    def remotely(function, items):
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            return pool.map(function, items)

    if __name__ == "__main__":
        import multiprocessing
        main()
    """)


def test_a_dask_cluster():
    run_script(f"""{PROGRAM}
    def remotely(function, items):
        return client.gather(client.map(function, items, pure=False))

    if __name__ == "__main__":
        from dask.distributed import Client, LocalCluster
        port = "127.0.0.1:0"
        local = dict(host="127.0.0.1", dashboard_address=None, worker_dashboard_address=port)
        http = dict(scheduler_kwargs=dict(dashboard_address=port))
        with LocalCluster(n_workers=2, threads_per_worker=1, **local, **http) as cluster:
            with Client(cluster) as client:
                main()
    """)


class Owner:
    def __init__(self):
        self.exe = compile_function(lambda x: ge.call(self.kernel, x), X)

    def kernel(self, x):
        return x.sum()


def test_a_kernel_may_refer_back_to_its_executor():
    assert sent(Owner().exe)(X) == sent(Owner()).exe(X) == X.sum()


def test_a_child_can_use_a_stream_that_was_busy_when_it_forked():
    run_script("""
        inside, go = threading.Event(), threading.Event()
        wait = lambda x: x and (inside.set(), go.wait())
        stream = ge.Stream(lambda n, x: (n + 1, ge.call(wait, x)), 0)
        threading.Thread(target=stream, args=[1]).start()
        inside.wait()
        if not os.fork():
            stream(0)
            os._exit(stream.state - 1)
        go.set()
        assert os.wait()[1] == 0
    """)


def test_the_receiver_needs_no_imports_of_its_own():
    exe = compile_function(lambda x: np.linalg.inv(x) + x[0, 0].item() ** 2, X)
    run_script(f"""
        import pickle
        exe, x, expected = pickle.loads({pickle.dumps((exe, X, exe(X)))!r})
        assert (exe(x) == expected).all()
    """)
