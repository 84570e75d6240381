"""Each row of the table of differences in docs/onnx.md, here and in onnxruntime."""

from pathlib import Path

import numpy as np
import pytest
from numpy import inf, nan

import ge_core as ge
from tests.onnx.models import ml_node, one_node, onnxruntimes, ours, parsed
from tests.onnx.test_ml_operators import ensemble

pytestmark = pytest.mark.filterwarnings("ignore:these operators run slowly")
f = np.float32
SAME, ERROR, OTHER = "the same", "an error", "other numbers"
ROW, WITH_NAN, LOWEST = f([[[1, 2, 3]]]), f([1, nan, 2]), np.finfo(f).min
CROP = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
COUNTING = {"count_include_pad": 1, "strides": [2]}
ONLY_PADDING = {"kernel_shape": [2], "dilations": [4], "pads": [1, 1]}
ONE = np.ones((1, 1, 1), f)
SOFTMAX, LOGISTIC = [0.5621765, 0.4378235], [0.5, 0.4378235]  # of 0 and -0.25
UNSHARED = {"nodes_falseleafs": [0, 1, 1, 1]}
ONE_VOTE = {
    "n_targets": 2, "base_values": [2.0, 4.0], "nodes_modes": ["LEAF"], "nodes_values": [0.0],
    "target_weights": [1.0],
    **{f"nodes_{x}ids": [0] for x in ("tree", "node", "feature", "truenode", "falsenode")},
    **{f"target_{x}ids": [0] for x in ("tree", "node", "")},
}  # fmt: skip
LOOP = parsed("""g (float x) => (float y) {
    n = Constant<value_int = 10>()
    y = Loop(n, "", x) <body = b (int64 i, bool c, float v) => (bool more, float w) {
        five = Constant<value_float = 5.0>() w = Add(v, v) more = Less(w, five)
    }>
}""")


def resize(size, *constants, **attrs):
    return one_node("Resize", np.arange(size, dtype=f)[None], *constants, **attrs)


