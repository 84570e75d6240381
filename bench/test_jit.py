"""ge.jit beside NumPy, numba and JAX."""

import statistics
import subprocess
import sys
import time

import numpy as np
import pytest

from bench.programs import ARGUMENTS, COMPILERS, numpy_function


@pytest.mark.parametrize(("name", "target"), [("Kalman step", 10), ("Black-Scholes", 8)])
def test_warm_call(compare, name, target):
    import jax

    arguments, plain = ARGUMENTS[name](), numpy_function(name)
    ours, numba, xla = (prepare(name)() for prepare in COMPILERS.values())
    on_device = jax.device_put(arguments)
    for function in (ours, numba, xla):
        for got, expected in zip(function(*arguments), plain(*arguments), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12)
    peers = {
        "NumPy": ("plain(*arguments)", target),
        "numba": ("numba(*arguments)", None),
        "JAX": ("xla(*on_device)", None),
    }
    compare(name, "ours(*arguments)", peers, locals(), calls=1000)


def first_call_here(side, name, *threads):
    arguments, wrap = ARGUMENTS[name](), COMPILERS[side](name, *map(int, threads))
    start = time.perf_counter()
    np.asarray(wrap()(*arguments)[0])
    return time.perf_counter() - start


def first_call(*arguments):
    """In a new process, after its imports."""
    command = [sys.executable, "-m", "bench.test_jit", *map(str, arguments)]
    return float(subprocess.check_output(command))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_first_call(record, name):
    rounds = [[first_call(side, name) for side in COMPILERS] for _ in range(3)]
    ours, *peers = map(statistics.median, zip(*rounds, strict=True))
    for peer, theirs, target in zip(["numba", "JAX"], peers, [10, 3], strict=True):
        figures = f"{ours * 1e3:.1f} ms", peer, f"{theirs * 1e3:.0f} ms"
        record(
            f"{name}, first call",
            *figures,
            f"{target}x sooner",
            ours * target <= theirs,
            theirs / ours,
        )


if __name__ == "__main__":
    print(first_call_here(*sys.argv[1:]))
