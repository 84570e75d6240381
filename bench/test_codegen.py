"""Machine code against numba's best loop for the same job, without fastmath."""

import math
import statistics
import subprocess
import sys

import numba
import numpy as np
import pytest

import ge_core as ge
from bench.filters import FILTERS
from bench.programs import heated, polynomial
from ge_core.text import duration
from tests.support import assert_same, peak_bytes, sample

STEPS = 20_000


@pytest.mark.parametrize("name", FILTERS)
def test_filter(compare, name):
    xs, job = sample(STEPS, float), FILTERS[name]
    ours, plain, peer = (
        heated(job.by_scan(), xs),
        job.by_scan(codegen="never"),
        numba.njit(job.loop),
    )
    assert_same(ours(xs), plain(xs))
    assert_same(ours(xs), peer(xs), 1e-9)
    peers = {"numba": ("peer(xs)", job.target), 'codegen="never"': ("plain(xs)", None)}
    compare(f"{name}; a step", "ours(xs)", peers, locals(), 3, STEPS)


def horner(a, b, c):
    return ((1.5 * a + 2) * a - 3) * a + 0.25


def by_loop(formula):
    element = numba.njit(formula, inline="always")

    @numba.njit
    def loop(a, b, c):
        out = np.empty_like(a)
        for i in range(len(a)):
            out[i] = element(a[i], b[i], c[i])
        return out

    return loop


@pytest.mark.parametrize("size", [2000, 100_000, 1_000_000])
@pytest.mark.parametrize(
    ("title", "formula"), [("2*a + 3*b*c - a*a", polynomial), ("A cubic", horner)]
)
def test_chain(compare, title, formula, size):
    a, b, c = (sample(size, float, seed) for seed in range(3))
    ours, peer = heated(ge.jit(formula), a, b, c), by_loop(formula)
    assert_same(ours(a, b, c), peer(a, b, c))
    peers = {"numba": ("peer(a, b, c)", 1 if size == 100_000 else None)}
    compare(f"{title}, {size:,} doubles", "ours(a, b, c)", peers, locals(), 2_000_000 // size)


def pressure(height, temperature, base):
    return base * math.exp(-0.0342 * height / (temperature + 273.15))


def test_a_few_scalars(compare):
    ours, peer = heated(ge.jit(pressure), 800.0, 15.0, 1013.0), numba.njit(pressure)
    assert ours(800.0, 15.0, 1013.0) == peer(800.0, 15.0, 1013.0) == pressure(800.0, 15.0, 1013.0)
    peers = {
        "numba": ("peer(800.0, 15.0, 1013.0)", 0.8),
        "Python": ("plain(800.0, 15.0, 1013.0)", None),
    }
    scope = {"ours": ours, "peer": peer, "plain": pressure}
    compare("One call on three floats", "ours(800.0, 15.0, 1013.0)", peers, scope, 10_000)


PROLOGUE = f"""
import sys, time
import numpy as np
xs, start = np.random.default_rng(0).normal(size={STEPS}), time.perf_counter()
from bench.filters import FILTERS
job = FILTERS[sys.argv[1]]
"""
UNTIL_FULL_SPEED = """
function, calls = job.by_scan(), []
while time.perf_counter() < start + 1.5:
    before = time.perf_counter()
    function(xs)
    calls.append((time.perf_counter() - before, time.perf_counter() - start))
usual = np.median([taken for taken, _ in calls[-20:]])
assert "llvm" in str(function.explain(xs))
print(next(end for taken, end in calls if taken < 1.25 * usual))
"""
UNTIL_FIRST_RESULT = """
start = time.perf_counter()
import numba
numba.njit(job.loop)(xs)
print(time.perf_counter() - start)
"""


@pytest.mark.parametrize("name", [name for name, job in FILTERS.items() if job.target])
def test_time_to_full_speed(record, name):
    def seconds(script):
        return float(subprocess.check_output([sys.executable, "-c", PROLOGUE + script, name]))

    rounds = [(seconds(UNTIL_FULL_SPEED), seconds(UNTIL_FIRST_RESULT)) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    figures = duration(ours), "numba's first result", duration(theirs)
    record(f"{name}; from the import to full speed", *figures, "1x", ours <= theirs, theirs / ours)


def diffuse(u):
    u = u.copy()
    for t in range(len(u) - 1):
        u[t + 1, 1:-1] = 0.5 * (u[t, 2:] + u[t, :-2])
    return u


def test_writing_row_after_row(compare):
    u = sample((400, 1000), float)
    ours, plain = heated(ge.jit(diffuse), u), diffuse
    assert_same(ours(u), plain(u))
    compare("400 rows, each from the last", "ours(u)", {"NumPy": ("plain(u)", 1)}, locals(), 5)


def test_a_large_state(record):
    stream = ge.Stream(lambda level, x: (0.9 * level + x, x), np.zeros(100_000), codegen="never")
    allocated = peak_bytes(lambda: stream(1.0), 100)
    record("A step of a Stream with 800 kB of state allocates", f"{allocated} bytes")
