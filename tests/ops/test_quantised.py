"""Conversions round as the spec says, and integer products are exact on every tier."""

import itertools

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same

BYTES = [np.uint8, np.int8]
RANDOM = np.random.default_rng(0)


def integers(dtype, *shape):
    """With many at the limits, where a sum of pairs would saturate."""
    limits = np.iinfo(dtype)
    return (
        RANDOM.integers(limits.min - 80, limits.max + 81, shape)
        .clip(limits.min, limits.max)
        .astype(dtype)
    )


def run(define, *arrays, **options):
    graph = ge.Graph()
    graph.output(
        define(graph, *(graph.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)))
    )
    return graph.compile(**options)(*arrays)


def rounded(steps, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(steps).astype(float) + zero, limits.min, limits.max).astype(zero.dtype)


@pytest.mark.parametrize("dtype", [*BYTES, np.int16, np.uint16])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_conversions(dtype, axis, isa):
    for length in 1, 3, 16, 37:
        x = np.float32(RANDOM.integers(-700, 700, (5, length)) / 4)  # with many ties
        x[0, 0], x[1, -1], x[2, 0] = 3e9, np.inf, -np.inf
        count = () if axis is None else (x.shape[axis],)
        scale, zero = np.float32(RANDOM.choice([0.5, 0.3], count)), integers(dtype, *count)
        wide = [term[:, None] if axis == 0 else term for term in (scale, zero)]
        terms = {"axis": axis or 0}
        q = run(lambda g, x: g.op("QuantizeLinear", x, scale, zero, **terms), x)  # noqa: B023
        assert_same(q, rounded(x / wide[0], np.asarray(wide[1])))
        back = run(lambda g, q: g.op("DequantizeLinear", q, scale, zero, **terms), q)  # noqa: B023
        assert_same(back, np.float32(q.astype(int) - wide[1]) * wide[0])


@pytest.mark.parametrize("dtype", [*BYTES, np.int16, np.uint16])
@pytest.mark.parametrize("alike", [False, True])
def test_conversions_by_blocks(dtype, alike):
    x, scale = np.float32(RANDOM.normal(0, 50, (3, 10))), np.float32(RANDOM.random((3, 3)) + 0.1)
    zero = np.full((3, 3), 7, dtype) if alike else integers(dtype, 3, 3)
    x[0, 0], wide = np.nan, [term.repeat(4, 1)[:, :10] for term in (scale, zero)]
    q = run(lambda g, x: g.op("QuantizeLinear", x, scale, zero, block_size=4), x)
    assert_same(q, rounded(np.fmax(x, -np.inf) / wide[0], wide[1]))
    with pytest.raises(ge.GraphError, match="its blocks need"):
        run(lambda g, x: g.op("QuantizeLinear", x, scale, zero, block_size=5), x)


SHAPES = [
    (1, 1, 1),
    (1, 70, 33),
    (7, 3, 16),
    (13, 129, 65),
    (50, 9, 100),
    (97, 64, 8),
    (2, 40_000, 5),
]


@pytest.mark.parametrize(("left", "right"), [*itertools.product(BYTES, repeat=2)])
@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_products_are_exact(left, right, rows, depth, columns, isa, verified):
    a, b, a_zero = integers(left, rows, depth), integers(right, depth, columns), integers(left)
    for b_zero in np.zeros((), right), integers(right), integers(right, columns):
        exact = ((a.astype(int) - a_zero) @ (b.astype(int) - b_zero)).astype(np.int32)
        fixed = run(lambda g, a, zero: g.op("MatMulInteger", a, b, zero, b_zero), a, a_zero)  # noqa: B023
        assert_same(fixed, exact)
    assert_same(run(lambda g, *x: g.op("MatMulInteger", *x), a, b, a_zero, b_zero), exact)


