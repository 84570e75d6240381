"""Unchanged code under ge.compile."""

import copy
import statistics
import subprocess
import sys

import numba
import numpy as np
import pytest

import ge_core as ge
from bench.index_loops import KERNELS, arguments_of
from bench.other_packages import OTHER_STEPS
from bench.programs import heated
from ge_core.text import duration
from tests.support import sample
from tests.tracing.python.packages import STEPS
from tests.tracing.python.twins import assert_alike

PACKAGES = STEPS | OTHER_STEPS
TARGETS = {"filterpy, KalmanFilter": 15, "python_speech_features": 5, "scipy": 5}


@pytest.mark.filterwarnings("ignore")  # of Python kernels, and of the packages' own
@pytest.mark.parametrize("title", PACKAGES)
def test_a_package(compare, title):
    (plain, expected_state, draw), (function, state, _) = PACKAGES[title](), PACKAGES[title]()
    ours, rng = ge.compile(function), np.random.default_rng(0)
    for _ in range(20):
        copies = copy.deepcopy(given := draw(rng))
        assert_alike((ours(*copies), state), (plain(*given), expected_state), 1e-7)
    heated(ours, *given, seconds=3)
    target = next((x for start, x in TARGETS.items() if title.startswith(start)), 3)
    compare(title, "ours(*given)", {"a plain call": ("plain(*given)", target)}, locals(), 200)


FIRST_CALL = """
import sys, time
import ge_core as ge
from bench.index_loops import KERNELS, arguments_of
kernel, compiled = KERNELS[sys.argv[1]], ge.compile
given, start = arguments_of(kernel), time.perf_counter()
compiled(kernel)(*given)
print(time.perf_counter() - start)
"""


@pytest.mark.parametrize("title", KERNELS)
def test_index_loops(compare, record, title):
    kernel, command = KERNELS[title], [sys.executable, "-c", FIRST_CALL, title]
    first = statistics.median(float(subprocess.check_output(command)) for _ in range(3))
    record(f"{title}, 200x200; the first call", duration(first), target="0.5 s", met=first < 0.5)
    ours, peer, (start, *others) = ge.compile(kernel), numba.njit(kernel), arguments_of(kernel)
    got, expected = start.copy(), start.copy()
    assert ours(got, *others) == peer(expected, *others) and np.array_equal(got, expected)
    heated(lambda: ours(start.copy(), *others), seconds=3)
    peers = {"numba": ("peer(start.copy(), *others)", 0.5)}
    compare(f"{title}, 200x200; warm", "ours(start.copy(), *others)", peers, locals(), 5)


def kalman_step():
    F, H, Q, R = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.eye(4) / 100, np.eye(2)

    def step(x, P, z):
        x, P = F @ x, F @ P @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        return x + K @ (z - H @ x), P - K @ H @ P

    return step, (np.zeros(4), np.eye(4), np.ones(2)), 1.25


def dense_layer():
    weights = sample((512, 512), np.float32)
    return lambda x: np.tanh(x @ weights / 512), (sample(512, np.float32),), 2


def look_up():
    table = sample(500_000, float)
    return lambda keys: table[keys] * 2, (np.arange(16) * 30_000,), 1.25


READERS = {
    "A Kalman step with four closed-over matrices": kalman_step,
    "Closed-over weights of 512x512": dense_layer,
    "A look-up in a 4 MB table": look_up,
}


@pytest.mark.parametrize("title", READERS)
def test_the_price_of_live_reads(compare, title):
    function, given, most = READERS[title]()
    ours, peer = (
        heated(decorator(function), *given, seconds=2) for decorator in (ge.compile, ge.jit)
    )
    assert_alike(ours(*given), peer(*given), 1e-5)
    compare(title, "ours(*given)", {"ge.jit": ("peer(*given)", 1 / most)}, locals(), 1000)
