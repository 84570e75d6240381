import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.runtime.kernel_context import KernelRunContextBuilder
from tests.support import assert_same, compile_function, sample

X, W = sample((3, 8)), sample((8, 8))


def ops_of(exe, *inputs):
    return [task.op for task in exe.explain(*inputs).tasks]


def test_shape_arithmetic_folds_away():
    graph = ge.Graph()
    x = graph.input("x", np.float32, ("n", "m"))
    shape = graph.op("Shape", x)
    graph.output(-graph.op("Reshape", x, np.concatenate([shape[1:] // 2, shape[:1] * 2])))
    exe = graph.compile()
    assert ops_of(exe, X) == ["negative"]
    assert_same(exe(X), -X.reshape(4, 6))
    assert_same(exe(W), -W.reshape(4, 16))


def test_constants_fold_through_the_builder_once_for_all_plans(monkeypatch):
    built, build = [], KernelRunContextBuilder.build
    monkeypatch.setattr(
        KernelRunContextBuilder, "build", lambda self, op: built.append(op.type) or build(self, op)
    )
    graph = ge.Graph()
    graph.output(graph.input("x", np.float32, (None, 8)) * graph.op("Abs", W[0]))
    exe = graph.compile()
    assert_same([exe(X), exe(W)], [X * np.abs(W[0]), W * np.abs(W[0])])
    assert built == ["Abs"]


def test_a_huge_constant_is_left_for_run_time(monkeypatch):
    monkeypatch.setattr(tuning, "FOLD_GROWTH_BYTES", 100)
    graph = ge.Graph()
    graph.output(graph.op("ConstantOfShape", [50, 2], value=np.int16([7])))
    exe = graph.compile()
    assert ops_of(exe) == ["ConstantOfShape"]
    assert_same(exe(), np.full((50, 2), 7, np.int16))


def test_views_and_dead_nodes_make_no_task():
    def function(x):
        np.exp(x)
        return x.reshape(3, 2, 4).transpose(1, 0, 2)[1, ::-1].astype(np.float32) * 2

    assert ops_of(compile_function(function, X), X) == ["multiply"]
    assert ops_of(compile_function(function, X, optimize=False), X) == ["exp", "view", "multiply"]


def test_plans_share_packed_weights():
    graph = ge.Graph()
    weights = sample((20, 20))  # too large for each plan to take a copy
    graph.output(graph.input("x", np.float32, (None, 20)) @ weights @ weights)
    exe = graph.compile()
    exe(sample((9, 20))), exe(sample((20, 20)))
    assert len(exe._context._derived) == 1


def test_a_long_chain_works_in_place_and_needs_no_recursion():
    def chain(x):
        for _ in range(5_000):
            x = x + 1
        return x

    x = np.zeros(16, np.float32)
    exe = compile_function(chain, x)
    assert exe.explain(x).arena_bytes == x.nbytes
    assert compile_function(chain, x, optimize=False).explain(x).arena_bytes == 2 * x.nbytes
    assert_same(exe(x), x + 5_000)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (lambda y: (y, y + 1))(x @ W),  # the product is an output too
        lambda x: (lambda y: y + y)(x @ W),
        lambda x: x @ W + sample((2, 3, 8)),  # the addend is larger
        lambda x: x @ W + np.exp(x),  # the addend comes later
        lambda x: x @ W + x @ W.T + 1,
        lambda x: np.maximum(x @ W, 0) + 1,
        lambda x: np.maximum(x @ W, 1),
        lambda x: x @ W + np.float64(1),
        lambda x: W @ x[0] + x[1, ::-1],
        lambda x: x**2.0 + x ** np.full((1, 1, 1), 2, "f"),
    ],
)
def test_rewrites_apply_only_where_they_hold(isa, function):
    assert_same(compile_function(function, X)(X), function(X), 1e-5)


@pytest.mark.parametrize(
    ("scheduler", "order"),
    [("auto", "a1 a2 b1 b2"), ("sequential", "a1 b1 a2 b2"), ("topological", "a1 b1 a2 b2")],
)
def test_the_ready_queue_goes_level_by_level(scheduler, order):
    def chains(x):
        op = x.graph.op
        return tuple(op("Abs", op("Neg", x, name=f"{c}1"), name=f"{c}2") for c in "ab")

    exe = compile_function(chains, X, scheduler=scheduler, optimize=False)
    assert [task.name for task in exe.explain(X).tasks] == order.split()


def test_indegrees_are_restored_after_a_failure():
    def diamond(x, i):
        return (x * 2) + x.graph.op("Gather", -x, i) + (x * 3)

    exe = compile_function(diamond, X, np.array(0), scheduler="topological")
    for row in range(3):
        with pytest.raises(IndexError):
            exe(X, 7)
        assert_same(exe(X, row), X * 2 - X[row] + X * 3)


def test_a_plans_size_counts_staged_outputs_and_packed_folded_weights():
    graph = ge.Graph()
    x = graph.input("x", np.float32, [None, None])
    graph.output(x @ graph.op("ConstantOfShape", graph.op("Shape", x)))
    exe, given = graph.compile(), sample((256, 256))
    exe(given, out=given)
    assert exe._cache.nbytes >= 3 * given.nbytes
