import gc
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from tests.support import assert_same, compile_function, peak_bytes, sample

X, W = sample((4, 4)), sample((4, 4), seed=1)


def any_length(function):
    graph = ge.Graph()
    graph.output(function(graph.input("x", np.float32, [None])))
    return graph.compile()


def test_no_output_gives_none_and_several_a_tuple():
    assert compile_function(lambda x: (), X)(X) is None
    assert ge.Graph().compile()() is None
    assert type(compile_function(lambda x: (x, x), X)(X)) is tuple


@pytest.mark.parametrize("optimize", [True, False])
def test_results_belong_to_the_caller(optimize):
    def function(x):
        y = x + 1
        return x, x.T, y, y, y[1], y.reshape(-1), W

    exe, x = compile_function(function, X, optimize=optimize), X.copy()
    first, second = exe(x), exe(x)
    for a, b in itertools.combinations([x, W, *first, *second], 2):
        assert not np.shares_memory(a, b)
    for result in first:
        assert result.flags.owndata and result.flags.c_contiguous
        result[...] = 0
    assert_same(x, X)
    assert_same(second, function(X))
    assert_same(exe(x), function(X))


def test_later_changes_to_the_graph_or_its_arrays_do_not_reach_the_executor():
    graph, weights = ge.Graph(), W.copy()
    x = graph.input("x", np.float32, (None, 4))
    graph.output(x * weights)
    exe = graph.compile()
    weights[:] = 0
    graph.output(x * weights)
    assert_same(exe(X), X * W)
    assert_same(graph.compile()(X), (X * W, X * 0))


@pytest.mark.parametrize(
    "target",
    [
        np.empty_like(X),
        np.empty_like(X, order="F"),
        np.empty((4, 8), np.float32)[:, ::-2],
        np.empty_like(X, X.dtype.newbyteorder()),
        np.frombuffer(bytearray(65), np.float32, offset=1).reshape(4, 4),
        np.empty_like(X).view(np.recarray),
    ],
)
def test_out_of_any_layout_is_filled_and_returned(target):
    assert compile_function(lambda x: x * W + 1, X)(X, out=target) is target
    np.testing.assert_array_equal(target, X * W + 1)


def test_out_may_overlap_inputs_and_acts_as_if_written_last():
    a, b = X.copy(), W.copy()
    compile_function(lambda a, b: (b.T - a, a + b), a, b)(a, b, out=(a, b))
    assert_same((a, b), (W.T - X, X + W))
    line = np.arange(40, dtype=np.float32)
    any_length(lambda x: x * 2)(line[:-1], out=line[1:])
    assert_same(line[1:], np.arange(39, dtype=np.float32) * 2)


def test_one_array_as_two_outs_gets_the_later_output():
    target = np.empty_like(X)
    compile_function(lambda x: (lambda y: (y + 1, y))(x * 2), X)(X, out=(target, target))
    assert_same(target, X * 2)


def test_a_failed_call_leaves_out_as_it_was():
    exe = compile_function(lambda x, i: (x + 1, x.graph.op("Gather", x, i)), X, np.array(0))
    out = (np.zeros_like(X), np.zeros_like(X[0]))
    with pytest.raises(ge.KernelError):
        exe(X, 9, out=out)
    assert not out[0].any()
    assert_same(exe(X, 1, out=out), (X + 1, X[1]))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((4, 4)), r"'output0' must be a writable float32\[4, 4\] array, got float64"),
        (np.empty(16, np.float32), r"got float32\[16\]"),
        (np.broadcast_to(np.float32(0), (4, 4)), "got a read-only array"),
        ([X.copy()], "got a list"),
        ((X.copy(), X.copy()), "each of the 1 outputs, got 2"),
    ],
)
def test_a_wrong_out_is_refused(out, message):
    with pytest.raises(ge.InputError, match=message):
        compile_function(np.negative, X)(X, out=out)


