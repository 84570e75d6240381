"""A plan that was made at one size serves others, with the bits of a plan made for each."""

import random
import sys
import threading
import warnings

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.compiler.planner import Planner
from tests import verifier
from tests.support import assert_same, sample


def random_graph(seed, dtype):
    """Of x: [n, m, 5] and y: [m, 5]. Each value's axes are tracked by name, to choose what fits."""
    rng, g = random.Random(seed), ge.Graph()
    pool = [
        (g.input("x", dtype, (None, None, 5)), ("n", "m", 5)),
        (g.input("y", dtype, (None, 5)), ("m", 5)),
    ]

    def elementwise(a, axes):
        b, _ = rng.choice([item for item in pool if item[1] == axes[len(axes) - len(item[1]) :]])
        return rng.choice(
            [lambda: a * b + 1, lambda: np.tanh(a - b) * a, lambda: abs(a) + b]
        )(), axes

    def reduce(a, axes):
        chosen = rng.sample(range(len(axes)), rng.randint(1, len(axes)))
        op = rng.choice(["ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax"])
        kept = tuple(axis for i, axis in enumerate(axes) if i not in chosen)
        return g.op(op, rng.choice([a, a * a]), chosen, keepdims=False), kept

    def transpose(a, axes):
        order = rng.sample(range(len(axes)), len(axes))
        return g.op("Transpose", a, perm=order), tuple(axes[i] for i in order)

    def product(a, axes):
        if type(axes[-1]) is int and rng.random() < 0.6:
            columns = rng.choice([1, 3, 5, 40])
            return a @ sample((axes[-1], columns), dtype, len(pool)), (*axes[:-1], columns)
        b, other = rng.choice([x for x in pool if len(x[1]) == 2 and axes[-1] in x[1]] or [(a, ())])
        if not other:
            return a, axes
        b, other = (b, other) if other[0] == axes[-1] else (g.op("Transpose", b), other[::-1])
        return a @ b, (*axes[:-1], other[1])

    def along_axis(a, axes):
        axis = rng.randrange(len(axes))
        if rng.random() < 0.3:
            return g.op("Softmax", a, axis=axis), axes
        if rng.random() < 0.5:
            doubled = g.op("Concat", a, -a, axis=axis)
            return doubled, (*axes[:axis], ("twice", axes[axis]), *axes[axis + 1 :])
        bounds = rng.choice([(1, 1 << 40, 1), (-3, 1 << 40, 1), (0, -1, 2), (-1, -(1 << 40), -1)])
        sliced = g.op("Slice", a, [bounds[0]], [bounds[1]], [axis], [bounds[2]])
        return sliced, (*axes[:axis], (bounds, axes[axis]), *axes[axis + 1 :])

    def flatten(a, axes):
        size = g.op("ReduceProd", g.op("Shape", a))
        return g.op("Reshape", a, size, allowzero=True) / g.op("Cast", size, to=a.dtype), (axes,)

    def control(a, axes):
        if rng.random() < 0.5:
            return ge.cond(
                g.op("ReduceSum", a) > 0, lambda: a * 2 + a, lambda: np.exp(-abs(a))
            ), axes

        def step(state):
            return state[0] + 1, np.tanh(state[1]) * a + a

        return ge.while_loop(lambda state: state[0] < 3, step, (np.int64(0), a))[1], axes

    kinds = [elementwise] * 3 + [reduce, reduce, transpose, product, along_axis, flatten, control]
    for _ in range(rng.randint(2, 10)):
        pool.append(
            rng.choice(kinds)(*rng.choice([item for item in pool[-4:] if item[1]] or pool[:2]))
        )
    for value, _ in pool[-3:]:
        g.output(value)
    return g


def bits(arrays):
    return [(x.dtype, x.shape, np.where(np.isnan(x), 0, x).tobytes()) for x in arrays]


