import dataclasses
import functools
import gc
import sys
import traceback
import weakref

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, compile_function, sample

X = sample((2, 3))


class Thing:
    pass


def test_objects_pass_by_identity():
    graph, constant, job = ge.Graph(), [], np.zeros(2)
    given = graph.input("job")
    pair = graph.call(lambda *items: items, given, constant, None)
    for value in (pair, given, pair):
        graph.output(value)
    first, same, again = graph.compile()(job=job)
    assert first[0] is job is same and first[1] is constant and first[2] is None and first is again


@pytest.mark.parametrize("count", [0, 1, 8, 9, 1000])
def test_any_number_of_arguments(count):
    graph = ge.Graph()
    graph.output(graph.call(lambda *n: n, *(graph.call(int, i) for i in range(count))))
    assert graph.compile()() == tuple(range(count))


def test_a_call_is_never_dropped_merged_or_folded():
    graph, log = ge.Graph(), []
    for _ in range(2):
        graph.call(log.append, 1)
        graph.call(lambda: log.append(2) or 0.0, like=(float, ()))
    exe = graph.compile()
    assert log == [] and exe() is exe() is None and log == [1, 2] * 4


def test_a_kept_array_is_read_only_and_never_changes():
    kept = []
    exe = compile_function(lambda x: x.graph.call(lambda *a: kept.extend(a), x, (x + 1).T, X), X)
    given = X.copy()
    exe(given)
    given += 5
    exe(given)
    assert_same(kept[:3], [X, (X + 1).T, X])
    assert not any(array.flags.writeable for array in kept)


def test_a_result_is_not_affected_by_later_writes():
    buffer = np.zeros_like(X)

    def model(x):
        y = x.graph.call(lambda x: np.add(x, 1, out=buffer), x, like=x)
        x.graph.call(lambda: buffer.fill(0), after=y)
        return y, y * 2

    assert_same(compile_function(model, X)(X), [X + 1, (X + 1) * 2])


def test_like_follows_each_calls_shapes():
    graph = ge.Graph()
    x = graph.input("x", np.float32)
    for value in graph.call(lambda: (np.ones(shape, "f4"), 7), like=[x, (np.int8, ())]):
        graph.output(value)
    exe = graph.compile()
    for shape in [(2,), (0, 3), ()]:
        assert_same(exe(np.zeros(shape, "f4")), [np.ones(shape, "f4"), np.int8(7)])


@pytest.mark.parametrize("result", [X.tolist(), np.asfortranarray(X), X.astype(">f4")])
def test_a_result_in_any_form(result):
    assert_same(compile_function(lambda x: x.graph.call(lambda: result, like=x), X)(X), X)


@pytest.mark.parametrize("result", [X.astype(float), X.T, X[0], None, "text", (X, X)])
def test_a_wrong_result_names_the_node(result):
    exe = compile_function(lambda x: x.graph.call(lambda: result, like=x, name="f"), X)
    with pytest.raises(ge.KernelError, match=r"'f'.* must return float32\[2, 3\], got"):
        exe(X)


def test_an_exception_keeps_its_type_and_traceback_and_out_is_untouched():
    def picky(x):
        if x[0, 0] > 99:
            raise StopIteration("too big")
        return x

    exe = compile_function(lambda x: (x + 1, x.graph.call(picky, x, like=x, name="check")), X)
    out = np.zeros_like(X), np.zeros_like(X)
    with pytest.raises(StopIteration, match="too big\nraised by node 'check'") as caught:
        exe(X + 200, out=out)
    assert traceback.extract_tb(caught.tb)[-1].name == "picky" and not np.any(out)
    assert_same(exe(X), [X + 1, X])


