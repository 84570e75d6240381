"""Threads that share whatever they may. These mean most on free-threaded Python."""

import gc
import itertools
import sys
import sysconfig
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from onnx import helper

import ge_core as ge
import ge_core.onnx as ort
from ge_core import tuning
from ge_core.core import _lanes
from ge_core.tracing.recorder import CURRENT
from tests.support import PATIENCE, assert_same, onnx_model, run_script

THREADS, CALLS = 4, 1000
X = np.arange(8.0)
without_gil = pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="a GIL")


@pytest.fixture(autouse=True)
def quick_switches():
    """So that threads interleave with a GIL too."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(work, count=THREADS):
    """`work(seed)` on so many threads, which start at once. Gives the results."""
    start = threading.Barrier(count)

    def started(seed):
        start.wait(PATIENCE)
        return work(seed)

    with ThreadPoolExecutor(count) as pool:
        return [*pool.map(started, range(count))]


def beside(disturb, work):
    """As `together`, while one more thread calls `disturb` again and again."""
    finished = []

    def either(seed):
        if seed == THREADS:
            disturb()
            while len(finished) < THREADS:
                disturb()
            return None
        try:
            return work(seed)
        finally:
            finished.append(seed)

    return together(either, THREADS + 1)[:THREADS]


def formula(x):
    return np.cumsum(x * 2) + x


def from_graph(function, **options):
    graph = ge.Graph()
    graph.output(function(graph.input("x", np.float64, [None])))
    return graph.compile(**options)


def check_calls(function, seed, lengths=(8,), calls=CALLS, plain=formula):
    """Each thread has values of its own, so it would notice another's."""
    inputs = [np.arange(float(length)) + seed for length in lengths]
    expected = [plain(x).tobytes() for x in inputs]
    for i in np.random.default_rng(seed).integers(0, len(inputs), calls).tolist():
        assert function(inputs[i]).tobytes() == expected[i]


every_front_end = pytest.mark.parametrize("make", [from_graph, ge.jit, ge.compile])


@without_gil
def test_no_extension_turns_the_gil_on():
    run_script("""
        import importlib, pathlib, sys
        root = pathlib.Path(ge.__file__).parent
        stubs = [*root.rglob("_*.pyi")]
        for stub in stubs:
            importlib.import_module(".".join(stub.relative_to(root.parent).with_suffix("").parts))
        assert len(stubs) > 30 and not sys._is_gil_enabled()
    """)


@every_front_end
@pytest.mark.parametrize("lengths", [[8], range(40)], ids=["one size", "many sizes"])
def test_calls_from_cold(make, lengths):
    function = make(formula)
    together(lambda seed: check_calls(function, seed, lengths))


@every_front_end
def test_first_calls(make):
    for _ in range(10):
        function = make(formula)
        together(lambda seed, function=function: check_calls(function, seed, calls=2))
        assert len(function._cache.plans()) == 1


@pytest.mark.parametrize("make", [ge.jit, ge.compile])
def test_traces_of_different_kinds(make):
    def branching(x):
        total = x.sum()
        while total < 100:
            total = total * 2 + 1
        return x + total if x.flat[0] > 1 else x - total

    def work(seed):
        for dtype, rank in itertools.product([np.int64, np.float32], [1 + seed % 2, 3]):
            x = np.full([2] * rank, seed, dtype)
            assert_same(function(x), branching(x))

    function = make(branching)
    together(work)


def test_more_threads_than_lanes():
    function, count = ge.jit(formula), _lanes.COUNT + 8
    all_have_called = threading.Barrier(count)

    def work(seed):
        check_calls(function, seed, calls=1)
        all_have_called.wait(PATIENCE)
        check_calls(function, seed, range(4, 8), 100)

    together(work, count)


def test_threads_that_come_and_go_share_their_memory():
    function, sizes = from_graph(formula), []
    for seed in range(40):
        together(lambda _, seed=seed: check_calls(function, seed, calls=2), 1)
        sizes.append(function._cache.nbytes)
    assert sizes[-1] < 2 * sizes[0]


def test_an_executor_that_threads_have_shared_is_collected():
    functions = [ge.jit(formula)]
    together(lambda seed: check_calls(functions[0], seed, calls=10))
    cache = weakref.ref(functions.pop()._cache)
    gc.collect()
    assert cache() is None


