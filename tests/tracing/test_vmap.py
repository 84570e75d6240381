"""ge.vmap, against a Python loop over the rows."""

import pickle

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import ge_core as ge
from ge_core import tuning
from ge_core.tracing.nesting import leaves
from tests import assets
from tests.support import assert_same, sample
from tests.tracing.compare import assert_identical

pytestmark = pytest.mark.usefixtures("verified")
W = sample((4, 5), np.float64)
SQUARE = sample((4, 4), np.float64) + 4 * np.eye(4)


@pytest.fixture(autouse=True)
def rules_for_tiny_matrices(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_LOOPED_ELEMENTS", 0)


def by_loop(function, args, in_axes):
    count = next(x.shape[axis] for x, axis in zip(args, in_axes, strict=True) if axis is not None)
    pairs = [*zip(args, in_axes, strict=True)]
    rows = [
        leaves(function(*(x if axis is None else np.take(x, i, axis) for x, axis in pairs)))
        for i in range(count)
    ]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def check(function, *args, in_axes=None, **options):
    in_axes = in_axes or (0,) * len(args)
    mapped = ge.vmap(function, in_axes, **options)
    assert_identical(leaves(mapped(*args)), by_loop(function, args, in_axes), ulps=64)
    return mapped


def has_loop(executor, *args):
    return any(task.bodies for task in executor.explain(*args).tasks)


def story(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def written(a, b):
    c = a.copy()
    c[1:, ::2] = b[0, :2]
    c.T[0] += 1
    c.reshape(-1)[5:7] = 9
    return c


def scanned(a, b):
    return ge.scan(lambda h, x: (np.tanh(h @ SQUARE + x + b[0]), h.sum()), np.zeros(4), a)


# Each takes two arrays of 3x4, and needs no loop over the rows.
WITH_RULES = {
    "arithmetic": lambda a, b: a * 2 + b / 3 - a[0] * b[:, :1] + a[1, 1],
    "where": lambda a, b: np.where(a > b, a, b[0, 0]).astype(np.float32),
    "two results": lambda a, b: np.modf(a + b),
    "reshapes": lambda a, b: a.reshape(2, -1).T.ravel()[None] + b.ravel(),
    "indices": lambda a, b: (a[::-1, 1:3], a[..., None, -1], b[[0, 2]], a[:, [-1, 0, 0]], b[2, 3]),
    "axes": lambda a, b: np.moveaxis(a[None], 0, -1).swapaxes(0, 1) + b.T[..., None],
    "joins": lambda a, b: (np.concatenate([a, b], -1), np.stack([a, b, W.T[:3]], 1)),
    "splits": lambda a, b: (*np.split(a, 2, 1), np.tile(b, 2), np.broadcast_to(b[0], (2, 4))),
    "pads": lambda a, b: (np.pad(a, 1), np.pad(b, (2, 1), "reflect")),
    "sums": lambda a, b: (a.sum(), b.mean(0), a.max(-1, keepdims=True), np.var(b), a.sum(())),
    "scalars": lambda a, b: (a[0, 0].sum(), np.array([a[0, 0], 1, b[1, 1]]), 5, 2.5, True),
    "orders": lambda a, b: (a.argmax(), b.argmin(1), np.sort(a, 0), np.argsort(b), a.cumsum(1)),
    "products": lambda a, b: (a @ b.T, a[0] @ b[1], a @ b[0], a[0] @ b.T, a[:, None] @ b.T),
    "stacked products": lambda a, b: (a[0] @ np.stack([b.T, b.T]), np.stack([a, a]) @ b[0]),
    "weights": lambda a, b: (np.tanh(a @ W + 1), a[0] @ W, W.T @ b[0], W.T @ b.T, W[:, 0] @ b[0]),
    "integers": lambda a, b: (a * 9).astype(int) @ (b.T * 9).astype(int) // 2,
    "einsum": lambda a, b: (np.einsum("ij,kj->ik", a, b), np.outer(a, b), np.trace(a)),
    "gufuncs": lambda a, b: (np.vecdot(a, b[0]), np.linalg.det(a @ b.T + np.eye(3))),
    "fft": lambda a, b: (np.fft.rfft(a).real, abs(np.fft.fft(b, axis=0))),
    "scipy": lambda a, b: (scipy.special.expit(a), scipy.special.logsumexp(b, 1)),
    "writes": written,
    "itself": lambda a, b: (a, b, a),
}


def settle(a, b):
    x, trips = abs(a[0, 0]) + 1, 0
    while x < 50 * abs(b[0, 0]):
        x, trips = x * 1.5, trips + 1
    return x, trips


def choose(a, b):
    if a[0, 0] > 0:
        return np.linalg.solve(SQUARE + a.T @ b, b[0]) @ W
    return a[0] @ W if b[0, 0] > 0 else -W[0]


def put(a, b):
    c = a.copy()
    c[b[0].argmax() % 3] = b[1]
    return c


WITH_LOOPS = {
    "while": settle,
    "if": choose,
    "cond": lambda a, b: ge.cond(b[0, 0] > 0, lambda: a @ W, lambda: np.exp(b @ W)),
    "scan": scanned,
    "take": lambda a, b: np.tanh(a @ W)[b[0].argmax() % 3] @ W.T,
    "put": put,
    "mask": lambda a, b: a[b > 0].sum() + a[0],
    "convolve": lambda a, b: np.convolve(a[0], b[0]) * 2,
    "inverse": lambda a, b: np.linalg.inv(SQUARE + a.T @ a) @ np.linalg.inv(SQUARE + b.T @ b),
    "kernel": lambda a, b: ge.call(np.add, a * 2, b, like=a) + 1,
}
AXES = [(0, 0), (0, None), (None, 0), (-1, 1)]


def operands(in_axes, count=5):
    arrays = [sample((count, 3, 4), np.float64, seed) for seed in range(len(in_axes))]
    pairs = zip(arrays, in_axes, strict=True)
    return [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in pairs]


@pytest.mark.parametrize("in_axes", AXES, ids=str)
@pytest.mark.parametrize("name", WITH_RULES)
def test_rules_take_all_rows_at_once(name, in_axes):
    args = operands(in_axes)
    assert not has_loop(check(WITH_RULES[name], *args, in_axes=in_axes), *args)


@pytest.mark.parametrize("in_axes", AXES, ids=str)
@pytest.mark.parametrize("name", WITH_LOOPS)
def test_each_row_gets_its_own_answer(name, in_axes):
    check(WITH_LOOPS[name], *operands(in_axes), in_axes=in_axes)


@pytest.mark.parametrize("name", [*WITH_RULES, *WITH_LOOPS])
def test_the_batch_size_is_open(name):
    function = (WITH_RULES | WITH_LOOPS)[name]
    mapped = ge.vmap(function)
    args = operands((0, 0), 40)
    expected = by_loop(function, args, (0, 0))
    for count in (7, 9, 0, 1, 2, *range(30, 41)):
        got = leaves(mapped(*(x[:count] for x in args)))
        assert_identical(got, [x[:count] for x in expected], ulps=64)
    assert len(mapped._cache.plans()) <= 7


@pytest.mark.parametrize(
    "name", ["arithmetic", "products", "writes", "if", "scan", "while", "mask"]
)
def test_nested(name):
    function, (a, b) = (WITH_RULES | WITH_LOOPS)[name], operands((0, 0))
    pairs = ge.vmap(ge.vmap(function, (None, 0)), (0, None))
    expected = by_loop(lambda x: by_loop(function, (x, b), (None, 0)), [a], [0])
    assert_identical(leaves(pairs(a, b)), expected, ulps=64)


@pytest.mark.parametrize("in_axes", AXES, ids=str)
def test_the_rows_that_take_a_heavy_branch_become_a_batch(monkeypatch, in_axes):
    def function(a, b):
        branches = [lambda: (a @ W, 1), lambda: (np.ones((3, 5)), 2), lambda: (np.tanh(b @ W), 3)]
        c, which = ge.switch((2 * a[0, 0]).astype(int), branches)
        if b[0, 0] > 0:
            c = np.sin(c @ W.T) @ W
        return c, which

    monkeypatch.setattr(tuning, "FEWEST_REGROUPED_WEIGHTS", 1)
    mapped, args = ge.vmap(function, in_axes), operands(in_axes, 20)
    expected = by_loop(ge.jit(function), args, in_axes)
    for count in (20, 3, 1, 0, 7):
        pairs = zip(args, in_axes, strict=True)
        some = [x if axis is None else x.take(range(count), axis) for x, axis in pairs]
        assert_identical(leaves(mapped(*some)), [x[:count] for x in expected], ulps=64)
    assert "segment" in {task.engine for task in mapped.explain(*args).tasks}


def test_only_tiny_matrices_are_multiplied_in_a_loop(monkeypatch):
    monkeypatch.undo()
    for side, is_looped in [(4, True), (20, False)]:
        stack = sample((5, side, side), np.float64)
        assert has_loop(check(lambda x: x @ x.T + 1, stack), stack) == is_looped


STEPS = [
    lambda x, y: x + y,
    lambda x, y: np.tanh(x @ y),
    lambda x, y: x.T[::-1] * y.sum(0),
    lambda x, y: x[y[0].argmax()] - y,
    lambda x, y: np.linalg.inv(x @ x.T + np.eye(3)),
    lambda x, y: x if y[0, 0] > 0 else np.sin(y @ x),
    lambda x, y: np.concatenate([x[1:], y[:1]]),
    lambda x, y: y + x[x > 0].sum(),
    lambda x, y: ge.scan(lambda s, row: (np.cos(s + row), s), y[0], x)[1],
    lambda x, y: ge.vmap(lambda row: row @ y)(x),
]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), max_size=6),
    st.sampled_from(AXES),
)
def test_random_programs(program, in_axes):
    def function(a, b):
        values = [a[:, :3], b[:, 1:]]
        for step, first, second in program:
            values.append(step(values[first % len(values)], values[second % len(values)]))
        return values[-1], values[len(values) // 2]

    plain, args = ge.jit(function), operands(in_axes, 3)
    assert_same(ge.vmap(function, in_axes)(*args), by_loop(plain, args, in_axes), 1e-9)


def test_axes_are_nested_as_arguments_and_results_are():
    def function(pair, named, scale, *, extra):
        return {"sum": pair[0] + pair[1] * named["k"] + extra, "scale": (scale * 2, None)}

    x, y, k = sample((5, 3)), sample((3, 5)), sample(3)
    mapped = ge.vmap(function, ((0, 1), {"k": None}, None), {"sum": -1, "scale": None})
    got = mapped((x, y), {"k": k}, 1.5, extra=x)
    assert_identical(got, {"sum": (x + y.T * k + x).T, "scale": (3.0, None)})


def test_a_static_argument_is_never_mapped():
    function = ge.jit(lambda x, n: x[:n].sum(), static_argnames="n")
    assert_same(ge.vmap(function)(np.ones((2, 5)), 3), np.full(2, 3.0))


@pytest.mark.parametrize(
    ("options", "args", "text"),
    [
        ({}, (np.ones(3), np.ones(4)), "b has 4 rows, but a has 3"),
        ({}, (np.ones(3), 1.0), "b is a float, which has no rows"),
        ({}, (np.ones(3), np.ones(())), "b has no axis 0"),
        ({"in_axes": 1}, (np.ones(3), np.ones(3)), "a has no axis 1"),
        ({"in_axes": None}, (np.ones(3), np.ones(3)), "at least one array"),
        ({"in_axes": (0,)}, (np.ones(3), np.ones(3)), "1 entries, for 2 arguments"),
        ({"in_axes": (0, (0, 0))}, (np.ones(3), np.ones(3)), "aren't nested as b is"),
        ({"out_axes": 1}, (np.ones(3), np.ones(3)), "the result has no axis 1"),
        ({"out_axes": None}, (np.ones(3), np.ones(3)), "the result differs by row"),
    ],
)
def test_axes_that_do_not_fit(options, args, text):
    with pytest.raises(ge.InputError, match=text):
        ge.vmap(lambda a, b: a + b, **options)(*args)


@pytest.mark.parametrize("axes", [1.0, "0", True, (0, [0.5]), {"a": 0}])
def test_axes_are_integers(axes):
    with pytest.raises(TypeError, match="in_axes"):
        ge.vmap(np.sin, axes)


def test_a_result_whose_size_would_differ_by_row():
    with pytest.raises(ge.GraphError, match="would differ by row"):
        ge.vmap(lambda x: x[x > 0] * 2)(np.ones((3, 4)))
    x, mask = sample((3, 4)), np.array([True, False, True, True])
    assert_same(ge.vmap(lambda x, mask: x[mask], (0, None))(x, mask), x[:, mask])


def test_a_size_that_a_branch_or_loop_decides_must_be_the_same_in_all_rows():
    def doubled(x, count):
        return ge.scan(lambda s, _: (2 * s, s), x, None, count)[1]

    check(doubled, np.ones((3, 4)), np.int64(2), in_axes=(0, None))
    with pytest.raises(ge.GraphError, match="would differ by row"):
        ge.vmap(doubled)(np.ones((2, 4)), np.array([1, 2]))


def test_large_intermediates_are_not_stacked():
    x = sample((50, 300), np.float64)
    mapped = check(lambda x: np.exp(-(np.outer(x, x) ** 2)) @ x, x)
    assert mapped.explain(x).arena_bytes < 3 * 300 * 300 * x.itemsize


def test_a_batch_whose_size_depends_on_data():
    x = sample((9, 4), np.float64)
    function = ge.jit(lambda x: ge.vmap(lambda row: row @ W)(x[x[:, 0] > 0]))
    assert_same(function(x), x[x[:, 0] > 0] @ W, 1e-12)


def test_a_branch_that_a_row_does_not_take_cannot_fail_it():
    def function(matrix, index):
        if index >= 2:
            return np.zeros(2)
        return np.linalg.inv(matrix)[index]

    check(function, np.stack([np.eye(2), np.zeros((2, 2)), 2 * np.eye(2)]), np.array([0, 99, 1]))


@pytest.mark.parametrize("codegen", ["auto", "always"])
def test_the_error_is_the_first_failing_rows(codegen):
    def function(matrix, index):
        if index < 0:
            raise ValueError("negative")
        return np.linalg.inv(matrix)[index]

    mapped = ge.vmap(function, codegen=codegen)
    matrices, indices = np.stack([np.eye(2)] * 9), np.zeros(9, int)
    indices[7] = -1
    for spoil, kind, row in [
        (lambda: None, ValueError, 7),
        (lambda: matrices[5].fill(0), np.linalg.LinAlgError, 5),
        (lambda: indices.put(2, 9), IndexError, 2),
    ]:
        spoil()
        with pytest.raises(kind) as caught:
            mapped(matrices, indices)
        assert story(caught.value).count("in row") == 1
        assert f"in row {row} of the batch" in story(caught.value)
    assert_same(mapped(matrices[:2], indices[:2]), np.eye(2)[[0, 0]])


@pytest.mark.parametrize("codegen", ["auto", "always"])
def test_an_error_in_a_nested_batch_names_both_rows(codegen):
    matrices = np.ones((4, 5, 1, 1))
    matrices[2, 3] = matrices[3, 0] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)in row 3 .*in row 2 "):
        ge.vmap(ge.vmap(np.linalg.inv), codegen=codegen)(matrices)


