import numpy as np
import pytest
from scipy import special

import ge_core as ge
from tests.support import DTYPES, FLOATS, LENGTHS, assert_same, check_op, compile_function, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-40, -1e-310, 3e38, 88.0, -104.0]
EXACT = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def run_op(op, *arrays, **attrs):
    return compile_function(lambda *xs: xs[0].graph.op(op, *xs, **attrs), *arrays)(*arrays)


def assert_same_bits(got, expected):
    assert_same(got, expected)
    numbers = ~np.isnan(expected)
    assert_same(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", EXACT)
def test_arithmetic_is_exact_at_every_length(isa, op, dtype):
    for length in LENGTHS:
        a, b, one = sample(length, dtype), sample(length, dtype, 1), sample((), dtype, 2)
        for pair in [(a, b), (a, one), (one, b)]:
            assert_same(run_op(op, *pair), EXACT[op](*pair))
    a = np.array(SPECIAL * 2, dtype)
    assert_same_bits(run_op(op, a[:, None], a), EXACT[op](a[:, None], a))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("ufunc", [np.negative, np.absolute, np.square, np.sqrt])
def test_unary_arithmetic_is_exact(isa, ufunc, dtype):
    for x in [*(sample(length, dtype) for length in LENGTHS), np.array(SPECIAL * 2, dtype)]:
        assert_same_bits(compile_function(ufunc, x)(x), ufunc(x))


@pytest.mark.parametrize(
    "shapes", [((), ()), ((3, 1), (17,)), ((2, 3, 4), (2, 1, 4)), ((0, 3), (3,)), ((1,), (5, 1, 1))]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.float16])
def test_broadcasting(isa, shapes, dtype):
    a, b = (sample(shape, dtype, seed) for seed, shape in enumerate(shapes))
    check_op("Sub", [a, b], a - b)
    check_op("Less", [a, b], a < b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["Sigmoid", "Tanh"])
def test_activations_are_within_four_ulps(isa, op, dtype):
    sizes = np.concatenate([np.linspace(0, 20, 40_001), np.geomspace(1e-30, 800, 20_000)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    exact = (special.expit if op == "Sigmoid" else np.tanh)(x.astype(np.longdouble))
    error = np.abs(run_op(op, x) - exact)
    flushed = np.abs(exact) < 2 * np.finfo(dtype).tiny
    assert np.all(flushed | (error < 4 * np.spacing(np.abs(exact).astype(dtype))))
    assert np.all(error[flushed] <= np.abs(exact[flushed]) + 4 * np.finfo(dtype).smallest_subnormal)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_at_the_extremes(isa, dtype):
    x = np.array([np.inf, -np.inf, np.nan, 0.0, -0.0, 3e38, -3e38], dtype)
    assert_same(run_op("Sigmoid", x), np.array([1, 0, np.nan, 0.5, 0.5, 1, 0], dtype))
    assert_same_bits(run_op("Tanh", x), np.array([1, -1, np.nan, 0.0, -0.0, 1, -1], dtype))
    assert_same_bits(run_op("Relu", x), np.array([np.inf, 0, np.nan, 0, 0, 3e38, 0], dtype))


@pytest.mark.parametrize("op", ["Sigmoid", "Tanh", "Relu"])
def test_activation_does_not_depend_on_position_or_stride(isa, op):
    x = sample(129)
    whole = run_op(op, x)
    for length in LENGTHS:
        check_op(op, [x[:length]], whole[:length])


@pytest.mark.parametrize("source", DTYPES, ids=str)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_cast_between_all_dtypes(isa, source):
    x = sample((3, 47), source) * np.array(9, source)
    for target in DTYPES:
        usable = np.abs(x).astype(source) if source.kind in "fc" and target.kind == "u" else x
        assert_same(run_op("Cast", usable, to=target), usable.astype(target))
    check_op("Cast", [x], x.astype(np.float32), to=1)


def test_cast_wraps_and_rounds_integers_as_numpy_does(isa):
    x = np.array([0, -1, 255, 2**31, 2**53 + 1, -(2**63), 2**63 - 1, 2**24 + 1, 65520] * 8)
    for source in (x, x.view(np.uint64)):
        for target in DTYPES:
            assert_same(run_op("Cast", source, to=target), source.astype(target))


def test_every_float16_converts_exactly_both_ways(isa):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_same_bits(run_op("Cast", halves, to=np.float32), halves.astype(np.float32))
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float64)
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, [65520, -65520]])
    x = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), SPECIAL])
    assert_same_bits(run_op("Cast", x, to=np.float16), x.astype(np.float16))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_integer_division_truncates_and_wraps(dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([7, -7, 7, -7, lowest], dtype), np.array([2, 2, -2, -2, -1], dtype)
    check_op("Div", [a, b], np.array([3, -3, -3, 3, lowest], dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_unsigned_division_by_the_largest_value(dtype):
    top = np.iinfo(dtype).max
    a, b = np.array([7, top, top], dtype), np.array([top, top, 2], dtype)
    check_op("Div", [a, b], a // b)


@pytest.mark.parametrize("length", [3, 100_000], ids=["with the GIL", "without it"])
def test_integer_division_by_zero_names_the_node(length):
    ones = np.ones(length, np.int32)
    exe = compile_function(lambda a, b: a.graph.op("Div", a, b, name="ratio"), ones, ones)
    with pytest.raises(ge.KernelError, match=r"'ratio'.*division by zero"):
        exe(ones, 0 * ones)
    assert_same(exe(ones, ones), ones)


def test_pow_keeps_the_dtype_of_its_base():
    base = np.array([[1, 2, 3], [4, 5, 6]])
    check_op("Pow", [base.astype("f"), base], (base**base).astype("f"))
    check_op("Pow", [base.astype("i"), np.array(2, "f")], (base**2).astype("i"))
    check_op("Pow", [base.astype("f"), np.full((1, 1, 1), 2, "f")], (base**2).astype("f")[None])


def test_variadic_operators_take_any_number_of_inputs():
    parts = [sample(3), sample((2, 1)), sample((4, 1, 1))]
    check_op("Max", parts[:1], parts[0])
    check_op("Min", parts, np.minimum(np.minimum(*parts[:2]), parts[2]))
    check_op("Sum", parts, parts[0] + parts[1] + parts[2])


def test_relu_on_integers():
    check_op("Relu", [np.array([-3, 0, 5], np.int8)], np.array([0, 0, 5], np.int8))