def test_an_input_named_out_is_positional_only():
    graph, target = ge.Graph(), np.empty_like(X)
    graph.output(-graph.input("out", np.float32))
    graph.compile()(X, out=target)
    assert_same(target, -X)


def test_a_warm_call_runs_no_bytecode():
    exe, out, calls = any_length(np.tanh), np.empty(4, np.float32), []
    short, row, column = X[0, :2], X[0], X[:, 0]
    exe(short), exe(row)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        exe(row), exe(short), exe(x=row), exe(row, out=out), exe(column)
    finally:
        sys.setprofile(None)
    assert calls == []


def test_a_warm_call_allocates_only_its_outputs():
    x, weights = sample((50, 50)), sample((50, 50), seed=1)
    exe, out = compile_function(lambda x: np.tanh(x @ weights + x).T * x, x), np.empty_like(x)
    assert peak_bytes(lambda: exe(x)) <= peak_bytes(x.copy)
    assert peak_bytes(lambda: exe(x, out=out)) == 0


def test_calls_leak_no_reference():
    exe = compile_function(lambda x, i: x.graph.op("Gather", x, i), X, np.array(0))
    good, bad, out = np.array(1), np.array(9), np.empty(4, np.float32)
    watched = (X, good, bad, out, X.dtype)
    exe(X, good, out=out)  # makes the staging array, which is kept
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    for _ in range(100):
        exe(X, good), exe(X.T, x1=good, out=out)
        for wrong in ((X, bad), (X[0], good), (X,)):
            with pytest.raises(ge.Error):
                exe(*wrong)
    del wrong
    gc.collect()
    assert list(map(sys.getrefcount, watched)) == before


def test_three_plans_serve_every_length():
    exe = any_length(np.negative)
    for length in [*range(600), *range(600)]:
        assert_same(exe(np.ones(length, np.float32)), -np.ones(length, np.float32))
    assert len(exe._cache.plans()) == 3  # for 0, for 1, and for the rest


def test_the_plan_cache_is_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(tuning, "PLAN_CACHE_BYTES", 100_000)
    exe, x = ge.jit(lambda x, n: x * x + n, static_argnames="n"), np.ones(3)
    plan = exe._plan_of_call((x, 1), {})
    for n in range(2, 300):
        assert_same(exe(x, n), x + n)
        assert exe._plan_of_call((x, 1), {}) is plan
        assert exe._cache.nbytes <= 100_000


def test_threads_share_an_executor():
    weights = sample((64, 64))
    graph = ge.Graph()
    graph.output(np.tanh(graph.input("x", np.float32, (None, 64)) @ weights) @ weights)
    exe, inputs = graph.compile(), [sample((200 + seed % 3, 64), seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(exe, inputs * 20))
    assert_same(results, [exe(x) for x in inputs] * 20)


def test_a_long_run_lets_other_threads_work():
    x, started, ran = sample((300, 300)), threading.Event(), []
    exe = compile_function(lambda x: x @ x, x)
    other = threading.Thread(target=lambda: (started.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the other thread runs only if the call lets go of the GIL
    try:
        other.start()
        started.set()
        deadline = time.monotonic() + 10
        while not ran and time.monotonic() < deadline:
            exe(x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_explain_lists_tasks_engines_and_the_arena():
    def function(x):
        return np.exp(x.graph.op("Relu", x, name="first\nlayer").T)

    plan = compile_function(function, X, optimize=False).explain(X)
    assert [(task.op, task.engine) for task in plan.tasks] == [
        ("Relu", "vector"),
        ("view", "vector"),
        ("exp", "numpy"),
    ]
    assert plan.tasks[0].name == "first\nlayer"
    assert plan.arena_bytes == 2 * X.nbytes
    assert len(str(plan).splitlines()) == 5 and "float32[4, 4]" in str(plan)


@pytest.mark.parametrize("options", [{"scheduler": "fastest"}, {"threads": 0}, {"threads": "2"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ge.Graph().compile(**options)