def test_an_onnx_operator_that_fails_names_its_row():
    graph = ge.Graph()
    graph.output(graph.op("Div", 12, graph.input("x", np.int64, ())))
    with pytest.raises(ge.KernelError, match="in row 1 of the batch"):
        ge.vmap(graph.compile())(np.array([1, 0, 0]))


def test_kernels_fire_once_for_each_row_in_order():
    seen = []

    def function(x):
        ge.call(lambda x: seen.append(("first", int(x))), x)
        ge.call(lambda: seen.append("second"))
        return x

    ge.vmap(function)(np.arange(2))
    assert seen == [("first", 0), "second", ("first", 1), "second"]


def test_a_graph_and_inside_a_graph():
    inner = ge.Graph()
    x = inner.input("x:0", np.float64, ("n", 4))
    inner.output(inner.op("Softmax", x @ inner.input("w", np.float64, (4, 5))))
    one = inner.compile()
    mapped, xs = ge.vmap(one, (0, None)), sample((6, 3, 4), np.float64)
    expected = np.stack([one(x, W) for x in xs])
    assert_same(mapped(xs, w=W), expected, 1e-12)
    outer = ge.Graph()
    outer.output(mapped(outer.input("xs", np.float64, ("batch", None, 4)), W))
    executor = pickle.loads(pickle.dumps(outer.compile()))
    assert not has_loop(executor, xs)
    for count in (6, 2, 0):
        assert_same(executor(xs[:count]), expected[:count], 1e-12)


