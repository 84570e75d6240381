"""Empty lists, missing bounds, ties and windows that don't fit."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

import ge_core as ge
from tests.onnx.conformance import cases
from tests.onnx.models import one_node, onnxruntimes, ours
from tests.support import assert_same, sample

pytestmark = pytest.mark.usefixtures("verified")
X, NONE = abs(sample((1, 2, 4))), np.int64([])
HALF = Fraction(1, 2)
REDUCTIONS = "Max Min Sum Prod Mean L1 L2 SumSquare LogSum LogSumExp"


def assert_like_onnxruntime(*inputs, **attrs):
    case = one_node(*inputs, **attrs)
    assert_same(ours(*case), onnxruntimes(*case), 1e-6)


@pytest.mark.parametrize("kind", REDUCTIONS.split())
@pytest.mark.parametrize("keepdims", [0, 1])
def test_an_empty_list_of_axes_reduces_them_all(kind, keepdims):
    for opset in (7, 12 if kind == "Sum" else 16):
        case = one_node(f"Reduce{kind}", X, opset=opset, axes=[], keepdims=keepdims)
        expected = onnxruntimes(*one_node(f"Reduce{kind}", X, opset=opset, keepdims=keepdims))
        assert_same(ours(*case), expected, 1e-6)


@pytest.mark.parametrize(
    ("op", "constants", "attrs"),
    [
        ("ReduceMax", [], {"opset": 16, "axes": []}),
        ("Squeeze", [], {"opset": 11, "axes": []}),
        ("Unsqueeze", [], {"opset": 11, "axes": []}),
        ("Slice", [], {"opset": 9, "starts": [], "ends": []}),
        ("Split", [], {"opset": 11, "split": [], "axis": 1, "outputs": 2}),
        ("Split", [NONE], {"opset": 13, "axis": 1, "outputs": 2}),
    ],
)
def test_other_empty_lists(op, constants, attrs):
    model, feeds = one_node(op, X, *constants, **attrs)
    model.graph.input[0].type.tensor_type.ClearField("shape")  # shape inference refuses some
    assert_same(ours(model, feeds), onnxruntimes(model, feeds))


def test_an_empty_output_shape_is_none():
    w = sample((2, 1, 2))
    assert_same(ge.run_op("ConvTranspose", X, w, output_shape=[]), ge.run_op("ConvTranspose", X, w))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("opset", [6, 10, 11, 21])
@pytest.mark.parametrize("bounds", [{}, {"min": -2.0}, {"max": 2.0}, {"max": math.inf}], ids=str)
def test_a_missing_bound_of_clip_is_the_last_finite_number(dtype, opset, bounds):
    x, most = np.array([-np.inf, 1, np.inf, np.nan], dtype), np.finfo(dtype).max
    given = [dtype(bounds[key]) if key in bounds else None for key in ("min", "max")]
    inputs, attrs = ([], bounds) if opset < 11 else (given, {})
    expected = np.array([bounds.get("min", -most), 1, bounds.get("max", most), np.nan], dtype)
    assert_same(ours(*one_node("Clip", x, *inputs, opset=opset, **attrs)), [expected])


def test_numpys_clip_keeps_infinity():
    x = np.float32([-np.inf, np.inf])
    assert_same(ge.jit(lambda x: np.clip(x, 0, None))(x), np.clip(x, 0, None))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("opset", [7, 9, 10, 13])
def test_the_mask_of_dropout(dtype, opset):
    x = X.astype(dtype)
    mask = np.ones(x.shape, dtype if opset < 10 else bool)
    assert_same(ours(*one_node("Dropout", x, opset=opset, outputs=2)), [x, mask])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("outer", "reduction", "combine"),
    [
        ((), "none", None),
        ((1,), "none", None),
        ((3,), "add", np.add),
        ((2, 2), "mul", np.multiply),
        ((3,), "max", np.maximum),
        ((0,), "min", np.minimum),
    ],
)
def test_an_empty_index_tuple_names_the_whole_tensor(dtype, outer, reduction, combine):
    indices, updates = np.zeros((*outer, 0), dtype), sample((*outer, *X.shape))
    every = [X, *updates.reshape(-1, *X.shape)]
    case = one_node("ScatterND", X, indices, updates, opset=29, reduction=reduction)
    assert_same(ours(*case), [combine.reduce(every) if combine else every[-1]], 1e-6)


@pytest.mark.parametrize("batch_dims", [0, 1, 2])
def test_gathering_by_empty_index_tuples(batch_dims):
    assert_like_onnxruntime("GatherND", X, np.zeros((1, 2, 3, 0), np.int64), batch_dims=batch_dims)


ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
# Of output i, when n pixels become m.
POSITIONS = {
    "half_pixel": lambda i, n, m: (i + HALF) * n / m - HALF,
    "half_pixel_symmetric": lambda i, n, m: (i + HALF) * n / m - HALF,
    "pytorch_half_pixel": lambda i, n, m: (i + HALF) * n / m - HALF if m > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, n, m: (i + HALF) * n / m,
    "asymmetric": lambda i, n, m: Fraction(i * n, m),
    "align_corners": lambda i, n, m: Fraction(i * (n - 1), max(m - 1, 1)),
    "tf_crop_and_resize": lambda i, n, m: (Fraction(i, m - 1) if m > 1 else HALF) * (n - 1),
}


@pytest.mark.parametrize("transformation", POSITIONS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_pixels_by_sizes_are_exact(transformation, rounding):
    rng = random.Random(transformation + rounding)
    pairs = [(30, 9), (20, 6), (7, 2), (14, 19), (13, 1), (40, 24), (9001, 6001)]
    attrs = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    for n, m in pairs + [rng.sample(range(1, 99), 2) for _ in range(15)]:
        exact = (ROUNDINGS[rounding](POSITIONS[transformation](i, n, m)) for i in range(m))
        got = ge.run_op("Resize", np.arange(n), [0, 1], None, [m], **attrs)
        assert got.tolist() == [min(max(i, 0), n - 1) for i in exact], (n, m)


def test_a_kept_aspect_ratio_is_exact():
    attrs = {"keep_aspect_ratio_policy": "not_larger", "nearest_mode": "round_prefer_ceil"}
    got = ge.run_op("Resize", np.tile(np.arange(30), (15, 1)), None, None, [99, 9], **attrs)
    assert got.tolist() == [[1, 5, 8, 11, 15, 18, 21, 25, 28]] * 5


@pytest.mark.parametrize("seed", range(40))
def test_nearest_pixels_by_scales_are_onnxruntimes(seed):
    rng = random.Random(seed)
    transformation = rng.choice(["half_pixel", "asymmetric", "pytorch_half_pixel"])
    assert_like_onnxruntime(
        "Resize",
        np.arange(rng.randint(4, 40), dtype="f")[None],
        None,
        np.float32([1, rng.choice([0.3, 0.6, 1.1, 1.2, 1.5])]),
        coordinate_transformation_mode=transformation,
        nearest_mode=rng.choice([*ROUNDINGS]),
    )


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("seed", range(40))
def test_pooling_windows_that_pass_the_input(op, seed):
    rng = random.Random(seed)
    sizes = [rng.randint(3, 6) for _ in range(rng.randint(1, 2))]
    attrs = {"ceil_mode": rng.randint(0, 1), "dilations": [rng.randint(1, 2) for _ in sizes]}
    attrs["strides"] = [rng.randint(1, 4) for _ in sizes]
    # No window is so large that the count of windows would be negative.
    attrs["kernel_shape"] = [
        max((n + 2 * stride - 2) // dilation + 1 - rng.randint(0, 3), 2)
        for n, stride, dilation in zip(sizes, attrs["strides"], attrs["dilations"], strict=True)
    ]
    valid = {"auto_pad": "VALID", "ceil_mode": 0}  # with ceil_mode, it is a listed difference
    attrs |= rng.choice([valid, {"pads": [rng.randint(0, 1) for _ in sizes * 2]}])
    if op == "AveragePool":
        attrs["count_include_pad"] = rng.randint(0, 1)
    model, feeds = one_node(op, sample((2, 2, *sizes)), outputs=1 + (op == "MaxPool"), **attrs)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_same(ours(model, feeds), onnxruntimes(model, feeds), 1e-6)


def test_a_pooling_window_that_is_far_too_large_is_refused():
    with pytest.raises(ge.GraphError, match="spans 6 doesn't fit axis 2"):
        ge.run_op("MaxPool", X, kernel_shape=[6])


def test_a_dilated_average_does_not_count_taps_beyond_the_padding():
    case = cases()["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
    feeds = {"x": case.data_sets[0][0][0]}
    assert_same(ours(case.model, feeds), onnxruntimes(case.model, feeds), 1e-6)
