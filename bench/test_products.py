"""Products with a vector, convolutions and chains of matrices under ge.jit, beside NumPy."""

import itertools

import numpy as np
import pytest

import ge_core as ge
from tests.support import FLOATS, first_call_bytes, sample

TAPS = sample(400)


def chain(n):
    return [(n, n), (n, n), (n,)]


# A title, the function, the shapes of its arguments at a size, and the largest size.
CASES = [
    ("convolve, fixed taps", lambda x: np.convolve(x, TAPS, "same"), lambda n: [(n,)], 2_000_000),
    ("convolve", lambda x, t: np.convolve(x, t, "same"), lambda n: [(n,), (400,)], 2_000_000),
    ("correlate", lambda x, t: np.correlate(x, t, "same"), lambda n: [(n,), (400,)], 2_000_000),
    ("multi_dot", lambda *arrays: np.linalg.multi_dot(arrays), chain, 1000),
    ("einsum", lambda *arrays: np.einsum("ij,jk,k->i", *arrays, optimize=True), chain, 1000),
    ("A @ v", lambda a, v: a @ v, lambda n: [(n, n), (n,)], 500),
    ("v @ A", lambda v, a: v @ a, lambda n: [(n,), (n, n)], 3000),
]


@pytest.mark.parametrize("divisor", [1, 10])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("name", "plain", "shapes", "largest"), CASES, ids=[c[0] for c in CASES])
def test_product(compare, record, name, plain, shapes, largest, dtype, divisor):
    n = largest // divisor
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes(n))]
    ours, expected = ge.jit(plain), plain(*arrays)
    operand_bytes = sum(array.nbytes for array in (*arrays, expected))
    np.testing.assert_allclose(ours(*arrays), expected, 0, 1e-5 * abs(expected).max())
    title, calls = f"{name}, {n:,}, {np.dtype(dtype)}", max(20_000_000 // operand_bytes, 1)
    compare(title, "ours(*arrays)", {"NumPy": ("plain(*arrays)", 0.9)}, locals(), calls)


@pytest.mark.parametrize(
    ("name", "plain", "shapes"),
    [
        ("A @ v, 500", lambda a, v: a @ v, [(500, 500), (500,)]),
        ("v @ A, 3,000", lambda v, a: v @ a, [(3000,), (3000, 3000)]),
        ("mean of 500,000 rows of 3", lambda a: a.mean(axis=0), [(500_000, 3)]),
    ],
)
def test_column_major(compare, name, plain, shapes):
    arrays, ours = [np.asfortranarray(sample(shape)) for shape in shapes], ge.jit(plain)
    np.testing.assert_allclose(ours(*arrays), plain(*arrays), 0, 1e-3)
    title = f"{name}, float32, column-major"
    compare(title, "ours(*arrays)", {"NumPy": ("plain(*arrays)", None)}, locals(), calls=10)


def test_peak_memory(record):
    """Of the operands, the result, and all that a plan's first run allocates."""

    def multiple(plain, shapes, dtype):
        arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
        exe, given = ge.jit(plain), sum(array.nbytes for array in arrays)
        exe.explain(*arrays)
        return (given + first_call_bytes(lambda: exe(*arrays))) / (given + plain(*arrays).nbytes)

    worst = max(
        multiple(plain, shapes(n), dtype)
        for _, plain, shapes, largest in CASES
        for n, dtype in itertools.product((largest, largest // 10), FLOATS)
    )
    title = "Peak memory as a multiple of inputs and outputs, at worst"
    record(title, f"{worst:.2f}x", target="3x", met=worst <= 3)
