"""Each operation has the same bits in machine code: on scalars, unrolled, and in a loop."""

import itertools
import math
import operator

import numpy as np
import pytest

import ge_core as ge
from tests.engines.llvm.compare import assert_same_bits, check_code
from tests.support import DTYPES, FLOATS, sample

UNARY = """square reciprocal positive negative absolute sign fabs sqrt floor ceil trunc rint
logical_not invert isnan isinf isfinite sin exp""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide copysign equal not_equal less less_equal greater
greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor maximum minimum
floor_divide remainder left_shift right_shift hypot""".split()  # noqa: SIM905


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        near_zero = np.array([0, 1, -1, 7, -3, limits.bits]).astype(dtype)
        return np.concatenate([near_zero, np.array([limits.min, limits.max], dtype)])
    limits = np.finfo(dtype)
    extremes = [limits.max, limits.smallest_subnormal, np.inf, -np.inf, np.nan]
    return np.array([0.0, -0.0, 1, -1.5, 2.5, 0.1, *extremes], dtype)


def combinations(dtype, count):
    """Arrays that together hold every combination of awkward values."""
    return [grid.ravel() for grid in np.meshgrid(*[awkward(dtype)] * count)]


def applicable(names, dtype):
    ufuncs = [getattr(np, name) for name in names]
    return [u for u in ufuncs if any(t.startswith(dtype.char * u.nin) for t in u.types)]


def check_each_size(function, arrays):
    def by_element(*arrays):
        return ge.scan(lambda state, row: (state, function(*row)), (), arrays)[1]

    check_code(by_element, arrays)
    for size in (11, 203):
        whole = [np.resize(array, (-(-len(array) // size), size)) for array in arrays]
        check_code(function, *zip(*whole, strict=True), needs_code=False)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ufuncs(isa, dtype):
    def apply_all(a, b):
        unary = [ufunc(a) for ufunc in applicable(UNARY, dtype)]
        return (*unary, *(ufunc(a, b) for ufunc in applicable(BINARY, dtype)))

    check_each_size(apply_all, combinations(dtype, 2))


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "f4", "f8"])
def test_choices(isa, dtype):
    def choose(x, low, high):
        clamped = np.clip(x, low, high), np.clip(x, 0, 1), np.maximum(x, 0), np.minimum(0, x)
        return (*clamped, np.where(x > low, low, high), np.where(x, low, high))

    check_each_size(choose, combinations(dtype, 3))


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d.kind != "c"], ids=str)
def test_casts(dtype):
    check_each_size(lambda x: tuple(x.astype(target) for target in DTYPES), [awkward(dtype)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("codegen", ["never", "always"])
def test_single_elements_give_what_numpy_gives(isa, dtype, codegen):
    ufuncs = applicable(BINARY, np.dtype(dtype))

    def apply_all(a, b, c):
        others = -a, abs(a), np.square(a), np.clip(a, b, c), np.where(a < b, b, c)
        return (*others, *(ufunc(a, b) for ufunc in ufuncs))

    function = ge.jit(apply_all, codegen=codegen)
    for row in np.stack(combinations(dtype, 3), 1)[::5, :, None]:
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(function(*row), apply_all(*row), strict=True)


def test_a_nan_keeps_its_sign():
    def signs(x):
        results = x * -1, 1 + -x, 1 - -x, x / -1, -x * -2, x - x, x[:0].mean()
        return tuple(np.copysign(1, result) for result in results)

    check_code(signs, (np.array([np.nan, -np.nan, np.inf]),))


INTEGERS = [0, 1, -1, 7, -3, 63, 64, 2**62, -(2**63), 2**63 - 1]
REALS = [0.0, -0.0, 1.0, -1.5, 0.1, 1e308, 1e-200, math.inf, math.nan]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "truediv"]
)
def test_python_integers_overflow_and_fail_alike(name):
    apply = getattr(operator, name)
    check_code(lambda a, b: apply(a, b), *itertools.product(INTEGERS, repeat=2))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a / b,
        lambda a, b: a % b,
        lambda a, b: a**b,
        lambda a, b: a**2 + b,
        lambda a, b: math.sqrt(a) + b,
        lambda a, b: math.log(a) * math.exp(b),
        lambda a, b: math.atan2(a, b) + math.sin(a),
        lambda a, b: math.floor(a) + b,
    ],
)
def test_python_floats_fail_alike(function):
    check_code(function, *itertools.product(REALS, repeat=2))


@pytest.mark.parametrize("dtype", FLOATS)
def test_phases_that_wrap(dtype):
    turns = np.concatenate([sample(3000, dtype), np.arange(-3, 4, dtype=dtype), [dtype(-1e-30)]])
    for period in map(dtype, (1, 2 * np.pi, -1.5)):
        check_each_size(np.remainder, [turns * period, np.full_like(turns, period)])


@pytest.mark.parametrize("length", [2, 3, 4, 8, 17])
def test_extremes_of_a_window(isa, length):
    rows = np.random.default_rng(0).choice([0.0, -0.0, 1, -1, 2, np.nan], (2000, length))
    rows[::2] = np.where(np.isnan(rows[::2]), -0.0, rows[::2])
    check_code(lambda rows: ge.scan(lambda s, x: (s, (x.max(), x.min())), (), rows)[1], (rows,))


def test_a_square_is_that_of_pow():
    """Code multiplies, unless the exact square lies almost halfway between two doubles."""
    xs = sample(200_000, float) * 10.0 ** sample(200_000, int)
    squares = check_code(lambda xs: ge.scan(lambda s, x: (s, x**2), (), xs)[1], (xs,))
    assert_same_bits(squares[:5000], np.array([x**2 for x in xs[:5000]]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("depth", [1, 2, 3, 4, 7, 8, 9, 16, 17, 33, 64])
def test_sums_keep_their_order(isa, dtype, depth):
    def sums(v, w, m):
        products = v @ w, m @ v, v @ m.T, m @ m.T, m @ m.T + 1
        return (*products, v.sum(), m.sum(0), m.sum(1), v.mean(), v.prod(), v.max(), np.cumsum(v))

    shapes = depth, depth, (3, depth)
    check_code(sums, [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)])
