import random
from collections import Counter

import numpy as np
import pytest

import ge_core as ge
from ge_core.engines.vector.engine import VectorEngine
from tests.support import assert_same, compile_function, sample

pytestmark = pytest.mark.usefixtures("verified")
X = sample((300, 101), np.float64)


def fused_sizes(exe, *inputs):
    return [max(len(task.fused), 1) for task in exe.explain(*inputs).tasks]


def test_a_large_group_needs_only_its_tiles():
    def function(a, b, c):
        return 2 * a + 3 * b * c - a * a

    inputs = [sample(300_001, np.float64, seed) for seed in range(3)]
    exe = ge.jit(function)
    plan = exe.explain(*inputs)
    assert [len(task.fused) for task in plan.tasks] == [6] and plan.arena_bytes <= 32 << 10
    assert [tensor.place for tensor in plan.tensors] == ["tile"] * 5 + ["output"]
    assert "fused:" in str(plan) and "float64[300001] in tile" in str(plan)
    assert_same(exe(*inputs), function(*inputs))


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda x: np.exp(x) * x[0] + x[:, :1], [3]),
        (lambda x: (x * x + 1).sum(1), [3]),
        (lambda x: (x * x).mean(0), [2]),
        (lambda x: (x > 0).astype(np.int16).max(), [3]),
        (lambda x: (e := np.exp(x - 1)) / e.sum(1, keepdims=True), [3, 1]),
        (lambda x: x * np.sqrt(np.abs(x[0])) + 1, [2, 2]),  # the row is computed once
        (lambda x: (y := x + 1) * np.sort(y) - 1, [1, 1, 2]),  # one group would wait for itself
        (lambda x: ((y := x * 2), y + 1), [2]),
        (lambda x: (x.T * 2 + 1).sum(0), [3]),
        (lambda x: np.divmod(x * 9, 2)[1] - 1, [3]),
    ],
)
def test_groups(isa, function, sizes):
    exe = ge.jit(function)
    assert fused_sizes(exe, X) == sizes
    assert_same(exe(X), function(X), 1e-12)
    assert max(fused_sizes(ge.jit(function, optimize=False), X)) == 1


def random_group(rng, shape):
    def operand():
        own = [rng.choice([size, size, 1]) for size in shape[rng.choice([0, 0, 0, 1]) :]]
        return sample(own[::-1], rng.choice("fdi"), rng.randrange(99))

    binary = [np.add, np.subtract, np.multiply, np.maximum, np.hypot, np.less, np.arctan2]
    unary = [np.abs, np.sin, np.tanh, np.square, lambda v: v.astype("f"), lambda v: abs(v) ** 0.5]
    picks = [(rng.choice(binary), rng.choice(unary), rng.random()) for _ in range(5)]
    is_flipped = rng.random() < 0.5

    def function(*stored):
        values = [array.T for array in stored]
        for combine, change, choice in picks:
            values.append(change(combine(values[-1], values[int(choice * len(values))]) * 1.5))
        return values[-1], values[-3]

    whole = sample(shape[::-1])
    if is_flipped:
        return function, [operand(), operand(), whole]
    return lambda *arrays: function(*(a.T for a in arrays)), [operand().T, operand().T, whole.T]


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.usefixtures("tiny_slices")
@pytest.mark.generated
def test_random_groups_keep_their_bits(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 17, 33, 65]) for _ in range(rng.randint(1, 3))]
    function, inputs = random_group(rng, shape)
    inputs = [np.array(array, order="C") for array in inputs]
    expected = compile_function(function, *inputs, optimize=False)(*inputs)
    for threads in (1, 3):
        exe = compile_function(function, *inputs, threads=threads, scheduler="parallel")
        assert_same(exe(*inputs), expected)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.usefixtures("tiny_slices")
@pytest.mark.generated
def test_closing_reductions_give_the_same_bits_on_any_number_of_threads(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 9, 33, 130]) for _ in range(rng.randint(1, 3))]
    axes = tuple(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
    order, keepdims = rng.sample(range(len(shape)), len(shape)), rng.random() < 0.5
    reduce = rng.choice([np.sum, np.sum, np.mean, np.max, np.min, np.any])

    def function(x):
        y = x.transpose(order) * 2 + 1
        return reduce(y > 4 if reduce is np.any else y, axes, keepdims=keepdims), y

    x = sample(shape, rng.choice("dl"), seed)
    alone = ge.jit(function)(x)
    assert_same(alone, function(x), 1e-10)
    assert_same(ge.jit(function, threads=3, scheduler="parallel")(x), alone)


def test_a_long_float32_sum_stays_accurate():
    x = np.full(3_000_000, 0.1, np.float32)
    assert abs(ge.jit(lambda x: (x * 1).sum())(x) / 300_000 - 1) < 1e-6


def test_twins_are_computed_once():
    def function(x):
        return np.sort(x * 2) + np.sort(x * 2), np.sort(x * 2)

    exe = ge.jit(function)
    assert [task.op for task in exe.explain(X).tasks] == ["multiply", "sort", "add"]
    assert_same(exe(X), function(X))


def test_near_twins_stay_apart():
    def function(x):
        pads = [x.graph.op("Pad", x, pads=[1, 0], value=zero) for zero in (0.0, -0.0)]
        return *pads, x * 0.0, x * -0.0, x[:1], x[1:]

    graph = ge.Graph(opset=10)
    for result in function(graph.input("x", np.float32, (2,))):
        graph.output(result)
    results = graph.compile()([1, 2])
    assert [np.signbit(r[0]) for r in results[:4]] == [False, True, False, True]
    assert [r.item() for r in results[4:]] == [1, 2]


def test_twin_outputs_share_no_memory_and_calls_are_never_twins():
    calls = []

    def function(x):
        ge.call(calls.append, x), ge.call(calls.append, x)
        return x + 1, x + 1

    a, b = ge.jit(function)(X)
    assert_same(a, b)
    assert not np.shares_memory(a, b) and len(calls) == 2


def test_a_node_that_can_fail_keeps_its_name_and_turn():
    graph, calls = ge.Graph(), []
    x = graph.input("x", np.int64, (20_000,))
    quotient = graph.op("Div", x + 1, x * 2, name="ratio")
    graph.call(calls.append, x)
    graph.output(quotient + 1)
    with pytest.raises(ge.KernelError, match="node 'ratio'"):
        graph.compile()(np.arange(20_000))
    assert not calls


def test_a_long_group_is_several_tasks_between_which_signals_are_noticed():
    def chain(x):
        for _ in range(150):
            x = np.sin(x) + 0.5
        return x

    (task,) = ge.jit(chain).explain(np.zeros(700_000)).tasks
    assert task.kernels.count("tiles") > 20


def test_ffts_slices_each_member_and_ffts_plus_the_whole_group(monkeypatch, verified):
    x, generate_task = sample(1_000_000), VectorEngine.generate_task

    def kernels_when_asked(mode):
        def asked(engine, node, context, given):
            assert given is ge.Mode.FFTS_PLUS or not node.members
            return generate_task(engine, node, context, mode if node.members else given)

        monkeypatch.setattr(VectorEngine, "generate_task", asked)
        exe = ge.jit(lambda x: x * 2 + 1, threads=2)
        assert_same(exe(x), x * 2 + 1)
        return Counter(exe.explain(x).tasks[0].kernels)

    by_member, by_group = map(kernels_when_asked, (ge.Mode.FFTS, ge.Mode.FFTS_PLUS))
    assert by_member == {"multiply": 8, "add": 8}
    assert by_group.keys() == {"tiles"} and by_group["tiles"] >= 8
