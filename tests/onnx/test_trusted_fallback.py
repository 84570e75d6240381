"""What still falls back gives onnxruntime's answers, and so do operators from before opset 7."""

import itertools

import numpy as np
import pytest

import ge_core as ge
from tests.onnx.models import onnxruntimes, ours, parsed
from tests.onnx.nodes import node_model, refuses, result_of
from tests.support import assert_same, sample

pytestmark = pytest.mark.filterwarnings("ignore:these operators run slowly")
X, WORDS = sample((4, 4)), np.array([*"abcdef"], object).reshape(2, 3)


def agrees(*node, **attrs):
    case = node_model(*node, **attrs)
    assert_same(ours(*case), onnxruntimes(*case))


def texts(*items):
    return np.array(items, object)


def test_unique():
    x = sample((4, 5, 2), np.uint8).astype("f") % 2
    for is_sorted, axis, outputs in itertools.product([0, 1], [None, 0, -1], [1, 4, [0, 3]]):
        agrees("Unique", x, sorted=is_sorted, axis=axis, outputs=outputs)
    agrees("Unique", texts("b", "a", "b"), sorted=0, outputs=4)


def test_split_to_sequence():
    for split, axis in itertools.product([None, 1, 3, [1, 3], [4, 0]], [0, -1]):
        agrees("SplitToSequence", X, split, axis=axis)
    agrees("SplitToSequence", X, keepdims=0)
    with pytest.raises(ge.KernelError, match="can't be split"):
        ours(*node_model("SplitToSequence", X, [1, 2]))


@pytest.mark.parametrize(
    "last", ["SequenceInsert(s, z, p)", "SequenceErase(s, p)", "SequenceAt(s, p)"]
)
def test_positions_in_a_sequence(last):
    nodes = f"n = Neg(x) z = Abs(x) s = SequenceConstruct(x, n) y = {last}"
    model = parsed(f"g (float[4] x, int64 p) => (y) {{ {nodes} }}")
    for position in range(-3, 4):
        feeds = {"x": X[0], "p": np.array(position)}
        if -2 <= position < 2 + ("Insert" in last):
            assert_same(ours(model, feeds), onnxruntimes(model, feeds))
        else:
            with pytest.raises(ge.KernelError):
                ours(model, feeds)


def test_casts_of_strings():
    for x in np.float32([1, 0.1, 1e20, np.nan, -np.inf, 1 / 3]), [1, -5], [True], np.float16([0.1]):
        agrees("Cast", x, to=8)
    for to in 1, 7, 9, 11:
        agrees("Cast", texts("1", "-2", "0"), to=to)


def test_string_split():
    for delimiter, most in itertools.product([None, " ", "ab"], [None, 0, 1]):
        x = texts(" a  b ", "", "xabyab")
        agrees("StringSplit", x, delimiter=delimiter, maxsplit=most, outputs=2)


@pytest.mark.parametrize(
    "pattern", [r"\w+", r"\d", r"[[:alpha:]]+", r"[^\W\d]+", "(?i)É", r"a$\n?", r"\S", r"[$\]]"]
)
def test_patterns_are_re2s(pattern):
    x = texts("é", "abc", "٣", "3", "a\n", "\xa0", "$", "]")
    agrees("RegexFullMatch", x, pattern=pattern)


def test_moving_strings():
    agrees("Concat", WORDS, WORDS, axis=-1)
    agrees("Where", [True, False, True], WORDS, WORDS[::-1])
    agrees("Gather", WORDS, [-1, 0], axis=1)
    agrees("Slice", WORDS, [-1], [-9], [1], [-1])
    agrees("Split", WORDS, axis=1, num_outputs=2, outputs=2)
    agrees("ScatterElements", WORDS, [[1, 0, 1]], WORDS[:1])
    agrees("StringConcat", WORDS, texts("é "))


def test_operators_from_before_opset_7():
    """onnxruntime has no kernels for most, and onnx.reference ignores `axis`."""
    x, row = sample((2, 4, 4)), sample(4)
    assert_same(result_of("Add", x, row, opset=6, broadcast=1, axis=1), x + row[:, None])
    assert_same(result_of("Mul", x, row, opset=6, broadcast=1), x * row)
    assert_same(result_of("PRelu", x, row, opset=6), np.where(x < 0, x * row[:, None], x))
    assert_same(result_of("Relu", x, opset=1, consumed_inputs=[0]), np.maximum(x, 0))
    assert_same(result_of("Concat", x, x, opset=1), np.hstack([x, x]))
    assert_same(result_of("Dropout", x, opset=6, is_test=1), x)
    assert_same(result_of("Gemm", X, X, row, opset=6, broadcast=1), X @ X + row, 1e-5)
    operands = x, row, row, row, abs(row)
    expected = result_of("BatchNormalization", *operands)
    assert_same(result_of("BatchNormalization", *operands, opset=6, is_test=1), expected)
    refuses("before opset 7", "Dropout", x, opset=6)
    refuses("before opset 7", "Reshape", x, opset=1, shape=[-1])