def identity(kind, value):
    return parsed(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"), {"x": value}


# By the row's first cell: (a model and its feeds, the end of our last output, onnxruntime's).
ROWS = {
    "`Loop` with no condition input": [((LOOP, {"x": np.ones((), f)}), [8], SAME)],
    "`Slice` backwards, with the largest int32 or int64 as its end": [
        (one_node("Slice", ROW, [-1], [2**bits - 1], [2], [-1]), ROW[..., :0], [3, 2, 1])
        for bits in (31, 63)
    ],
    "`Squeeze` with an empty tensor of axes": [
        (one_node("Squeeze", ROW, np.int64([])), ROW, ROW.ravel())
    ],
    "`GatherND` with empty index tuples": [
        (one_node("GatherND", f([1, 2]), np.zeros((2, 0), np.int64)), [1, 2, 1, 2], SAME)
    ],
    "`Resize` by scales that change no size": [
        (resize(3, None, f([1, 1.2]), mode="linear"), [0, 1, 2], SAME)
    ],
    "A cropping `Resize` by scales": [
        (resize(2, f([0, 0, 1, 0.75]), f([1, 2]), **CROP), [0, 0.25, 0.5, 0.75], SAME)
    ],
    'Pooling with `auto_pad="VALID"` and `ceil_mode`': [
        (
            one_node("MaxPool", ROW, kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1),
            [2],
            [2, 3],
        )
    ],
    "A pooling window larger than the padded input, by less than a stride": [
        (one_node("MaxPool", ROW, kernel_shape=[4], strides=[2]), [3], SAME)
    ],
    "`AveragePool` with `count_include_pad`, where `ceil_mode` passes the padding": [
        (
            one_node(
                "AveragePool",
                f([[[1, 2, 3, 4]]]),
                kernel_shape=[2],
                dilations=[2],
                ceil_mode=1,
                **COUNTING,
            ),
            [2, 3],
            SAME,
        )
    ],
    "`AveragePool` with `count_include_pad` before opset 19, and a window larger than the padded "
    "input": [(one_node("AveragePool", ROW, opset=18, kernel_shape=[4], **COUNTING), [2], [1.5])],
    "A dilated pooling window that holds only padding": [
        (one_node("MaxPool", ROW, **ONLY_PADDING), [-inf], [LOWEST]),
        (one_node("AveragePool", ROW, **ONLY_PADDING), [nan], [0]),
    ],
    'Dilated pooling with `auto_pad="SAME_*"`': [
        (
            one_node("MaxPool", ROW, kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"),
            [2, 3, 2],
            [3, 2],
        )
    ],
    'Pooling with `auto_pad="SAME_*"` and a stride longer than the window': [
        (one_node("LpPool", ROW, kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"), [1], [2]),
        (
            one_node("MaxPool", ROW, kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"),
            [1],
            ERROR,
        ),
    ],
    '`ConvTranspose` with `auto_pad="SAME_*"` and a stride longer than the filter': [
        (one_node("ConvTranspose", ROW, ONE, strides=[2], auto_pad="SAME_UPPER"), [3, 0], [0, 3])
    ],
    "Nearest `Resize` by sizes, at a position on a pixel or midway between two": [
        (resize(30, None, None, [1, 9], nearest_mode="round_prefer_ceil"), [25, 28], [24, 28]),
        (resize(13, None, None, [1, 1], nearest_mode="floor"), [6], [5]),
    ],
    "Nearest `Resize` by scales with `half_pixel_symmetric`, at such a position": [
        (
            resize(
                13,
                None,
                f([1, 1.2]),
                nearest_mode="ceil",
                coordinate_transformation_mode="half_pixel_symmetric",
            ),
            [12],
            OTHER,
        )
    ],
    "A cropping `Resize` that changes no size": [
        (resize(3, f([0, 0, 1, 0.5]), None, [1, 3], **CROP), [0, 0.5, 1], [0, 1, 2])
    ],
    "A cropping `Resize` whose region ends on the last pixel": [
        (resize(18, f([0, -0.2, 1, 1]), None, [1, 38], **CROP), [17], [0])
    ],
    "`Resize` of integers, other than to the nearest": [
        (
            one_node("Resize", np.uint8([[0, 3]]), None, f([1, 2]), mode="linear"),
            [1, 2, 3],
            [0, 2, 3],
        )
    ],
    "`Clip` of float16 infinity with no bound, before opset 12": [
        (one_node("Clip", np.float16([inf]), opset=11), [65504], [inf])
    ],
    "`Clip` with a bound that is NaN": [(one_node("Clip", f([1]), f(nan)), [nan], [1])],
    "NaN in `ReduceMax`, `ReduceMin`, `ArgMax`, `Hardmax` or `MaxPool`": [
        (one_node("ReduceMax", WITH_NAN), [nan], [2]),
        (one_node("ReduceMin", WITH_NAN), [nan], [1]),
        (one_node("ArgMax", WITH_NAN), [1], [2]),
        (one_node("Hardmax", WITH_NAN), [0, 1, 0], [0, 0, 1]),
        (one_node("MaxPool", WITH_NAN[None, None], kernel_shape=[3]), [nan], [2]),
    ],
    "`ReduceMean` of no floats": [(one_node("ReduceMean", f([])), [nan], [0])],
    "The mask of `Dropout` before opset 12": [
        (one_node("Dropout", ROW, opset=opset, outputs=2), [1, 1, 1], [0, 0, 0])
        for opset in (7, 11)
    ],
    "Integer `Pow` with a negative exponent": [(one_node("Pow", [2], [-1]), ERROR, [0])],
    "Integer `Mod` by zero": [(one_node("Mod", [1], [0]), [0], ERROR)],
    "`Mod` of floats without `fmod`, before opset 28": [
        (one_node("Mod", f([-1]), f([3])), [2], ERROR)
    ],
    "`Gather` with an index out of range and an empty result": [
        (one_node("Gather", np.zeros((2, 0), f), [5]), [], ERROR)
    ],
    "`Split` into unequal parts with no sizes, before opset 18": [
        (one_node("Split", ROW, opset=13, axis=2, outputs=2), [3], ERROR)
    ],
    "`Pad` that reflects more than the axis holds": [
        (one_node("Pad", f([1, 2]), [0, 3], mode="reflect"), [1, 2, 1, 2, 1], ERROR)
    ],
    "`RNN`, `GRU` or `LSTM` with no `hidden_size`": [
        (one_node("RNN", ONE, ONE, ONE), [np.tanh(1)], ERROR)
    ],
    "`sequence_lens` above the sequence's length": [
        (one_node("RNN", ONE, ONE, ONE, None, np.int32([5]), hidden_size=1), [np.tanh(1)], ERROR)
    ],
    "An item of a sequence input with another rank than declared": [
        (identity("seq(float[n])", [ROW]), ERROR, [1, 2, 3])
    ],
    "Numbers in an object array for a string input": [
        (identity("string[1]", np.array([7], object)), ERROR, [7])
    ],
    "Several elements for a scalar input": [(identity("float", f([1, 2])), ERROR, [1, 2])],
    "A tree regressor's target that no leaf of the row votes for": [
        (ml_node("TreeEnsembleRegressor", [ROW[0]], 3, **ONE_VOTE), [3, 4], [3, 0])
    ],
    "`TreeEnsemble` with `post_transform` 1 or 2": [
        (ensemble(ROW[0] * 0, **UNSHARED, post_transform=1), SOFTMAX, LOGISTIC),
        (ensemble(ROW[0] * 0, **UNSHARED, post_transform=2), LOGISTIC, SOFTMAX),
    ],
    "`Bernoulli`": [(one_node("Bernoulli", f([0, 1])), [0, 1], [1, 0])],
    '`RoiAlign` with `mode="max"`': [
        (
            one_node(
                "RoiAlign", np.ones((1, 1, 2, 2), f), f([[0, 0, 2, 2]]) / 2 + 0.5, [0], mode="max"
            ),
            [0.25],
            SAME,
        )
    ],
    "`SplitToSequence` by a `split` of 1, without `keepdims`": [
        (one_node("SplitToSequence", f([[1, 2]]), 1, keepdims=0), f([[1, 2]]), SAME)
    ],
    "`StringSplit` with no delimiter": [
        (one_node("StringSplit", np.array(["a\tb"], object), outputs=2), [2], [1])
    ],
    "A seeded random operator": [(one_node("RandomUniformLike", ROW, seed=1.0), [], OTHER)],
}


def test_the_table_has_these_rows():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text("utf-8")
    lines = page.partition("## Differences from onnxruntime")[2].splitlines()
    rows = [line.split(" | ") for line in lines if line.startswith("| ")][1:]
    documented = {cells[0].removeprefix("| "): cells[2] == "The same" for cells in rows}
    assert documented == {row: samples[0][2] is SAME for row, samples in ROWS.items()}


def assert_ends_with(outputs, expected):
    """An array stands for the whole output."""
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(outputs[-1], expected, strict=True)
        return
    numbers = np.asarray(outputs[-1], float).ravel()
    np.testing.assert_allclose(numbers[len(numbers) - len(expected) :], expected, 1e-6)


@pytest.mark.parametrize("row", ROWS)
def test_a_row_holds(row):
    for case, here, there in ROWS[row]:
        if here is ERROR:
            with pytest.raises(ge.Error):
                ours(*case)
        else:
            assert_ends_with(ours(*case), here)
        if there is ERROR:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                onnxruntimes(*case)
        elif there is SAME or there is OTHER:
            assert np.array_equal(ours(*case), onnxruntimes(*case)) == (there is SAME)
        else:
            assert_ends_with(onnxruntimes(*case), there)
