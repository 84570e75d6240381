"""Large arguments that aren't in C order are read where they lie."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ge_core as ge
from ge_core.graph.view import View
from ge_core.ops.memory import Place
from tests.support import assert_same, compile_function, peak_bytes, sample

N = 520  # a float32 square of this side is just over tuning.GAPPED_BYTES
X = sample((N, N), np.int8).astype(np.float32)
LAYOUTS = {
    "columns": np.asfortranarray(X),
    "reversed": X[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": np.repeat(X, 2, 1)[:, ::2],
    "part": np.pad(X, 3)[3:-3, 3:-3],
    "part of columns": np.asfortranarray(np.pad(X, 3))[3:-3, 3:-3],
    "repeated": np.broadcast_to(X[0], X.shape),
    "windows": np.lib.stride_tricks.sliding_window_view(X.ravel()[: 2 * N - 1], N),
}
FUNCTIONS = {
    "itself": lambda x: x,
    "arithmetic": lambda x: np.abs(x * 2 - x.T).astype(np.int32),
    "sums": lambda x: (x.sum(0), (x * x).sum(1), x.max()),
    "products": lambda x: (x @ x[0], x[:, 1] @ x, x[:7] @ x.T),
    "views": lambda x: (x[3:, ::-2] + 1, x.diagonal() * 2, x.reshape(-1)[5:999] - 1),
    "others": lambda x: (np.sort(x), x[x > 8], np.cumsum(x, 0), x.argmax(1), np.pad(x, 1)),
    "look-ups": lambda x: x[np.abs(x[0, :9]).astype(int)],
    "loop": lambda x: ge.scan(lambda total, row: (total + row, row[0]), x[0], x),
    "python": lambda x: ge.call(lambda a: a * a.flags.c_contiguous, x, like=x),
    "writes": lambda x: np.add(y := x.copy(), 1, out=y[::-1]),
}


def of_graph(function, **options):
    return compile_function(function, X, **options)


@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"optimize": False}], ids=str)
@pytest.mark.parametrize("front_end", [ge.jit, of_graph])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_layout_gives_what_c_order_does(name, front_end, options):
    exe = front_end(FUNCTIONS[name], **options)
    for x in LAYOUTS.values():
        assert_same(exe(x), exe(x.copy()))


class Container:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


@pytest.mark.parametrize("wrap", [np.asarray, Container])
@pytest.mark.parametrize("front_end", [ge.jit, of_graph])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_nothing_is_copied(layout, front_end, wrap):
    exe, x = front_end(lambda x: x.mean(0) + x.T @ x[0]), wrap(LAYOUTS[layout])
    assert peak_bytes(lambda: exe(x), 2) + exe.explain(x).arena_bytes < X.nbytes / 10


def test_nodes_that_need_c_order_share_one_copy():
    exe = ge.jit(lambda x, keys: [x[keys + i] for i in range(20)])
    tasks = exe.explain(LAYOUTS["columns"], np.arange(3)).tasks
    assert sum(task.kernels.count("copy") for task in tasks if task.op != "Identity") == 1


@pytest.mark.parametrize(
    ("function", "x", "copies"),
    [
        (lambda x: (x * 2, x + 1, np.exp(x)), LAYOUTS["columns"], ["input x"]),
        (lambda x: x * X + x / X, LAYOUTS["columns"], ["input x"]),
        (lambda x: x * x + x, np.ones((N, N, 4), np.float32)[..., :3], ["input x"]),
        (lambda x: (x * 2, x + 1), LAYOUTS["part"], []),
        (lambda x: x.std(0), LAYOUTS["columns"], []),
    ],
)
def test_elementwise_work_follows_strides_only_where_that_is_cheap(function, x, copies):
    tasks = ge.jit(function).explain(x).tasks
    assert [task.name for task in tasks if task.op in ("contiguous", "Identity")] == copies


@pytest.mark.parametrize("xs", [np.arange(6.0)[::2], LAYOUTS["gaps"], LAYOUTS["columns"]])
def test_a_stream_scans_any_layout(xs):
    stream = ge.Stream(lambda total, x: (total + x, total + x), xs[0] * 0)
    assert_same(stream.scan(xs), np.cumsum(xs, 0))


def test_small_arguments_share_the_plan_for_c_order():
    graph = ge.Graph()
    graph.output(graph.input("x", np.float32, (None, None)) + 1)
    exe = graph.compile()
    for x in (X[:50, :50].copy(), X[:50, :50], X[:50, :50].T, X[:100:2, :50]):
        assert_same(exe(x), x + 1)
    assert len(exe._cache.plans()) == 1


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("front_end", [ge.jit, of_graph])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_submit_and_map_give_the_bits_of_a_call(layout, front_end, threads):
    exe, x = front_end(lambda x: (x * 0.1).sum(0), threads=threads), LAYOUTS[layout]
    assert_same([exe.submit(x).result(), *exe.map([x, x])], [exe(x)] * 3)


def test_submit_copies_the_argument():
    x = LAYOUTS["columns"].copy("K")
    _, (taken,) = ge.jit(np.sum)._take((x,), {})
    assert not np.shares_memory(taken, x)
    assert_same(taken, x)


@pytest.mark.parametrize("view", [lambda a: a.T, lambda a: a[::-1, ::-1]])
def test_out_may_overlap_such_an_argument(view):
    x = X.copy()
    ge.jit(lambda a: -a)(view(x), out=x)
    assert_same(x, -view(X))


def test_a_staged_run_takes_one():
    run = ge.SubgraphContext(ge.jit(lambda x: x.T + 1))
    run.init()
    run.set_input(0, LAYOUTS["reversed"])
    run.run()
    assert_same(run.get_outputs(), [X.T + 1])


@settings(max_examples=300)
@given(st.data())
def test_a_place_that_fits_any_layout_finds_its_elements_in_another(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    whole = np.arange(np.prod(shape)).reshape(shape)
    steps = st.tuples(st.integers(1, 3), st.integers(-whole.size, whole.size))
    sizes, strides = zip(*data.draw(st.lists(steps, min_size=1, max_size=2)), strict=True)
    place = Place(data.draw(st.integers(0, whole.size - 1)), sizes, strides)
    if place.fits_any_layout(shape):
        stored = whole.T.copy()
        view = View.of_constant(stored).transposed(range(len(shape))[::-1])
        expected = place.offset + np.tensordot(strides, np.indices(sizes), 1)
        assert_same(place.within(view).over(stored), expected)
