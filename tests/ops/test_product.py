import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special

import ge_core as ge
from tests.support import FLOATS, assert_same, check_op, compile_function, first_call_bytes, sample


def whole_numbers(shape, dtype=np.float32, seed=0):
    """Sums of their products are exact in any order, so results can be compared for equality."""
    return sample(shape, np.int8, seed).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("constant", [True, False], ids=["packed", "run-time"])
def test_every_tile_shape(isa, dtype, constant):
    for columns in [1, 2, 5, 8, 16, 17, 32, 47, 64, 100, 128, 129, 270]:
        b, bias = whole_numbers((13, columns), dtype), whole_numbers(columns, dtype, 1)
        graph = ge.Graph()
        a, b_input = graph.input("a", dtype, (None, 13)), graph.input("b", dtype, b.shape)
        graph.output(graph.op("Relu", a @ (b if constant else b_input) + bias))
        exe = graph.compile()
        for rows in [0, 1, 2, 3, 4, 5, 6, 7, 11, 13, 96, 97, 200]:
            x = whole_numbers((rows, 13), dtype)
            assert_same(exe(x, b), np.maximum(x @ b + bias, 0))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex128, np.float16, np.bool_])
@pytest.mark.parametrize(
    "shapes",
    [
        ((5,), (5,)),
        ((5,), (5, 19)),
        ((19, 5), (5,)),
        ((2, 3, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5, 4)),
        ((3, 5), (2, 5, 4)),
        ((2, 1, 3, 5), (4, 5, 2)),
        ((2, 7, 5), (2, 5, 1)),
        ((3, 0), (0, 4)),
        ((0, 3, 2), (2, 4)),
        ((1, 1), (1, 1)),
    ],
)
def test_matmul_follows_numpy(isa, shapes, dtype):
    a, b = (whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes))
    check_op("MatMul", [a, b], a @ b)


@pytest.mark.parametrize("columns", [1, 19])
@pytest.mark.parametrize("c_axes", ["", "n", "m1", "mn", "11"])
@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product([0, 1], repeat=2)))
def test_gemm(isa, trans_a, trans_b, c_axes, columns):
    a, b = whole_numbers((7, 5)), whole_numbers((5, columns))
    c = whole_numbers([{"m": 7, "n": columns, "1": 1}[axis] for axis in c_axes])
    operands = [a.T if trans_a else a, b.T if trans_b else b, c]
    attrs = {"transA": trans_a, "transB": trans_b}
    check_op("Gemm", operands, a @ b + c, **attrs)
    check_op("Gemm", operands, 0.5 * a @ b - 2 * c, alpha=0.5, beta=-2.0, **attrs)


DEPTHS = [1, 3, 8, 9, 31, 32, 70, 257, 1100, 9000]
LAYOUTS = {
    "rows": lambda x: (x, lambda v: v),
    "columns": lambda x: (x.T.copy(), lambda v: v.T),
    "gaps": lambda x: (np.repeat(x, 2, -1), lambda v: v[..., ::2]),
    "reversed": lambda x: (x[..., ::-1].copy(), lambda v: v[..., ::-1]),
}


def product_in_layouts(a, a_layout, b, b_layout, **options):
    (a, a_view), (b, b_view) = LAYOUTS[a_layout](a), LAYOUTS[b_layout](b)
    return ge.jit(lambda a, b: a_view(a) @ b_view(b), **options)(a, b)


@settings(max_examples=150)
@given(st.data())
def test_products_with_a_vector_in_any_layout(isa, tiny_slices, verified, data):
    def pick(choices):
        return data.draw(st.sampled_from(choices))

    n, depth, dtype = pick([1, 2, 3, 5, 8, 17, 33, 150]), pick(DEPTHS), pick(FLOATS)
    shapes = pick([
        [(n, depth), (depth,)], [(depth,), (depth, n)], [(1, depth), (depth, n)],
        [(2, n, depth), (2, depth, 1)], [(n, 1, depth), (n, depth, 1)], [(depth,), (2, depth, n)],
        [(3, depth), (depth, n)],
    ])  # fmt: skip
    a, b = (whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes))
    layouts, threads = [pick([*LAYOUTS]) for _ in "ab"], pick([1, 2])
    assert_same(product_in_layouts(a, layouts[0], b, layouts[1], threads=threads), a @ b)


@pytest.mark.parametrize("shapes", [[(4000, 40), (40,)], [(40,), (40, 4000)]])
def test_an_epilogue_follows_a_product_with_a_vector_in_every_strip(isa, shapes):
    a, b, bias = *map(whole_numbers, shapes), whole_numbers(4000)
    exe = ge.jit(lambda a, b: np.maximum(a @ b + bias, 0))
    assert [task.kernels for task in exe.explain(a, b).tasks] == [("dots",)]
    assert_same(exe(a, b), np.maximum(a @ b + bias, 0))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("columns", [(), (1,), (3,), (50,)])
