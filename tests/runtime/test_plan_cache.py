"""Each signature is planned once, and the cache holds no more than it should."""

import contextlib
import dataclasses
import gc
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.compiler.planner import Planner
from tests.support import PATIENCE, assert_same, peak_bytes, sample

MIB = 1 << 20
X = sample((4, 512))
LARGE, SMALL = np.ones(MIB), np.ones(8)
THREADS = 16


def weights(seed):
    """1 MiB."""
    return np.full((512, 512), seed, np.float32)


def any_length(function, **options):
    graph = ge.Graph()
    graph.output(function(graph.input("x", float, ["n"])))
    return graph.compile(**options)


@contextlib.contextmanager
def held_bytes():
    """Gives a function that says how much more is allocated than at the start."""
    gc.collect()  # or equal constants would be shared with the plans of earlier tests
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.fixture
def planning(monkeypatch):
    """Counts the plans that are made, and calls `hook` before each."""

    class Planning:
        count, hook = 0, lambda: None

    def plan_for(*args, real=Planner._plan_for, **options):
        Planning.count += 1
        Planning.hook()
        return real(*args, **options)

    monkeypatch.setattr(Planner, "_plan_for", plan_for)
    monkeypatch.setattr(tuning, "PLANNING_WAIT_S", 10 * PATIENCE)
    return Planning


def together(call, planning):
    """Futures of calls that have all begun before any plan is finished."""
    begun, hook = threading.Barrier(THREADS), planning.hook
    planning.hook = lambda: (threading.Event().wait(0.02), hook())
    with ThreadPoolExecutor(THREADS) as pool:
        return [pool.submit(lambda: (begun.wait(PATIENCE), call())[1]) for _ in range(THREADS)]


def two_stages():
    graph = ge.Graph()
    first = graph.input("x", float, ["n"]) + 1
    with graph.group(1):
        graph.output(first * first - 2)
    exe = graph.compile(threads=2)
    return lambda x: next(exe.map([x]))


def a_method():
    class Doubler:
        @ge.jit
        def double(self, x):
            return x * 2

    instance = Doubler()
    return lambda x: instance.double(x)


def a_stream():
    stream = ge.Stream(lambda state, x: (state, x * 2), 0)
    return lambda x: stream.copy()(x)


@pytest.mark.parametrize(
    ("make", "plans"),
    [
        (lambda: any_length(lambda x: x * 2), 1),
        (lambda: ge.jit(lambda x: x * 2), 1),
        (lambda: ge.jit(lambda x: np.sort(x[x > 0]) * 2), 2),
        (a_method, 1),
        (a_stream, 1),
        (two_stages, 1),
    ],
    ids=["graph", "jit", "segment", "method", "stream", "map"],
)
def test_threads_that_meet_a_signature_plan_it_once(make, plans, planning):
    function = make()
    for future in together(lambda: function(SMALL), planning):
        assert_same(future.result(), SMALL * 2)
    assert planning.count == plans


def test_each_waiter_gets_an_error_of_its_own(planning):
    exe = any_length(lambda x: x + np.ones(3))
    errors = [future.exception() for future in together(lambda: exe(SMALL), planning)]
    assert all(isinstance(error, ge.GraphError) for error in errors)
    assert len({*map(id, errors)}) == THREADS and exe(np.ones(3))[0] == 2


def test_an_interrupted_planner_leaves_the_work_to_a_waiter(planning):
    def hook():
        if planning.count == 1:
            raise KeyboardInterrupt

    exe, planning.hook = any_length(np.negative), hook
    errors = [future.exception() for future in together(lambda: exe(SMALL), planning)]
    assert errors.count(None) == THREADS - 1 and planning.count == 2


@contextlib.contextmanager
def stalled(call, planning):
    """Inside, another thread is in the middle of planning this call."""
    inside, go_on = threading.Event(), threading.Event()
    planning.hook = lambda: inside.is_set() or (inside.set(), go_on.wait(PATIENCE))
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        assert inside.wait(PATIENCE)
        try:
            yield
            assert not future.done()
        finally:
            go_on.set()
        future.result()


def test_other_kinds_of_call_do_not_wait_and_a_signal_ends_a_wait(planning):
    exe = ge.jit(lambda x: -x)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with stalled(lambda: exe(SMALL), planning):
            assert exe(np.ones(3, np.int8))[0] == -1
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                exe(SMALL)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert exe(SMALL)[0] == -1 and planning.count == 2


def test_a_caller_does_not_wait_for_ever(planning, monkeypatch):
    monkeypatch.setattr(tuning, "PLANNING_WAIT_S", 0.05)
    exe = any_length(np.negative)
    with stalled(lambda: exe(SMALL), planning):
        assert exe(SMALL)[0] == -1
        nbytes = exe._cache.nbytes
    assert len(exe._cache.plans()) == 1 and exe._cache.nbytes == nbytes


def test_planning_may_call_the_same_executor(planning):
    exe = any_length(np.negative)
    planning.hook = lambda: planning.count > 1 or (exe(SMALL), exe(np.ones(3)))
    assert exe(SMALL)[0] == -1 and len(exe._cache.plans()) == 2


