import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, sample

X, IMAGE, FILTERS = sample((2, 3)), sample((1, 2, 5)), sample((4, 2, 3))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Nope", [X], {}, "'Nope' is not supported"),
        ("Add", [X], {}, "input 'B' is missing"),
        ("Relu", [X, X], {}, "1 inputs at most"),
        ("Relu", [X], {"alpha": 1}, "no attribute 'alpha'"),
        ("Concat", [X], {}, "'axis' is missing"),
        ("Concat", [X], {"axis": "1"}, "'axis' can't be '1'"),
        ("Concat", [X, X.T], {"axis": 0}, "sizes of axis 1 differ: 3 and 2"),
        ("Squeeze", [X], {"axes": [0]}, "is an input from opset 13"),
        ("Squeeze", [X, [0]], {}, "can't squeeze axis 0"),
        ("Add", [X, X.T], {}, r"\[2, 3\] and \[3, 2\] don't broadcast"),
        ("Add", [X, X.astype("d")], {}, "one dtype, not float32 and float64"),
        ("Add", [X.astype("i"), 0.5], {}, "must be int32"),
        ("Sqrt", [X.astype("i")], {}, "takes float tensors, not int32"),
        ("MatMul", [X, X], {}, "inner sizes differ: 3 and 2"),
        ("Gemm", [X, X.T, X], {}, "C doesn't broadcast"),
        ("Softmax", [X], {"axis": 2}, "axis 2 is out of range for rank 2"),
        ("Reshape", [X, [4, -1]], {}, "can't reshape 6 elements"),
        ("Reshape", [X, [-1, -1]], {}, "one -1"),
        ("Transpose", [X], {"perm": [0, 0]}, "name an axis twice"),
        ("Slice", [X, [0], [1], [0], [0]], {}, "step can't be 0"),
        ("Split", [X, [1, 2]], {}, "can't split 2 elements"),
        ("Pad", [X, [1, 1]], {}, "need 4 pads"),
        ("Pad", [X[:0], [1, 0, 0, 0]], {"mode": "edge"}, "can't extend an empty axis"),
        ("Conv", [IMAGE, FILTERS], {"strides": [0]}, "strides must be"),
        ("Conv", [IMAGE, FILTERS], {"dilations": [3]}, "doesn't fit"),
        ("Conv", [IMAGE, FILTERS], {"group": 2}, "channels"),
        ("Cast", [X], {"to": 8}, "element type 8 is not supported"),
        ("Expand", [X, [2**40, 1, 1]], {}, "above the limit"),
        ("Reshape", [X, [6] + [1] * 32], {}, "rank 33 is above the limit"),
        ("ArgMax", [X[:0]], {}, "axis 0 is empty"),
        ("Relu", [np.array(["a"])], {}, "dtype <U1 is not supported"),
    ],
)
def test_a_bad_use_of_an_operator_says_why(op, inputs, attrs, message):
    with pytest.raises(ge.GraphError, match=message):
        ge.Graph().op(op, *inputs, **attrs)


def test_literals_take_the_dtype_of_data_and_not_of_indices():
    assert_same(ge.run_op("Expand", 1.5, np.array([2])), np.array([1.5, 1.5]))
    assert_same(ge.run_op("Gather", [0.5, 1.5], np.int32(1)), np.float64(1.5))
    assert_same(ge.run_op("Pow", np.array([4, 9]), 0.5), np.array([2, 3]))
    assert_same(ge.run_op("Add", np.zeros(2), [2**70, 0.5]), np.array([2.0**70, 0.5]))


@pytest.mark.parametrize("value", [300.0, float("nan")])
def test_a_padding_value_that_the_dtype_cannot_hold(value):
    with pytest.raises(ge.GraphError, match="Pad"):
        ge.Graph(10).op("Pad", np.zeros(1, np.int8), pads=[1, 1], value=value)
