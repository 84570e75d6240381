import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special

import ge_core as ge
from tests.support import FLOATS, assert_same, check_op, compile_function, sample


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


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_error_is_within_the_documented_bound(isa, dtype):
    a, b = sample((9, 700), dtype), sample((700, 40), dtype)
    exact = a.astype(np.longdouble) @ b
    bound = 700 * np.finfo(dtype).eps * (np.abs(a) @ np.abs(b))
    assert np.all(np.abs(compile_function(lambda x: x @ b, a)(a) - exact) <= bound)


def test_a_row_gives_the_same_bits_in_any_batch(isa):
    rows, weights = sample((23, 70)), sample((70, 50))
    graph = ge.Graph()
    graph.output(graph.input("x", np.float32, (None, 70)) @ weights)
    exe = graph.compile()
    assert_same(np.concatenate([exe(row[None]) for row in rows]), exe(rows))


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