def test_silero_needs_no_more_tasks_than_when_it_is_batched_by_hand():
    model = ge.load_onnx(assets.silero(), codegen="never")
    frames, states = sample((8, 576)) / 9, sample((2, 8, 128)) / 9
    mapped, args = (
        ge.vmap(model, (0, 1, None), (0, 1), codegen="never"),
        (frames[:, None], states[:, :, None], 16000),
    )
    (ours, new), (theirs, expected) = mapped(*args), model(frames, states, 16000)
    assert_same((ours[:, 0], new[:, :, 0]), (theirs, expected), 1e-5)
    assert len(mapped.explain(*args).tasks) <= len(model.explain(frames, states, 16000).tasks) + 2


class Gain:
    def __init__(self):
        self.level, self.calls, self.history = 2.0, 0, np.zeros(2)
        self.random = np.random.default_rng(0)

    def amplify(self, x):
        x *= self.level
        return x.sum()

    def count(self, x):
        self.calls += 1
        return x

    def remember(self, x):
        self.history[0] = x[0]
        return x

    def dither(self, x):
        return x + self.random.normal(size=2)


def test_a_compiled_function_reads_live_values_and_writes_its_own_row():
    gain, x = Gain(), np.ones((2, 3))
    mapped = ge.vmap(ge.compile(gain.amplify), 1)
    assert_same(mapped(x), np.full(3, 4.0))
    gain.level = 3.0
    assert_same(mapped(x), np.full(3, 12.0))
    assert_same(x, np.full((2, 3), 6.0))
    with pytest.raises(ge.GraphError, match=r"use ge\.compile"):
        ge.vmap(gain.amplify)(x)