def test_a_product_reads_any_layout_and_may_have_a_zero_point_for_each_row(isa):
    a, b, zeros = integers(np.uint8, 9, 2, 6), integers(np.int8, 9, 20), integers(np.uint8, 2)
    assert_same(run(lambda g, a: g.op("MatMulInteger", a.T, b), a), np.int32(a.T) @ np.int32(b))
    assert_same(run(lambda g, a: g.op("MatMulInteger", a[:, 0, 0], b), a), np.int32(a[:, 0, 0]) @ b)
    expected = (np.int32(a.T) - zeros[:, None]) @ b
    assert_same(run(lambda g, a: g.op("MatMulInteger", a.T, b, zeros), a), expected)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("channels", "filters", "attrs"),
    [
        (3, 20, {"pads": [1, 2, 0, 1]}),
        (1, 8, {"dilations": [2, 2], "strides": [1, 2]}),
        (12, 18, {"group": 3, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        (10, 10, {"group": 10, "pads": [1] * 4}),
    ],
)
def test_convolutions(dtype, channels, filters, attrs, isa, verified):
    x, zero, y_zero = integers(dtype, 2, channels, 9, 11), integers(dtype), integers(dtype)
    w = integers(np.int8, filters, channels // attrs.get("group", 1), 3, 2)
    w_zero, bias = integers(np.int8, filters), np.int32(integers(np.int16, filters))
    centred = x - np.float64(zero), w - np.float64(w_zero)[:, None, None, None]
    sums = run(lambda g, x: g.op("Conv", x, centred[1], **attrs), centred[0])
    assert_same(
        run(lambda g, x: g.op("ConvInteger", x, w, zero, w_zero, **attrs), x), np.int32(sums)
    )

    x_scale, w_scale, y_scale = np.float32(0.1), np.float32(RANDOM.random(filters)), np.float32(20)
    operands = x_scale, zero, w, w_scale, w_zero, y_scale, y_zero, bias
    steps = np.float32(sums + bias[:, None, None]) * (x_scale * w_scale / y_scale)[:, None, None]
    for optimize in True, False:
        y = run(lambda g, x: g.op("QLinearConv", x, *operands, **attrs), x, optimize=optimize)
        assert_same(y, rounded(steps, y_zero))


@pytest.mark.parametrize(("rows", "columns"), [(3, 2001), (1000, 37)])
@pytest.mark.parametrize("ending", ["Relu", "Gelu", "rounding"])
def test_neither_fusing_nor_threads_change_a_bit(rows, columns, ending, isa, verified):
    a, b = integers(np.uint8, rows, 600), integers(np.int8, 600, columns)
    scale, addend = np.float32(RANDOM.random(columns) / 1e5), np.float32(RANDOM.random((rows, 1)))

    def layer(g, a):
        if ending == "rounding":
            terms = np.float32(0.5), np.int8(-3)
            y = g.op("QLinearMatMul", a, np.float32(9), np.uint8(128), b, scale, b[0], *terms)
            return g.op("DequantizeLinear", y, *terms)
        sums = g.op("Cast", g.op("MatMulInteger", a, b, np.uint8(128)), to=np.float32)
        return g.op(ending, g.op("Add", g.op("Mul", sums, scale), addend))

    expected = run(layer, a, optimize=False)
    assert_same(run(layer, a), expected)
    assert_same(run(layer, a, threads=2, scheduler="parallel"), expected)
    graph = ge.Graph()
    graph.output(layer(graph, graph.input("a", a.dtype, a.shape)))
    assert len(graph.compile().explain(a).tasks) == 1


@pytest.mark.parametrize(
    ("operands", "text"),
    [
        ((np.zeros((3, 2), np.int16),), "must be int8 or uint8"),
        ((np.zeros((4, 2), np.int8),), "inner sizes"),
        ((np.zeros((3, 2), np.int8), np.int8(0)), "zero point of int8"),
        ((np.zeros((3, 2), np.int8), np.uint8(0), np.zeros(5, np.int8)), "broadcast"),
    ],
)
def test_operands_that_do_not_fit(operands, text):
    with pytest.raises(ge.GraphError, match=text):
        run(lambda g, a: g.op("MatMulInteger", a, *operands), np.zeros((2, 3), np.uint8))