def test_two_planners_may_need_each_others_signature(planning):
    exe, both, inputs = ge.jit(lambda x: -x), threading.Barrier(2), [np.ones(1), np.ones((2, 1))]
    planning.hook = lambda: planning.count > 2 or (both.wait(PATIENCE), *map(exe, inputs))
    with ThreadPoolExecutor(2) as pool:
        assert [len(y) for y in pool.map(exe, inputs, timeout=PATIENCE)] == [1, 2]


def test_threads_that_bring_different_sizes_share_the_plans(planning):
    exe, counts = any_length(np.negative), iter(range(2, 2 + THREADS))
    results = [future.result() for future in together(lambda: exe(np.ones(next(counts))), planning)]
    assert sorted(map(sum, results)) == [*range(-1 - THREADS, -1)] and planning.count == 2


class Layer:
    def __init__(self, seed):
        self.weights = weights(seed)

    def plain(self, x):
        return x @ self.weights

    def positive(self, x):
        return np.sort(x[x[:, 0] > 0] @ self.weights)

    jitted, with_segment = ge.jit(plain), ge.jit(positive)


class Ordered(Layer):
    def __lt__(self, other):
        return False


class Slotted:
    __slots__ = ("weights",)
    __init__, plain = Layer.__init__, Layer.plain
    jitted, also_jitted = ge.jit(plain), ge.jit(plain)


@dataclasses.dataclass(frozen=True)
class ComparedByValue:
    seed: int
    unused: np.ndarray = dataclasses.field(compare=False)


def closure(seed):
    matrix = weights(seed)
    return lambda x: x @ matrix


apply = ge.jit(lambda f, x: f(x), static_argnames="f")
apply_plain = ge.jit(lambda layer, x: layer.plain(x), static_argnames="layer")


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (Layer, lambda layer: layer.jitted(X)),
        (Layer, lambda layer: layer.with_segment(X)),
        (Layer, lambda layer: (apply(layer.plain, X), apply(layer.plain, X))),
        (Layer, lambda layer: apply_plain(layer, X)),
        (closure, lambda function: apply(function, X)),
        (Slotted, lambda layer: (layer.jitted(X), layer.also_jitted(X))),
        (Slotted, lambda layer: apply_plain(layer, X)),
        (Ordered, lambda layer: apply_plain(layer, X)),
    ],
    ids=["method", "segment", "bound method", "static", "closure", "slots", "static slots", "<"],
)
def test_plans_go_with_the_object_that_they_are_for(make, call, planning):
    call(make(0))
    first = planning.count
    with held_bytes() as held:
        item = make(1)
        call(item), call(item), gc.collect(), call(item)
        assert planning.count == 2 * first and held() > 2 * MIB
        del item
        gc.collect()
        assert held() < MIB / 2


def test_an_instance_and_its_plans_need_no_collector():
    gc.disable()
    try:
        layer, plans = Layer(1), len(Layer.jitted._cache.plans())
        layer.jitted(X)
        alive = weakref.ref(layer)
        del layer
        assert alive() is None and len(Layer.jitted._cache.plans()) == plans
    finally:
        gc.enable()


def test_a_branch_that_does_not_fit_keeps_no_caller_alive():
    def branches(x):
        return ge.cond(x.sum() > 0, lambda t: t + 1, lambda t: t[10] * t, x)

    class Model:
        traced = ge.jit(lambda self, x: branches(x))

        def planned(self, x, exe=any_length(branches)):  # noqa: B008
            return exe(x)

    model = Model()
    try:
        raise KeyError
    except KeyError as handled:
        assert_same([model.traced(SMALL), model.planned(SMALL)], [SMALL + 1] * 2)
        assert handled.__traceback__ is not None
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_an_object_at_a_dead_ones_address_gets_its_own_plan():
    for kind in (Layer, Slotted):
        for seed in range(20):
            assert_same(kind(seed).jitted(X), X @ weights(seed), 1e-3)


