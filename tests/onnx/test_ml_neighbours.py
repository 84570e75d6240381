"""Distances and TopK, against NumPy."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ge_core as ge
from tests.onnx.models import one_node, parsed
from tests.support import assert_same, sample


def cdist(dtype, points=None, **attrs):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    node = helper.make_node("CDist", ["a", "b"], ["y"], domain="com.microsoft", **attrs)
    inputs = [helper.make_tensor_value_info(x, kind, None) for x in "ab"[: 1 + (points is None)]]
    constants = [] if points is None else [numpy_helper.from_array(points, "b")]
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([node], "g", inputs, [output], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return ge.load_onnx(helper.make_model(graph, opset_imports=opsets), fallback=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(isa, dtype):
    squares = cdist(dtype)
    for rows, points, depth in (1, 1, 1), (37, 35, 5), (8, 16, 3), (0, 3, 2), (3, 0, 2), (2, 3, 0):
        a, b = (1000 + sample((n, depth), seed=n).astype(dtype) for n in (rows, points))
        expected = np.square(a[:, None] - b).sum(2)
        assert_same(squares(a, b), expected, 1e-6)
        assert_same(cdist(dtype, b, metric="euclidean")(a), np.sqrt(expected), 1e-6)


def test_bad_distances_are_refused():
    with pytest.raises(ge.GraphError, match="metric"):
        cdist("f", metric="cosine")
    with pytest.raises(ge.GraphError, match="lengths of the rows"):
        cdist("f")(sample((2, 3)), sample((2, 4)))
    with pytest.raises(ge.GraphError, match="two matrices"):
        cdist("f")(sample(3), sample((2, 3)))


@pytest.mark.parametrize(
    ("body", "is_distance"),
    [
        ("n = Identity(m) g = Sub(m, p) d = ReduceSumSquare<axes=[1], keepdims=0>(g)", True),
        ("n = Identity(m) g = Sub(p, m) h = Abs(g) d = ReduceSum<axes=[-1], keepdims=0>(h)", True),
        ("n = Identity(m) g = Sub(m, p) d = ReduceSumSquare<axes=[0], keepdims=0>(g)", False),
        ("n = Identity(m) g = Sub(m, p) d = ReduceSumSquare<axes=[1]>(g)", False),
        ("n = Identity(m) g = Sub(m, m) d = ReduceSumSquare<axes=[1], keepdims=0>(g)", False),
        ("n = Identity(m) g = Sub(m, p) d = ReduceSumSquare<axes=[1], keepdims=0>(m)", False),
        ("n = Sub(m, p) d = ReduceSumSquare<axes=[1], keepdims=0>(n)", False),
    ],
)
def test_only_a_scan_of_distances_becomes_one_node(body, is_distance):
    def loaded(depth):
        scan = f"t, y = Scan<num_scan_inputs=1, body=b (m, p) => (n, d) {{ {body} }}>(x, z)"
        text = f"g (float[4, 3] x, float[5, {depth}] z) => (t, y) {{ {scan} }}"
        return ge.load_onnx(parsed(text, 12))

    inputs, exe = (sample((4, 3)), sample((5, 3), seed=1)), loaded(3)
    assert_same(exe(*inputs), loaded("unknown")(*inputs), 1e-6)
    assert is_distance != ("control" in {task.engine for task in exe.explain(*inputs).tasks})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u8"])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("axis", "count"), [(1, 0), (0, 3), (1, 1), (1, 8), (1, 9), (1, 70), (-2, 400)]
)
def test_top_k_is_a_stable_sort(dtype, largest, axis, count):
    x = np.random.default_rng(0).integers(0, 50, (3, 400, 2)).astype(dtype)
    keys = x.astype(float)
    if x.dtype.kind == "f":
        is_nan = keys < np.reshape([0, 1, 49], (3, 1, 1))
        x[is_nan], keys[is_nan] = np.nan, 99
    order = np.argsort(-keys if largest else keys, axis, "stable").take(range(count), axis)
    model, _ = one_node("TopK", x, [count], outputs=2, axis=axis, largest=largest)
    assert_same(ge.load_onnx(model)(x), (np.take_along_axis(x, order, axis), order))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [1, 3, 16, 17])
def test_extremes_of_short_rows(dtype, length):
    choices = dtype([0, -0.0, 1, -1, np.inf, -np.inf, *[2] * 9, np.nan])
    x = np.random.default_rng(0).choice(choices, (300, length))
    for op, find in ("ArgMax", np.argmax), ("ArgMin", np.argmin):
        for last, expected in enumerate([find(x, 1), length - 1 - find(x[:, ::-1], 1)]):
            model, _ = one_node(op, x, axis=1, keepdims=0, select_last_index=last)
            assert_same(ge.load_onnx(model)(x), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 15])
def test_a_softmax_of_short_rows_has_the_bits_of_each_row(isa, dtype, length):
    x = 9 * sample((35, length)).astype(dtype)
    x[:3, 0] = np.nan, np.inf, -np.inf
    whole, single = (ge.load_onnx(one_node("Softmax", rows)[0]) for rows in (x, x[0]))
    assert_same(whole(x), np.stack([*map(single, x)]))
