import numpy as np
import pytest
from scipy import special

from tests.support import FLOATS, LENGTHS, check_op, sample

REDUCTIONS = {"ReduceSum": np.sum, "ReduceProd": np.prod, "ReduceMax": np.max, "ReduceMin": np.min}


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("axes", [[0], [-1], [1], [0, 2], [2, 3], None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(op, axes, keepdims):
    x = sample((3, 1, 4, 5), np.int64)
    expected = REDUCTIONS[op](x, axes and tuple(axes), keepdims=keepdims)
    check_op(op, [x], expected, [axes], keepdims=keepdims)


@pytest.mark.parametrize(
    ("op", "identity"),
    [("ReduceSum", 0), ("ReduceProd", 1), ("ReduceMax", -np.inf), ("ReduceMean", np.nan)],
)
def test_reducing_an_empty_axis(op, identity):
    check_op(op, [sample((2, 0))], np.full((2, 1), identity, np.float32), [[1]])


def test_mean_counts_past_the_range_of_its_dtype():
    check_op("ReduceMean", [np.full(70_000, 3, np.float16)], np.array([3], np.float16))
    check_op("ReduceMean", [np.array([-100, -101] * 100, np.int8)], np.array([-100], np.int8))


def test_axes_were_an_attribute_before_opset_18():
    x = sample((2, 3))
    check_op("ReduceMean", [x], x.mean(1), tolerance=1e-6, opset=17, axes=[1], keepdims=0)


def test_max_keeps_nan():
    check_op("ReduceMax", [np.array([1, np.nan, 2])], np.array([np.nan]))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float16])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_argmax_and_argmin_with_ties(axis, dtype):
    x = sample((4, 30, 3), np.int8).astype(dtype)
    check_op("ArgMax", [x], x.argmax(axis, keepdims=True), axis=axis)
    last = x.shape[axis] - 1 - np.flip(x, axis).argmin(axis)
    check_op("ArgMin", [x], last, axis=axis, keepdims=0, select_last_index=1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_at_every_length(isa, dtype):
    for length in [*LENGTHS[1:], 3000]:
        x = sample((3, length), dtype) * 10
        check_op("Softmax", [x], special.softmax(x, -1), tolerance=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_along_any_axis_in_both_meanings(isa, axis):
    x = sample((2, 3, 4))
    check_op("Softmax", [x], special.softmax(x, axis), tolerance=1e-6, axis=axis)
    legacy = special.softmax(x, tuple(range(axis, 3)))
    check_op("Softmax", [x], legacy, tolerance=1e-6, opset=11, axis=axis)


def test_softmax_of_large_masked_and_undefined_rows(isa):
    x = np.array([[1e4, 1e4, -1e4], [0, -np.inf, -np.inf], [1, np.nan, 2]], np.float32)
    check_op("Softmax", [x], np.array([[0.5, 0.5, 0], [1, 0, 0], [np.nan] * 3], np.float32))