@every_front_end
def test_plans_that_are_dropped_under_calls(make):
    function = make(formula)

    def forget_all():
        for plan in function._cache.plans():
            function._cache.forget(plan)

    beside(forget_all, lambda seed: check_calls(function, seed, range(4, 8), 30))
    forget_all()
    assert function._cache.nbytes == 0


def test_eviction_and_large_arenas(monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", 1)
    function, large = from_graph(formula), tuning.SMALL_SCRATCH_BYTES // 4
    together(lambda seed: check_calls(function, seed, [0, 1, *[5] * 20, large], 100))
    assert len(function._cache.plans()) == 1


def test_out_arrays():
    function = ge.jit(formula)

    def in_place(x):
        x = x.copy()
        return function(x, out=x)

    together(lambda seed: check_calls(in_place, seed, range(4, 8)))


def test_methods_of_instances_that_die():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @ge.jit
        def scaled(self, x):
            return x * self.factor

    def work(seed):
        for factor in range(10 * seed, 10 * seed + 10):
            scaler = Scaler(factor)
            check_calls(scaler.scaled, seed, calls=20, plain=lambda x, n=factor: x * n)

    together(work)
    gc.collect()
    assert Scaler.scaled._cache.plans() == []


def test_sizes_that_depend_on_data():
    def positives(x):
        return x[x > 3] * 2

    function = ge.jit(positives)
    together(lambda seed: check_calls(function, seed, range(12), plain=positives))


def test_plans_that_turn_hot(monkeypatch):
    pytest.importorskip("llvmlite")
    for name in "COMPILING_NS", "COMPILING_TASK_NS", "COMPILING_LINE_NS":
        monkeypatch.setattr(tuning, name, 1)
    function = ge.jit(formula)

    def work(seed):
        for _ in range(1000):
            check_calls(function, seed, calls=200)
            if function._cache.plans()[0].heat.is_settled:
                break
        check_calls(function, seed)

    together(work)
    assert function._cache.plans()[0].heat.regions


@pytest.mark.filterwarnings("ignore:this function is traced again and again")
def test_guards_on_state_that_another_thread_changes():
    settings, modes = {"mode": "a"}, itertools.cycle("abc")
    function = ge.compile(lambda x: x + ord(settings["mode"]))

    def work(seed):
        for _ in range(CALLS):
            assert set(function(X + seed) - X - seed) in ({97}, {98}, {99})

    for _ in range(3):
        settings["mode"] = next(modes)
        function(X)
    beside(lambda: settings.update(mode=next(modes)), work)


def test_no_write_is_lost():
    class Counter:
        total = None

        @ge.compile
        def add(self, x):
            self.total = self.total + x

    counter = Counter()
    counter.total = np.zeros(8)
    together(lambda seed: [counter.add(X) for _ in range(CALLS)])
    assert_same(counter.total, X * THREADS * CALLS)


def accumulate(total, x):
    return total + x, total


def test_streams_of_one_step():
    def work(seed):
        stream, x = ge.Stream(accumulate, np.zeros(8)), X + seed
        for count in range(CALLS):
            assert stream(x)[1] == count * x[1]

    together(work)


def test_one_stream():
    stream = ge.Stream(accumulate, np.zeros(8))

    def look():
        state = stream.copy().state
        assert_same(state, X * state[1])

    seen = beside(look, lambda seed: [stream(X)[1] for _ in range(CALLS)])
    assert sorted(itertools.chain(*seen)) == [*range(THREADS * CALLS)]


def test_one_session_and_its_run_options():
    nodes = [helper.make_node("Add", ["x", "x"], ["y"])]
    session = ort.InferenceSession(onnx_model(nodes, {"x": [8]}, {"y": [8]}).SerializeToString())
    options = ort.RunOptions()

    def run(x):
        feeds = {"x": x.astype(np.float32)}
        return session.run(None, feeds, options if x[0] % 2 else None)[0].astype(np.float64)

    def work(seed):
        check_calls(run, seed, plain=lambda x: x + x)

    beside(lambda: setattr(options, "terminate", False), work)
    alive, session = weakref.ref(session), None
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("threads", [1, 2])
def test_submit_and_map(threads):
    def in_two_stages(x):
        y = x * 2
        with x.graph.group(1):
            return np.cumsum(y) + x

    function = from_graph(in_two_stages, threads=threads)

    def work(seed):
        check_calls(lambda x: function.submit(x).result(PATIENCE), seed, range(4, 8), 100)
        items = [X + seed + i for i in range(10)]
        for _ in range(10):
            assert_same([*function.map(items)], [*map(formula, items)])
            assert_same(next(function.map(items)), formula(items[0]))  # and closes it early

    together(work)


def test_profiles_and_subscribers_that_come_and_go():
    function = from_graph(formula)

    def watch():
        subscriber = function.subscribe(lambda *event: None)
        with function.profile() as profile:
            function(X)
        function.unsubscribe(subscriber)
        assert profile.calls > 0 and profile.nodes

    beside(watch, lambda seed: check_calls(function, seed, range(4, 8)))


def test_a_context_that_others_read_and_await():
    graph = ge.Graph()
    y = graph.op("Neg", graph.input("x", np.float64, [None]), name="negated")
    graph.output(graph.call(lambda y: [float(y[0])], y, name="listed"))
    run, numbers = ge.SubgraphContext(graph.compile()), itertools.count()
    run.init()

    def step():
        run.reset()
        run.set_input(0, np.full(2 + (number := next(numbers)) % 3, float(number)))
        run.run()
        assert run.get_outputs() == [[-number]]

    def look(seed):
        for _ in range(CALLS // 4):
            with suppress(TimeoutError):
                run.await_node("listed", 0)
            negated, listed = run.get_output("negated"), run.get_node_state("listed").outputs[0]
            assert negated is None or len(negated) - 2 == -negated[-1] % 3
            assert listed is None or listed[0] <= 0

    beside(step, look)


def test_each_deleter_runs_once_however_many_threads_close():
    released = []
    builders = (
        ge.KernelRunContextBuilder().owned_inputs([(i, released.append)]) for i in range(300)
    )
    holders = [builder.build(ge.OpDesc("node", "Neg")) for builder in builders]
    together(lambda seed: [holder.close() for holder in holders])
    assert sorted(released) == [*range(300)]


def test_deep_traces_leave_the_recursion_limit_as_it_was(monkeypatch):
    monkeypatch.setattr(tuning, "NESTED_BRANCHES", 0)
    limit = sys.getrecursionlimit()

    def nested(x, depth=4):
        return ge.cond(x > depth, lambda: nested(x, depth - 1), lambda: x) if depth else -x

    assert together(lambda seed: [ge.jit(nested)(9.0) for _ in range(3)]) == [[-9] * 3] * THREADS
    assert sys.getrecursionlimit() == limit and gc.isenabled()


def test_a_thread_that_starts_during_a_trace_is_no_part_of_it():
    graph = ge.Graph()
    with ThreadPoolExecutor(1) as pool:
        token = CURRENT.set(graph)
        pool.submit(int).result()
        CURRENT.reset(token)
        assert pool.submit(CURRENT.get).result() is None


def test_workers_inherit_no_context_variables():
    run_script("""
        import contextvars
        variable = contextvars.ContextVar("variable", default="unset")
        variable.set("the caller's")
        graph = ge.Graph()
        graph.output(graph.call(variable.get))
        assert graph.compile().submit().result() == "unset"
    """)


@without_gil
def test_a_forked_child_finds_no_object_locked():
    run_script("""
        import ctypes, signal
        step, done = ge.compile(lambda x: x + 1), threading.Event()
        step(1.0)
        threading.Thread(target=done.wait).start()
        # As when Python has just handed the object's lock to a thread that the fork then stops.
        lock = ctypes.c_void_p(id(step) + ctypes.sizeof(ctypes.c_void_p) + 2)
        ctypes.pythonapi.PyMutex_Lock(lock)
        if not os.fork():
            signal.alarm(20)
            os._exit(int(step(1.0) != 2))
        ctypes.pythonapi.PyMutex_Unlock(lock)
        done.set()
        assert os.wait()[1] == 0
    """)