@pytest.mark.parametrize("depth", DEPTHS)
def test_a_row_gives_the_same_bits_in_any_batch_and_layout(isa, depth, columns, dtype):
    rows, weights = sample((23, depth), dtype), sample((depth, *columns), dtype)
    constant = ge.jit(lambda x: x @ weights)
    expected = constant(rows)
    for count in (1, 2, 9):
        assert_same(constant(rows[:count]), expected[:count])
    for layout in LAYOUTS:
        assert_same(product_in_layouts(rows[0], "rows", weights, layout), expected[0])
    for count, layout in itertools.product((1, 5, 23), LAYOUTS):
        assert_same(product_in_layouts(rows[:count], layout, weights, "rows"), expected[:count])
        assert_same(product_in_layouts(rows[:count], "rows", weights, layout), expected[:count])


@pytest.mark.parametrize("depth", [1023, 1024, 1025, 2048, 2500])
def test_blocks_that_are_summed_side_by_side_keep_their_order(isa, depth):
    for dtype, columns in itertools.product(FLOATS, (2, 7, 13, 30)):
        rows, weights = sample((6, depth), dtype), sample((depth, columns), dtype)
        expected = ge.run_op("MatMul", rows, weights)
        for count in (1, 2):
            assert_same(ge.run_op("MatMul", rows[:count], weights), expected[:count])


def test_a_constant_row_gives_the_same_bits_among_others(isa):
    weights, v = sample((40, 300)), sample(300)
    assert_same(ge.jit(lambda v: weights[:1] @ v)(v), ge.jit(lambda v: weights @ v)(v)[:1])


@pytest.mark.parametrize("shapes", [[(50_000,), (50_000,)], [(3, 50_000), (50_000, 3)]])
@pytest.mark.parametrize("constant", [True, False])
def test_a_narrow_factor_is_not_padded_to_a_panel(isa, shapes, constant):
    a, b = map(sample, shapes)
    exe = ge.jit(lambda a, given: a @ (b if constant else given))
    assert first_call_bytes(lambda: exe(a, b)) < 3 * b.nbytes + 200_000


@pytest.mark.parametrize(
    ("activation", "reference"),
    [("Relu", lambda x: np.maximum(x, 0)), ("Sigmoid", special.expit), ("Tanh", np.tanh)],
)
def test_fusing_an_epilogue_changes_no_bit(isa, activation, reference):
    x, weights, bias = sample((7, 20)), sample((20, 37)), sample(37)

    def layer(x):
        return x.graph.op(activation, bias + x @ weights)

    fused, plain = compile_function(layer, x), compile_function(layer, x, optimize=False)
    assert (len(fused.explain(x).tasks), len(plain.explain(x).tasks)) == (1, 3)
    assert_same(fused(x), plain(x))
    assert_same(fused(x), reference(x @ weights + bias), 1e-5)


def naive_conv(x, w, bias, groups, strides, dilations, pads):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    reach = (np.array(w.shape[2:]) - 1) * dilations + 1
    out = np.zeros((len(x), len(w), *((x.shape[2:] - reach) // strides + 1)), x.dtype)
    for image, filter_, *position in np.ndindex(out.shape):
        first = filter_ // (len(w) // groups) * w.shape[1]
        start = np.multiply(position, strides)
        patch = x[image, first : first + w.shape[1], *map(slice, start, start + reach, dilations)]
        out[image, filter_, *position] = np.sum(patch * w[filter_]) + bias[filter_]
    return out


@settings(max_examples=60)
@given(st.data())
def test_conv_matches_the_definition(isa, data):
    def numbers(low, high, count):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    rank = data.draw(st.sampled_from([1, 1, 2, 2, 3]))
    batch, groups, channels = numbers(1, 3, 3)
    filters = data.draw(st.sampled_from([1, 2, 18]))
    sizes, taps, pads = numbers(1, 9 - 2 * rank, rank), numbers(1, 3, rank), numbers(0, 3, 2 * rank)
    strides, dilations = numbers(1, 3, rank), numbers(1, 2, rank)
    assume(np.all(np.add(sizes, pads[:rank]) + pads[rank:] > np.subtract(taps, 1) * dilations))
    x = whole_numbers((batch, groups * channels, *sizes))
    w, bias = whole_numbers((groups * filters, channels, *taps)), whole_numbers(groups * filters)
    expected = naive_conv(x, w, bias, groups, strides, dilations, pads)
    attrs = {"group": groups, "strides": strides, "dilations": dilations, "pads": pads}
    check_op("Conv", [x, w, bias], expected, **attrs)


@pytest.mark.parametrize(
    ("auto_pad", "pads"), [("SAME_UPPER", [1, 2]), ("SAME_LOWER", [2, 1]), ("VALID", [0, 0])]
)
def test_conv_auto_pad(auto_pad, pads):
    x, w = whole_numbers((1, 2, 7), np.float64), whole_numbers((3, 2, 4), np.float64)
    expected = naive_conv(x, w, np.zeros(3), 1, [2], [1], pads)
    check_op("Conv", [x, w], expected, auto_pad=auto_pad, strides=[2])


@pytest.mark.parametrize("shape", [(0, 2, 5), (1, 0, 5), (1, 2, 0)])
def test_conv_of_an_empty_input(shape):
    x, w, bias = whole_numbers(shape), whole_numbers((3, shape[1], 2)), whole_numbers(3)
    check_op("Conv", [x, w, bias], naive_conv(x, w, bias, 1, [1], [1], [2, 1]), pads=[2, 1])