@pytest.mark.filterwarnings("ignore:this graph is planned again")
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.generated
def test_random_graphs(seed, request):
    rng, dtype = random.Random(seed), [np.float32, np.float64][seed % 2]
    if seed % 3:
        request.getfixturevalue("tiny_slices")
    options = {"threads": 2, "scheduler": "parallel"} if seed % 5 < 2 else {}
    graph = random_graph(seed, dtype)
    exe = graph.compile(**options)
    with verifier.recorded_plans() as recorded:
        for _ in range(14):
            n, m = rng.choices([0, 1, 2, *rng.sample(range(3, 40), 6), 300], k=2)
            m = min(m, 3000 // max(n, 1))
            inputs = sample((n, m, 5), dtype), sample((m, 5), dtype, 1)
            assert bits(exe(*inputs)) == bits(graph.compile()(*inputs)), (n, m)
            plan = exe._plan_of_call(inputs, {})
            if plan.arena_bytes < 1 << 20:
                (made,) = (x for x in recorded if x[0].lowered.nodes is plan.report.nodes)
                verifier.verify(*made, plan.report.evaluator(plan.sizes))


@pytest.fixture
def plans(monkeypatch):
    """The number of plans that have been made, bodies and tiles aside, as a list of so many."""
    made, plan_for = [], Planner._plan_for
    monkeypatch.setattr(Planner, "_plan_for", lambda *a, **k: made.append(1) or plan_for(*a, **k))
    return made


def layer(**options):
    g = ge.Graph()
    x = g.input("x", np.float32, ("batch", 16))
    g.output(g.op("Softmax", np.tanh(x @ sample((16, 24), np.float32) + 1) * 2 + 1))
    return g.compile(**options)


def expected_of_layer(x):
    powers = np.exp(np.tanh(x @ sample((16, 24), np.float32) + 1) * 2 + 1)
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(("threads", "most"), [(1, 5), (2, 12)])
def test_the_plans_do_not_grow_with_the_sizes(plans, threads, most):
    exe, rows = layer(threads=threads), sample((3000, 16), np.float32)
    for count in [*np.random.default_rng(0).permutation(3000)[:600], 0, 1, 2]:
        assert_same(exe(rows[:count]), expected_of_layer(rows[:count]), 1e-5)
    assert len(plans) <= most
    before = exe._cache.nbytes
    for count in range(3000):
        exe(rows[:count])
    assert exe._cache.nbytes <= 2 * before


def test_a_new_size_runs_no_python():
    exe, calls = layer(), []
    inputs = [sample((count, 16), np.float32) for count in (5, 9, 20, 30, 7)]
    exe(inputs[0]), exe(inputs[1])
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        results = [*map(exe, inputs[2:])]
    finally:
        sys.setprofile(None)
    assert not calls
    assert_same(results, [*map(expected_of_layer, inputs[2:])], 1e-5)


def test_every_way_to_call_takes_any_size(plans):
    exe = layer(threads=2)
    inputs = [sample((count, 16), np.float32, count) for count in (4, 7, 9, 3, 12, 3, 8)]
    expected = [*map(expected_of_layer, inputs)]
    assert_same([*exe.map(inputs)], expected, 1e-5)
    assert_same([future.result() for future in [*map(exe.submit, inputs)]], expected, 1e-5)
    with exe.profile() as profile:
        assert_same([exe(x, out=np.empty((len(x), 24), "f")) for x in inputs], expected, 1e-5)
    assert f"{len(inputs)} calls" in str(profile)
    with pytest.raises(ge.InputError, match=r"float32\[9, 24\] array, got float32\[8, 24\]"):
        exe(inputs[2], out=np.empty((8, 24), "f"))
    assert len(plans) == 2
    run = ge.SubgraphContext(exe)
    run.init()
    for x, y in zip(inputs, expected, strict=True):
        run.reset()
        run.set_input(0, x)
        run.run()
        assert_same(run.get_outputs(), [y], 1e-5)
    assert len(plans) == 4


def test_stages_of_a_pipeline_take_any_size():
    g = ge.Graph()
    x = g.input("x", float, (None,))
    doubled = x * 2
    with g.group(1):
        g.output(g.call(np.cumsum, doubled + 1, like=x))
    items = [sample(count, float) for count in (3, 50, 50, 7, 900, 7, 7, 2, 1, 0, 31)]
    results = [*g.compile(threads=2).map(items, buffersize=3)]
    assert_same(results, [np.cumsum(x * 2 + 1) for x in items])


def test_threads_share_a_plan_at_different_sizes():
    exe, wrong = layer(), []
    inputs = [sample((count, 16), np.float32, count) for count in range(2, 400, 7)]
    expected = [layer()(x) for x in inputs]

    def work(seed):
        for i in np.random.default_rng(seed).integers(len(inputs), size=400):
            wrong.extend([i] * (not np.array_equal(exe(inputs[i]), expected[i])))

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_strided_arguments_share_a_plan(plans):
    g = ge.Graph()
    a, v = g.input("a", float, (None, None)), g.input("v", float, (None,))
    g.output(a @ v)
    exe = g.compile()
    for rows, columns in np.random.default_rng(0).integers(70, 200, (30, 2)).tolist():
        a, v = np.asfortranarray(sample((rows, columns), float)), sample(columns, float)
        assert_same(exe(a, v), a @ v, 1e-12)
        assert_same(exe(a[::-1], v), a[::-1] @ v, 1e-12)
    assert len(plans) <= 6


def test_sizes_that_do_not_fit_are_named_as_plainly_as_ever():
    g = ge.Graph()
    g.output(g.input("a", float, (None,)) + g.input("b", float, (None,)))
    exe = g.compile()
    for count in (3, 4, 5):
        exe(np.ones(count), np.ones(count))
    with pytest.raises(ge.GraphError, match=r"shapes \[6\] and \[7\] don't broadcast"):
        exe(np.ones(6), np.ones(7))
    assert exe(np.ones(8), np.ones(1)).tolist() == [2] * 8


def test_sizes_that_overflow_are_refused():
    g = ge.Graph()
    x = g.input("x", np.uint8, (None,))
    size = g.op("Shape", x)
    g.output(g.op("ReduceMax", g.op("ConstantOfShape", g.op("Concat", *[size] * 6, axis=0))))
    exe = g.compile()
    for count in (2, 3, 4):
        assert exe(np.zeros(count, np.uint8)).shape == (1,) * 6
    with pytest.raises(ge.GraphError, match="above the limit"):
        exe(np.zeros(1 << 16, np.uint8))


def test_arithmetic_on_sizes_wraps_as_it_does_on_tensors():
    g = ge.Graph()
    size = g.op("Shape", g.input("x", np.uint8, (None,)))
    g.output(size * size * size * size * size)
    g.output(g.op("Cast", size, to=np.int8))
    exe = g.compile()
    for count in (2, 3, 4, 1 << 16, 200, 5):
        size = np.array([count])
        assert_same(exe(np.zeros(count, np.uint8)), [size**5, size.astype(np.int8)])


def test_explain_shows_the_open_sizes_and_the_guards():
    exe = layer()
    assert exe.explain(np.ones((5, 16), "f")).open_sizes == {}
    exe(np.ones((6, 16), "f"))
    plan = exe.explain(np.ones((9, 16), "f"))
    assert plan.open_sizes == {"x.shape[0]": 9} and not plan.pins
    assert plan.tasks[-1].outputs == ((np.float32, (9, 24)),)
    assert "open sizes: x.shape[0] = 9\nguards: x.shape[0] >= 2" in str(plan)
    assert "x.shape[0]" in plan.to_dot()


def test_a_users_rule_sees_plain_ints_and_is_named_when_it_pins(probes):
    seen = []
    add = ge.NativeKernel(probes.add, lambda inputs: seen.extend(inputs[0].shape) or [inputs[0]])
    g = ge.Graph()
    x = g.input("x", float, (None,))
    g.output(g.call(add, x, x, name="twice"))
    exe = g.compile()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in range(2, 3 * tuning.PINNED_PLANS):
            assert exe(np.ones(count)).tolist() == [2] * count
    assert {*map(type, seen)} == {int}
    (warning,) = caught
    assert "x.shape[0] == 18, for node 'twice'" in str(warning.message)
    assert warning.filename == __file__
    assert exe.explain(np.ones(7)).pins == ["x.shape[0] == 7, for node 'twice' (add)"]


def test_a_python_kernel_is_checked_against_each_calls_size(plans):
    g = ge.Graph()
    x = g.input("x", float, (None,))
    g.output(g.call(lambda x: x[:10] + 1, x, like=x))
    exe = g.compile()
    for count in range(2, 11):
        assert exe(np.ones(count)).tolist() == [2] * count
    with pytest.raises(ge.KernelError, match=r"must return float64\[11\], got float64\[10\]"):
        exe(np.ones(11))
    assert len(plans) == 2


def test_negative_starts_share_a_plan():
    g = ge.Graph()
    x, start = g.input("x", np.float32, (50,)), g.input("start", np.int64, (1,))
    g.output(g.op("Slice", x, start, np.array([2**62])))
    exe, data = g.compile(), np.arange(50, dtype=np.float32)
    for first in range(-60, 60):
        assert np.array_equal(exe(data, np.array([first])), data[first:])
    assert len(exe._cache.plans()) <= 10


def test_guards_on_nested_sizes_stay_short():
    def f(x):
        for _ in range(14):
            x = np.concatenate([x[: len(x) // 2], x[: len(x) // 3], x[: len(x) // 5]])
        return x

    exe = ge.jit(f)
    exe(np.ones(500))
    assert 0 < max(map(len, exe.explain(np.ones(600)).guards)) < 1000