@pytest.mark.parametrize("name", ["count", "remember"])
def test_rows_cannot_write_to_what_they_share(name):
    gain = Gain()
    with pytest.raises(ge.GraphError, match="all the rows of a batch share"):
        ge.vmap(ge.compile(getattr(gain, name)))(np.ones((3, 2)))
    assert gain.calls == 0
    assert not gain.history.any()


def test_rows_cannot_write_to_an_array_that_is_passed_twice():
    def function(a, b):
        a += 1
        return b.sum()

    x = np.ones((3, 3))
    for axes in [(0, 1), (0, None)]:
        with pytest.raises(ge.GraphError, match="may share memory"):
            ge.vmap(ge.compile(function), axes)(x, x)


@pytest.mark.parametrize("step", [1, 4])
def test_rows_that_overlap_cannot_be_written(step):
    def raise_by_one(row):
        row += 1

    mapped, memory = ge.vmap(ge.compile(raise_by_one)), np.zeros(6 * step)
    for _ in range(2):
        with pytest.raises(ge.GraphError, match="may share memory"):
            mapped(np.lib.stride_tricks.sliding_window_view(memory[::step], 3, writeable=True))
        assert not memory.any()
        mapped(apart := np.zeros((4, 6))[:, ::2])
        assert apart.all()


def test_no_rows_need_one_call_with_rows_if_the_code_must_learn_a_value():
    def step(total, x):
        return total + [np.sin, np.cos][int(x)](x), total

    batch = ge.StreamBatch(step, np.float64(0), 2)
    with pytest.raises(ge.GraphError, match="until it has run"):
        batch(np.zeros(0), slots=[])
    batch(np.array([0.0, 1.0]))
    assert_same(batch(np.zeros(0), slots=[]), np.zeros(0))
    assert_same(batch.state, np.array([0, np.cos(1.0)]))


def test_rows_get_separate_random_draws():
    x, plain = np.zeros((3, 2)), Gain()
    mapped = ge.vmap(ge.compile(Gain().dither))
    for _ in range(2):
        assert_same(mapped(x), np.stack([plain.dither(row) for row in x]))


@ge.vmap(in_axes=1)
def column_sums(x):
    return x.sum()


def test_it_is_an_executor():
    x, out = sample((2, 3)), np.empty(3, np.float32)
    assert_same(pickle.loads(pickle.dumps(column_sums))(x), x.sum(0))
    assert_same(column_sums.submit(x).result(), x.sum(0))
    assert column_sums(x, out=out) is out
    assert_same(out, x.sum(0))
