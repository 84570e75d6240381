"""Equal terms round the same way at every step, so they show a long chain of additions soonest."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ge_core as ge
from tests.support import FLOATS, assert_same, compile_function, sample

B = 256  # as docs/guide.md states
N = 300_000


def tenths(shape, dtype=np.float32):
    return np.full(shape, 0.1, dtype)


def assert_within_bound(got, term, count):
    """Each element of `got` is the sum of `count` terms."""
    exact = np.clongdouble(term) * count
    assert np.max(abs(got - exact)) <= (B + math.log2(count)) * np.finfo(got.dtype).eps * abs(exact)


def test_a_norm_and_a_dot_product_of_millions():
    norm = ge.jit(np.linalg.norm)(tenths(3_000_000))
    assert norm == pytest.approx(0.1 * 3_000_000**0.5, rel=1e-5)
    assert ge.jit(lambda x: x @ x)(np.ones(20_000_000, np.float32)) == 20_000_000


@pytest.mark.parametrize("order", "CF")
def test_a_mean_of_half_a_million_rows(order):
    means = ge.jit(lambda a: a.mean(axis=0))(np.full((500_000, 3), 0.1, np.float32, order))
    assert_same(means, tenths(3), 1e-6)


@pytest.mark.parametrize("dtype", [*FLOATS, np.complex64, np.complex128])
@pytest.mark.parametrize("transposed", ["", "a", "b"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (5, 1), (1, 3), (1, 18), (7, 18)])
def test_products(isa, rows, columns, transposed, dtype):
    def product(a, b):
        return (a.T if transposed == "a" else a) @ (b.T if transposed == "b" else b)

    a = tenths((N, rows) if transposed == "a" else (rows, N), dtype)
    b = np.ones((columns, N) if transposed == "b" else (N, columns), dtype)
    assert_within_bound(ge.jit(product)(a, b), a[0, 0], N)
    assert_within_bound(ge.jit(lambda a: product(a, b))(a), a[0, 0], N)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="needs NumPy 2.2")
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_matvec_and_vecmat(dtype):
    def both(a, v):
        return np.matvec(a.mT, v), np.vecmat(v, a)

    for got in ge.jit(both)(tenths((N, 3), dtype), np.ones(N, dtype)):
        assert_within_bound(got, dtype(0.1), N)
    a, v = sample((2, 4, 3), dtype), sample((5, 1, 4), dtype)
    assert_same(ge.jit(both)(a, v), both(a, v), 1e-5)


def test_a_float16_product():
    x = np.full(40_000_000, 2.0**-10, np.float16)
    assert_within_bound(ge.jit(np.matmul)(x, np.broadcast_to(np.float16(1), x.shape)), x[0], len(x))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("shapes", [[(2, 3, 777), (777, 4)], [(1025,), (2, 1025, 3)]])
def test_a_complex_product_adds_each_block_once(shapes, dtype, verified, tiny_slices):
    a, b = (np.round(sample(shape, dtype) * 3) for shape in shapes)
    assert_same(ge.jit(np.matmul, threads=2)(a, b), a @ b)


@pytest.mark.parametrize("dtype", [*FLOATS, np.complex64])
@pytest.mark.parametrize("how", ["plain", "fused", "masked", "threads"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((N, 3), 0),
        ((N, 3), None),
        ((3, N), 1),
        ((N // 3, 2, 3), (0, 2)),
        ((600, 2, 500, 2), (0, 2)),
    ],
)
def test_sums(shape, axes, how, dtype):
    def total(x, kept):
        terms = x[kept] if how == "masked" else -x if how == "fused" else x
        return terms.sum(axes)

    x = tenths(shape, dtype)
    got = ge.jit(total, threads=1 + (how == "threads"))(x, np.ones(len(x), bool))
    assert_within_bound(-got if how == "fused" else got, x.flat[0], x.size // got.size)


@settings(max_examples=80)
@given(st.data())
def test_a_sum_in_blocks_adds_each_term_once(tiny_slices, verified, data):
    long = data.draw(st.sampled_from([255, 257, 513, 1500]))
    shape = data.draw(st.permutations([long, *data.draw(st.lists(st.integers(1, 9), max_size=3))]))
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1))) | {shape.index(long)})
    order = data.draw(st.permutations(range(len(shape))))
    x = sample(shape, np.int8).astype(np.float32)

    def totals(x):
        moved = tuple(order.index(axis) for axis in axes)
        return x.transpose(order).sum(moved), x[x.sum(tuple(range(1, x.ndim))) > -9].sum(axes)

    assert_same(ge.jit(totals, threads=2)(x), totals(x))


def test_threads_change_no_bit_of_a_sum_in_blocks(tiny_slices):
    x = sample((3000, 300))
    assert_same(*(ge.jit(lambda x: x.sum(0), threads=n)(x) for n in (1, 2)))


def test_a_variance_down_the_rows():
    x = tenths((N, 3))
    x[::2] *= -1
    assert_within_bound(ge.jit(lambda x: x.var(0))(x) * np.float32(N), np.float32(0.1) ** 2, N)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "groups"),
    [
        ((1, 1, N + 2), (2, 1, N), 1),
        ((1, N // 6, 4, 4), (2, N // 6, 2, 3), 1),
        ((1, 3, N + 9), (3, 1, N), 3),
        ((1, 18, 600, 501), (18, 1, 600, 500), 18),
    ],
)
def test_convolutions(isa, x_shape, w_shape, groups, dtype):
    x, w = tenths(x_shape, dtype), np.ones(w_shape, dtype)
    exe = compile_function(lambda x: x.graph.op("Conv", x, w, group=groups), x)
    assert_within_bound(exe(x), x.flat[0], N)


@pytest.mark.parametrize("dtype", [*FLOATS, np.complex64])
@pytest.mark.parametrize("positions", [2, 100])
def test_np_convolve(isa, positions, dtype):
    x = tenths(N + positions, dtype)
    got = ge.jit(lambda x, taps: np.convolve(x, taps, "valid"))(x, np.ones(N, dtype))
    assert_within_bound(got, x[0], N)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_and_layer_normalisation(isa, dtype):
    count = 1 << 23
    x = np.tile(np.array([0.1, -0.2], dtype), (1, count // 2))

    def both(x):
        ones = np.ones(1, dtype)
        return x.graph.op("Softmax", x), x.graph.op("LayerNormalization", x, ones, epsilon=0.0)

    shares, standardised = compile_function(both, x)(x)
    tolerance = B * np.finfo(dtype).eps
    ratio = np.exp(np.longdouble(x[0, 1]) - x[0, 0])
    assert abs(shares[0, 0] * (1 + ratio) * (count // 2) - 1) <= tolerance
    assert np.max(abs(abs(standardised) - 1)) <= tolerance
