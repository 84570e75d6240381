"""Shapes that depend on data."""

import itertools

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, peak_bytes, sample
from tests.tracing.compare import assert_identical

X = sample((5, 4), float)


def masked_writes(x, t):
    y = x.copy()
    y[y > t] *= 2
    y[x < -t] = x[x < -t] + 10
    y[x[:, 0] > t] = x[0]
    y[:, x[0] > t] -= 1
    y[1:, 0][x[0] < t] = t
    rows, columns = np.nonzero(x > t)
    y[rows, columns - 1] = 7
    return y


def in_place(x, t):
    y = x[x > t]
    y += x[0]
    y[...] = y[y > 1].max(initial=0)
    return y


def into_fixed(x, t):
    y = np.zeros((2, 4))
    y[0] = x[x > t]
    return y


def one_value_for_each_index(x, t):
    y = x.copy()
    y[x > 2] = np.sort(x[x > t])
    return y


FILTERS = [
    in_place,
    lambda x, t: x[x > t].max(initial=0),
    lambda x, t: (x[x > t], x[x > t].sum(), x[x[:, 0] > t], x[:, x[0] > t], x[x > t].mean()),
    lambda x, t: (np.exp(v := x[x > t]) * v + t, v.astype("i1"), v[v < 1], np.where(v > 1, v, 0)),
    lambda x, t: (
        (v := x[x[:, 0] > t]).sum(0),
        v.prod(1, keepdims=True),
        v - x[0],
        v.var(0, ddof=1),
    ),
    lambda x, t: (np.concatenate([x[x[:, 1] > t], x]), np.concatenate([x, x[:, x[1] > t]], 1)),
    lambda x, t: (
        np.nonzero(x > t),
        np.where(x[0] > t),
        np.flatnonzero(x > t),
        (v := x[x > t]).size,
        v.shape,
    ),
    lambda x, t: (x[x > t].max(), np.extract(x > t, x)),
    lambda x, t: x[x > t] + x[x > 0],
    lambda x, t: x[x > t] + x[0],
    lambda x, t: x[x > 0][x[x > np.minimum(t, 0.5)] > 1],
    lambda x, t: (
        np.sort(x[x > t])[::-1] * 2,
        x[x[:, 0] > t] @ x.T,
        x[x > t].cumsum(),
        np.argwhere(x > t),
    ),
    lambda x, t: ((v := x[x > t])[-1], v.argmax(), np.zeros_like(v), v[:, None] * v, np.diff(v)),
    lambda x, t: np.sort(np.sort(v := x[x > t])[v < 1]).sum() + x,
    masked_writes,
    into_fixed,
    one_value_for_each_index,
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("function", FILTERS, ids=lambda f: f"line {f.__code__.co_firstlineno}")
def test_against_numpy(function, optimize):
    exe = ge.jit(function, optimize=optimize)
    for threshold in (0.0, 9.0, -9.0, 0.5, *np.sort(X, None)[[-2, -5]].tolist()):
        try:
            expected = function(X, threshold)
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                exe(X, threshold)
        else:
            assert_identical(exe(X, threshold), expected, ulps=8)


def test_a_segment_serves_every_count_from_three_plans():
    exe = ge.jit(lambda x, t: np.sort(x[x > t]))
    for threshold in [*np.sort(X, None).tolist(), -9.0] * 2:
        assert_same(exe(X, threshold), np.sort(X[threshold < X]))
    assert len(exe._cache.plans()) == 1 + 3  # for no element, for one, and for more
    assert peak_bytes(lambda: exe(X, 0.0)) < 5000


def test_run_time_sizes_and_python_results():
    graph = ge.Graph()
    x, shape, k = (
        graph.input("x", float, [None, 4]),
        graph.input("s", int, [None]),
        graph.input("k", int, [1]),
    )
    values, places = graph.op("TopK", graph.op("Reshape", x, shape), k)
    unique = graph.call(np.unique, places, like=(np.int64, [None]))
    for output in (values * 2, graph.op("NonZero", x > 0), unique + 1):
        graph.output(output)
    exe = graph.compile()
    for sizes, count in [((2, 10), 3), ((20,), 0), ((2, 10), 4), ((2, 2, 5), 5)]:
        order = np.argsort(-X.reshape(sizes))[..., :count]
        expected = np.take_along_axis(X.reshape(sizes), order, -1) * 2
        assert_same(
            exe(X, sizes, [count]), [expected, np.array(np.nonzero(X > 0)), np.unique(order) + 1]
        )
    with pytest.raises(ge.GraphError, match="can't reshape"):
        exe(X, [3], [1])
    with pytest.raises(ge.InputError, match="depends on data"):
        exe(X, [20], [1], out=(X, X, X))
    assert_same(ge.run_op("NonZero", [0, 3]), np.array([[1]]))


def test_a_native_kernel_after_a_filter(probes):
    add = ge.NativeKernel(probes.add, lambda inputs: [inputs[0]])
    exe = ge.jit(lambda x, t: ge.call(add, x[x > t], x[x > t] + 1))
    for threshold in (0.0, 1.0):
        assert_same(exe(X, threshold), X[threshold < X] + (X[threshold < X] + 1))


def test_plans_share_one_arena():
    exe = ge.jit(lambda x: np.exp(np.exp(x)).sum())
    inputs = [np.zeros(size) for size in range(100_000, 99_980, -1)]
    exe(inputs[0])
    assert peak_bytes(lambda: inputs and exe(inputs.pop()), 19) < 1_000_000


def test_a_segment_that_pins_builds_each_plans_run_once(probes):
    add = ge.NativeKernel(probes.add, lambda inputs: [inputs[0]])
    exe, thresholds = ge.jit(lambda x, t: ge.call(add, x[x > t], x[x > t])), np.sort(X, None)[:9]
    for threshold in thresholds.tolist() * 2:
        assert_same(exe(X, threshold), 2 * X[threshold < X])
    assert "for node" in exe.explain(X, 0.0).pins[0]
    cycle = itertools.cycle(thresholds.tolist())
    assert peak_bytes(lambda: exe(X, next(cycle))) < 2000
