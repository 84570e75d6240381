import itertools

import numpy as np
import pytest
from scipy import special

import ge_core as ge
from tests.support import DTYPES, assert_same, compile_function, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = sample((3, 20))
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None},
    key=lambda ufunc: ufunc.__name__,
)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_gives_the_bits_of_numpy_or_is_refused_like_it(ufunc):
    pairs = [(dtype, dtype) for dtype in DTYPES] + [("i8", "u8"), ("f4", "i4"), ("?", "f2")]
    for dtypes in pairs:
        inputs = [sample(37, dtype, seed) for seed, dtype in enumerate(dtypes[: ufunc.nin])]
        if ufunc is np.power:
            inputs[1] = np.abs(inputs[1])
        try:
            expected = ufunc(*inputs)
        except TypeError:
            with pytest.raises(ge.GraphError):
                compile_function(ufunc, *inputs)
            continue
        assert_same(compile_function(ufunc, *inputs)(*inputs), expected)


def test_a_strided_operand_gives_the_bits_of_a_contiguous_one():
    x = sample(2000, np.float64)
    for ufunc in (np.exp, np.tan, np.cbrt):
        assert_same(compile_function(lambda v, f=ufunc: f(v[::-2]), x)(x), ufunc(x[::-2].copy()))


def test_a_foreign_ufunc_runs_and_may_raise():
    exe = compile_function(special.gamma, X)
    assert_same(exe(X), special.gamma(X))
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        exe(-np.ones_like(X))


@pytest.mark.parametrize("length", [3, 100_000], ids=["with the GIL", "without it"])
def test_a_negative_integer_power_raises_as_in_numpy(length):
    ones = np.ones(length, np.int64)
    exe = compile_function(np.power, ones, ones)
    with pytest.raises(ValueError, match="negative integer powers") as raised:
        exe(ones, -ones)
    assert "'power#0'" in raised.value.__notes__[0]
    assert_same(exe(ones, ones), ones)


def test_python_numbers_are_weakly_typed():
    for dtype, number in itertools.product(DTYPES, [True, 3, 0.5, 2j, np.float64(2)]):
        x = sample(5, dtype)
        assert_same(compile_function(lambda v, n=number: n * v + n, x)(x), number * x + number)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (1 - x, 2 / x, x // 2, x % 2, -x, +x, abs(x), *divmod(x, 3)),
        lambda x: (x**2, x**0.5, x**-1, x**3, 2**x),
        lambda x: (x < 0, x <= 0, x > 0, x >= 0, x == x, x != 1, (x > 0) & (x < 1) | ~(x > 2)),
        lambda x: (X + x, X[0] - x, np.float32(2) * x, [1.0] * 20 + x),
        lambda x: (x[1], x[:, None, 3:-2:4], x[..., -1], x[()], x[np.int64(2), 5], *x),
        lambda x: (x.T, x.reshape(4, -1), x.reshape((60,)), x.T.ravel(), x.transpose(1, 0)),
        lambda x: (x.max(), x.min(0), np.max(x, axis=(0, 1), keepdims=True), x.argmax()),
        lambda x: ((x > 0).sum(1), (x > 0).mean(), x.argmin(1), x.sum(()), x.astype("u1") * 0),
        lambda x: np.concatenate([x, X.astype(np.float64)], axis=1),
    ],
)
def test_a_value_speaks_numpy(function):
    assert_same(compile_function(function, X)(X), function(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (bool, "no data"),
        (float, "no data"),
        (np.asarray, "no data"),
        (np.unique, "unique isn't supported"),
        (lambda x: np.add.reduceat(x, [0]), "add.reduceat isn't supported"),
        (np.frompyfunc(abs, 1, 1), "dtype object"),
        (lambda x: np.exp(x, where=x > 0), "without out="),
        (lambda x: x.sum(first=1), "first"),
        (lambda x: x[[0.5]], "integers or bools"),
        (lambda x: x[3], "index 3 is out of bounds"),
        (lambda x: x[0, 0, 0], "too many indices"),
        (lambda x: x[:0].max(), "empty"),
        (lambda x: x.astype("i1") + 300, "300"),
        (lambda x: x + ge.Graph().input("y", "f", ()), "another graph"),
        (lambda x: x.graph.input("x0", "f"), "already one input named 'x0'"),
        (lambda x: x.graph.input("y", "f", (-1,)), "negative size"),
        (lambda x: x.graph.input("y", "text"), "not a dtype"),
        (lambda x: [x.graph.op("Neg", x, name="n") for _ in "12"], "already one node named 'n'"),
    ],
)
def test_what_a_value_cannot_do_is_a_graph_error(function, message):
    with pytest.raises(ge.GraphError, match=message):
        compile_function(function, X)


def test_shapes_are_inferred_as_far_as_they_are_known():
    graph = ge.Graph()
    x = graph.input("x", np.float32, ("batch", 20))
    graph.output(np.tanh(x @ X.T + 1), "y")
    assert x.reshape(-1, 2).shape == (None, 2)
    assert graph.compile().outputs == (("y", np.float32, ("batch", 3)),)


def test_an_executor_called_on_a_value_is_inlined():
    inner = compile_function(lambda a, b: a * b + 1, X, X)
    outer = compile_function(lambda x: inner(inner(x, X), x1=x), X)
    assert_same(outer(X), (X * X + 1) * X + 1)
    with pytest.raises(ge.InputError, match="'x0' must be"):
        compile_function(lambda x: inner(x.T, x), X)


def test_an_inlined_executor_still_checks_its_inputs():
    inner = compile_function(lambda x: x * x.graph.op("Size", x), np.ones(3, np.int64))
    graph = ge.Graph()
    graph.output(inner(graph.input("x", np.int64, [None])))
    exe = graph.compile()
    assert_same(exe([1, 2, 3]), np.array([3, 6, 9]))
    with pytest.raises(ge.GraphError, match=r"input 'x0' must be int64\[3\]"):
        exe([1, 2])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: (x < 300, x == -1, np.less(-5, x), x != 2**70), np.arange(3, dtype=np.uint8)),
        (lambda x: x.sum(axis=0), np.ones((4000, 1), np.float16)),
        (lambda x: (x.argmax(), x.argmin()), np.array([1j, 2, 2 + 1j])),
    ],
)
def test_corners_of_numpy(function, x):
    assert_same(compile_function(function, x)(x), function(x))
