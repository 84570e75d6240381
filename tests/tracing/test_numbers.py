"""Python numbers that the caller passes, and the math module."""

import itertools
import math
import operator

import numpy as np
import pytest

import ge_core as ge
from ge_core.kernels.ufuncs._numbers import MATH
from tests.support import DTYPES, sample
from tests.tracing.compare import assert_identical, check

NUMBERS = [0, 3, -7, -1, 2**62, -(2**63), 0.0, -2.5, 1e300, math.inf, math.nan, 2 - 1j, 0j]
BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le eq ne gt ge"


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, ValueError, TypeError, ge.GraphError) as error:
        return type(error)


def assert_like_python(exe, function, *args):
    got, expected = outcome(exe, *args), outcome(function, *args)
    if isinstance(got, type) and issubclass(got, ge.GraphError):
        kinds = {type(arg) for arg in args}
        outgrows = type(expected) is int and not -(2**63) <= expected < 2**63
        changes_type = function is operator.pow and type(expected) not in kinds
        assert outgrows or changes_type or isinstance(expected, type) or complex in kinds, args
    elif isinstance(expected, type):
        assert got is expected, args
    else:
        assert_identical(got, expected, ulps=2 * (type(expected) is complex))


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_operators(name):
    function = getattr(operator, name)
    exe = ge.jit(lambda a, b: function(a, b), fallback=False)
    for a, b in itertools.product(NUMBERS, repeat=2):
        if not (name in ("pow", "lshift") and type(a) is int and b == 2**62):
            assert_like_python(exe, function, a, b)


@pytest.mark.parametrize(
    "function",
    [
        *(operator.neg, operator.pos, operator.invert, abs, round),
        *(math.floor, math.ceil, math.trunc, math.fabs, math.isnan, math.degrees, math.radians),
        *(getattr(math, name) for name, ufunc in MATH.items() if ufunc.nin == 1),
        lambda v: (v > 0) + (v > 1),
        lambda v: v**-2 if isinstance(v, int) else v.real,
        lambda v: math.log(v, 2),
        lambda v: v / 0,
    ],
)
def test_unary_functions(function):
    exe = ge.jit(lambda v: function(v))
    for number in [*NUMBERS, 0.5, 1.0, 2.5]:
        assert_like_python(exe, function, number)


@pytest.mark.parametrize("name", ["atan2", "pow", "fmod", "remainder", "copysign"])
def test_binary_math(name):
    function = getattr(math, name)
    exe = ge.jit(lambda a, b: function(a, b))
    for a, b in itertools.product(NUMBERS[:-2], repeat=2):
        assert_like_python(exe, function, a, b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("number", [3, 300, -1, 0.1, 2j, np.float32(2), np.int64(2)])
def test_run_time_numbers_are_weakly_typed(dtype, number):
    x = sample(5, dtype)
    check(lambda x, n: (x + n, (n + 1) * x[0], np.where(x, x, n)), x, number, ulps=2)
    assert check(lambda x, n: (x == n, np.not_equal(n, x), x / n, np.add(n, 1)), x, number, ulps=2)
    check(lambda x, n: (x < n, x.clip(None, n), np.maximum(x, n)), x, number)


def test_a_new_value_does_not_retrace():
    traces = []
    exe = ge.jit(lambda x, n, scale: traces.append(1) or x * scale + n)
    assert [exe(1.0, n, np.float32(n)) for n in range(3)] == [0, 2, 4] and traces == [1]


def test_an_int_that_outgrows_int64_points_at_its_line():
    exe = ge.jit(lambda n: n * n)
    with pytest.raises(ge.GraphError, match=r"(?s)outgrew int64.*test_numbers\.py:\d+: exe = "):
        exe(2**40)
    with pytest.raises(ge.GraphError, match=r"'n'.*int64.*static_argnames"):
        exe(2**70)
    assert exe(2**20) == 2**40


def test_scalar_powers_and_mixed_types():
    for a in sample(20, float):
        assert check(lambda v: (v**2, abs(v) ** 0.3, 2**v, np.float32(v) ** 3, 1j * v), a)