@pytest.mark.parametrize("scheduler", ["auto", "sequential", "topological", "priority"])
def test_a_chain_holds_few_results_at_once(scheduler):
    alive, most = weakref.WeakSet(), []

    def step(*earlier):
        alive.add(made := Thing())
        most.append(len(alive))
        return made

    graph = ge.Graph()
    value = graph.call(step)
    for _ in range(100):
        graph.call(step, after=value)  # nobody reads it
        value = graph.call(step, value, value)
    graph.output(value)
    result = graph.compile(scheduler=scheduler)()
    assert max(most) == 2 and list(alive) == [result]


def test_no_reference_leaks_over_success_and_failure():
    job, made, graph = Thing(), Thing(), ge.Graph()
    given, held = graph.input("job"), graph.call(lambda: made)
    graph.call(lambda a, b: 1 / b, given, graph.input("divisor"))
    graph.output(graph.call(lambda a, b: a, held, given))
    exe = graph.compile()
    before = sys.getrefcount(job), sys.getrefcount(made)
    for _ in range(10):
        exe(job, 1)
        with pytest.raises(ZeroDivisionError):
            exe(job, 0)
    assert (sys.getrefcount(job), sys.getrefcount(made)) == before


def test_a_kernel_may_call_its_own_executor_and_the_cycle_is_collected():
    graph, owner = ge.Graph(), Thing()
    step = functools.partial(lambda owner, n: n * owner.exe(n - 1) if n else 1, owner)
    graph.output(graph.call(step, graph.input("n")))
    owner.exe = graph.compile()
    assert owner.exe(5) == 120
    alive = weakref.ref(owner)
    del graph, owner, step
    gc.collect()
    assert alive() is None


def test_a_finalizer_may_call_an_executor_that_is_being_collected():
    results = []

    class Last:
        def __del__(self):
            results.append(self.exe(X))

    exe = compile_function(lambda x: x + x + x, X)
    exe(X)
    gc.collect()
    last = Last()
    last.exe, last.cycle = exe, last
    del exe, last
    gc.collect()
    assert_same(results, [X + X + X])


def test_an_executor_with_objects_is_inlined():
    inner = ge.Graph()
    x = inner.input("x", np.float32, ["n", 3])
    inner.output(inner.call(lambda f, x: f(x), inner.input("f"), x, like=x))
    exe = inner.compile()
    assert_same(compile_function(lambda x: exe(x, np.negative) + 1, X)(X), 1 - X)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda g, job: job + 1, "like="),
        (lambda g, job: g.op("Relu", job), "like="),
        (lambda g, job: job.sum(), "like="),
        (lambda g, job: g.call(3), "callable"),
        (lambda g, job: g.call(sum, [{"a": job}]), "inside a list"),
        (lambda g, job: g.call(len, like=job), "like="),
        (lambda g, job: g.call(len, like=np.float32), "like="),
        (lambda g, job: g.call(len, after=["job"]), "takes Values"),
        (lambda g, job: g.call(len, priority=float("nan")), "priority"),
        (lambda g, job: [g.call(len, name="a"), g.op("Neg", 1.0, name="a")], "named 'a'"),
        (lambda g, job: ge.Graph().call(len, job, name="b"), "'b'.*input 'job'.*another graph"),
        (lambda g, job: ge.Graph().call(len, after=g.call(len, name="c")), "node 'c'.*another"),
    ],
)
def test_mistakes(mistake, cause):
    graph = ge.Graph()
    with pytest.raises(ge.GraphError, match=cause):
        mistake(graph, graph.input("job"))


def test_out_is_refused_for_an_object():
    graph = ge.Graph()
    graph.output(graph.call(list), "items")
    with pytest.raises(ge.InputError, match="'items' is a Python object"):
        graph.compile()(out=np.empty((), object))


def test_an_exception_that_takes_no_attribute_keeps_its_type():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    def fail():
        raise Frozen

    with pytest.raises(Frozen, match="raised by node"):
        ge.call(fail)


def test_an_argument_may_hold_itself():
    cycle = [1]
    cycle.append({"up": cycle})
    assert ge.call(lambda item: item, cycle) is cycle
