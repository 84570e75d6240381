import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, check_op, compile_function, sample

X = sample((4, 5, 6))
END = 2**63 - 1


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ([[1], [3]], X[1:3]),
        ([[-2, 1], [END, -1], [-1, 0]], X[1:-1, :, -2:]),
        ([[END], [-END], [1], [-2]], X[:, ::-2]),
        ([[3], [1], [2]], X[:, :, 3:1]),
        ([[0], [END], [0], [END]], X[:1]),
        ([[-99], [-END], [0], [-1]], X[:1]),  # Python would give nothing
    ],
)
def test_slice(bounds, expected):
    check_op("Slice", [X], expected, bounds)


def test_split():
    check_op("Split", [X], [X[:, :2], X[:, 2:2], X[:, 2:]], [[2, 0, 3]], axis=1)
    check_op("Split", [X], [X[:, :2], X[:, 2:4], X[:, 4:]], axis=-2, num_outputs=3)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [2, -1, [3], [[0, -4], [3, 3]], []])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_gather(axis, indices, dtype):
    indices = np.array(indices, dtype)
    check_op("Gather", [X, indices], X.take(indices, axis), axis=axis)


@pytest.mark.parametrize("index", [4, -5, END, -END - 1])
def test_gather_out_of_range_is_an_error_that_leaves_the_executor_working(index):
    exe = compile_function(lambda i: i.graph.op("Gather", X, i, name="pick"), np.array(0))
    with pytest.raises(ge.KernelError, match=f"'pick'.*index {index} .* size 4") as raised:
        exe(index)
    assert isinstance(raised.value, IndexError)
    assert_same(exe(1), X[1])


def test_a_constant_index_out_of_range_is_the_same_error():
    with pytest.raises(IndexError, match="index 4"):
        compile_function(lambda x: x.graph.op("Gather", x, 4), X)(X)


def test_array_feature_extractor():
    indices = np.array([[2], [0]])
    check_op("ArrayFeatureExtractor", [X, indices], X[..., [2, 0]])
    check_op("ArrayFeatureExtractor", [X[0, 0], indices], X[0, :1, [2, 0]].T)
