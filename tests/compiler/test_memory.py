import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.compiler import schedule
from tests import assets, verifier
from tests.support import assert_same, compile_function, sample

X = sample((16, 32))
SCHEDULERS = ["auto", "sequential", "topological", "priority", "parallel"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.usefixtures("verified", "tiny_slices")
def test_reuse_is_safe_under_every_scheduler(scheduler, seed):
    exe = verifier.random_tensor_dag(seed, 25, scheduler=scheduler, threads=2)
    assert_same(exe(X), verifier.random_tensor_dag(seed, 25)(X))


@pytest.mark.parametrize("seed", range(25))
def test_the_arena_is_near_the_peak_of_live_bytes(seed):
    assert 1 <= verifier.arena_over_peak(lambda: verifier.random_tensor_dag(seed)) <= 1.1


def test_the_arenas_of_real_models_are_near_their_peaks():
    rows, _, model = assets.digits_mlp()
    feeds = assets.speech_frames()[0], np.zeros((2, 1, 128), "f"), 16000
    assert verifier.arena_over_peak(lambda: ge.load_onnx(model)(rows[:1])) <= 1.1
    assert verifier.arena_over_peak(lambda: ge.load_onnx(assets.silero())(*feeds)) <= 1.1


def towers(x):
    results = []
    for seed in range(2):
        h = x
        for _ in range(10):
            h = h @ sample((32, 32), seed=seed)
        results.append(h)
    return np.concatenate(results)


@pytest.mark.usefixtures("verified")
def test_parallel_branches_reuse_their_own_blocks_only():
    exe = compile_function(towers, X, scheduler="parallel", threads=2)
    assert exe.explain(X).arena_bytes == 4 * X.nbytes
    assert compile_function(towers, X).explain(X).arena_bytes == 3 * X.nbytes


@pytest.mark.usefixtures("verified")
def test_ancestors_beyond_the_window_are_not_assumed(monkeypatch):
    monkeypatch.setattr(tuning, "ANCESTOR_WINDOW", 2)
    assert_same(
        verifier.random_tensor_dag(0, scheduler="parallel", threads=2)(X),
        verifier.random_tensor_dag(0)(X),
    )


def test_the_verifier_catches_lifetimes_that_hold_in_one_order_only(monkeypatch):
    monkeypatch.setattr(schedule.Scheduled, "precedes", lambda self, asked: None)
    with verifier.recorded_plans() as plans:
        compile_function(towers, X, scheduler="parallel", threads=2)
    with pytest.raises(AssertionError, match="race"):
        verifier.verify(*plans[0])


def test_the_verifier_catches_an_overwritten_value():
    with verifier.recorded_plans() as plans:
        compile_function(towers, X)
    tasks = plans[0][0].lowered.tasks
    tasks[12].outputs[0].storage.offset = tasks[9].outputs[0].storage.offset
    with pytest.raises(AssertionError, match="overwritten"):
        verifier.verify(*plans[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (y := x @ x.T) + y.T,
        lambda x: (y := x @ x.T) + y[::-1],
        lambda x: (y := x @ x.T) - y[0],
        lambda x: (y := x @ x.T)[1:] * y[:-1],
        lambda x: np.cumsum(x @ x.T, 0),
        lambda x: (x @ x.T).astype(np.int32),
    ],
)
@pytest.mark.usefixtures("verified", "tiny_slices")
def test_work_is_in_place_only_element_for_element(function):
    x = sample((16, 32), np.int8).astype("f")
    assert_same(compile_function(lambda x: np.sort(function(x)), x)(x), np.sort(function(x)))


def test_a_variadic_operator_rereads_an_input_after_its_first_write():
    def function(x):
        a, b = np.sort(x), np.sort(x, 0)
        return np.sort(x.graph.op("Sum", a * 2, b, a, b))

    a, b = np.sort(X), np.sort(X, 0)
    assert_same(compile_function(function, X)(X), np.sort(a * 2 + b + a + b))