def in_a_loop(x, matrix):
    return ge.scan(lambda state, _: (np.tanh(state @ matrix), None), x, length=3)[0]


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (lambda x, seed: x @ weights(seed), int),
        (lambda x, seed: in_a_loop(x, weights(seed)), int),
        (lambda x, seed: np.tanh(x[0] * weights(seed)) + 1, int),
        (lambda x, seed: np.sort(x[x[:, 0] > 0] @ weights(seed)), int),
        (lambda x, seed: x @ seed, weights),
        (lambda x, seed: x + 1, lambda seed: ComparedByValue(seed, weights(seed))),
        (lambda x, seed: ge.call(seed, x, like=x), closure),
    ],
    ids=["packed", "loop", "fused", "segment", "static array", "static object", "kernel"],
)
def test_the_cache_counts_what_it_holds_and_keeps_to_its_limit(function, make, monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", 12 * MIB)
    exe = ge.jit(function, static_argnames="seed")
    with held_bytes() as held:
        for seed in range(20):
            exe(X, make(seed))
            assert exe._cache.nbytes <= 12 * MIB
        gc.collect()
        assert 0.9 < held() / exe._cache.nbytes < 1.1


def test_weights_count_once_even_if_they_alone_pass_the_limit(planning, monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", MIB)
    product = closure(1)
    exe = ge.jit(lambda x: product(x) * len(str(len(x))))  # which pins the size
    for rows in [*range(4, 10)] * 2:
        exe(sample((rows, 512)))
    assert planning.count == 6 and exe._cache.nbytes < 3 * MIB


def test_staging_arrays_are_counted_and_go_before_plans_do(planning, monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", 3 * MIB)
    exe, x = ge.jit(lambda x, n: x[::-1] + n, static_argnames="n"), np.ones(100_000)
    with held_bytes() as held:
        for n in [*range(10)] * 2:
            exe(x, n, out=x)
            assert x.nbytes < exe._cache.nbytes <= 3 * MIB and held() < 4 * MIB
    assert planning.count == 10


def needs_an_arena(x):
    return np.cumsum(np.cumsum(x)[::-1]) + 1


@pytest.mark.parametrize("make", [any_length, ge.jit])
def test_the_scratch_memory_of_one_large_call_is_given_back(make):
    exe, large = make(needs_an_arena), LARGE.copy()
    with held_bytes() as held:
        exe(large, out=large)
        assert held() > 2 * LARGE.nbytes
        for _ in range(2 * tuning.SCRATCH_PATIENCE):
            exe(SMALL)
        assert held() < MIB
    assert_same(exe(LARGE), needs_an_arena(LARGE))


def staged(exe, *inputs, run=None):
    run = run or ge.SubgraphContext(exe, watch=[])
    run.init()
    for index, value in enumerate(inputs):
        run.set_input(index, value)
    run.run()
    return run


def test_a_context_gives_back_the_arena_of_one_large_run():
    exe = any_length(needs_an_arena)
    with held_bytes() as held:
        run = staged(exe, LARGE)
        assert held() > 2 * LARGE.nbytes
        for _ in range(2 * tuning.SCRATCH_PATIENCE):
            assert_same(staged(exe, SMALL, run=run).get_outputs(), [needs_an_arena(SMALL)])
        assert held() < MIB


def test_the_plans_of_staged_runs_go_with_their_instance():
    staged(Layer.jitted, Layer(0), X)
    with held_bytes() as held:
        for seed in range(1, 4):
            layer = Layer(seed)
            assert_same(staged(Layer.jitted, layer, X).get_outputs(), [layer.plain(X)], 1e-3)
        del layer
        gc.collect()
        assert held() < MIB / 2


def test_a_context_goes_on_after_its_plans_are_evicted(monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", 1)
    exe = ge.jit(lambda x: ge.call(np.negative, x, like=x, name="negate"))
    run = staged(exe, SMALL, run=ge.SubgraphContext(exe))
    for n in range(1, 4):
        exe(np.ones(n))
        assert len(exe._cache.plans()) == 1
        run.set_input(0, SMALL * n), run.reset_context("negate"), run.run()
        assert_same(run.get_output("negate"), SMALL * -n)
    run.set_input(0, SMALL.astype(int))
    with pytest.raises(ge.StateError, match="reset"):
        run.run()


def test_the_arenas_of_threads_that_have_left_are_given_back():
    inside = threading.Barrier(4)
    exe = ge.jit(lambda x: (ge.call(lambda: inside.wait(PATIENCE)), needs_an_arena(x))[1])
    with held_bytes() as held, ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda x: exe(x).size, [LARGE] * 4)] == [LARGE.size] * 4
        four, inside = held(), threading.Barrier(1)
        for _ in range(2 * tuning.SCRATCH_PATIENCE):
            exe(LARGE)
        assert held() < four / 3


@pytest.mark.parametrize("small_calls", [1, 10, 200])
def test_large_and_small_calls_in_turn_keep_their_arena(small_calls):
    exe, large = any_length(lambda x: needs_an_arena(x).sum(), codegen="never"), np.ones(MIB // 4)

    def round_of_calls():
        exe(large)
        for _ in range(small_calls):
            exe(SMALL)

    assert peak_bytes(round_of_calls, 5) < 4000


def test_an_executor_and_its_plans_need_no_collector():
    gc.disable()
    try:
        exe = any_length(lambda x: np.tanh(x * 2) + 1)
        exe(SMALL)
        cache = weakref.ref(exe._cache)
        del exe
        assert cache() is None
    finally:
        gc.enable()


def test_counts_stay_right_while_threads_add_and_drop_plans(monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", 200_000)
    exe, table = ge.jit(lambda f, x: f(x)), np.arange(100.0)
    functions = [lambda x, n=n: x * table.sum() + table[:1] * n for n in range(40)]

    def work(seed):
        for n in np.random.default_rng(seed).integers(0, 40, 150):
            assert exe(functions[n], SMALL)[0] == 4950

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(work, range(8))]
    functions.clear()
    gc.collect()
    assert (exe._cache.plans(), exe._cache.nbytes) == ([], 0)
