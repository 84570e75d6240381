import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import check_op, sample

X = sample((2, 3, 1, 4))


@pytest.mark.parametrize(
    ("op", "constants", "attrs", "expected"),
    [
        ("Identity", [], {}, X),
        ("Reshape", [[0, -1]], {}, X.reshape(2, 12)),
        ("Reshape", [[3, 2, 2, 2]], {}, X.reshape(3, 2, 2, 2)),
        ("Reshape", [[2, 3, 2, 2]], {}, X.reshape(2, 3, 2, 2)),
        ("Flatten", [], {"axis": 4}, X.reshape(24, 1)),
        ("Flatten", [], {"axis": -1}, X.reshape(6, 4)),
        ("Squeeze", [], {}, X.squeeze()),
        ("Squeeze", [], {"axes": [-2], "opset": 11}, X.squeeze()),
        ("Unsqueeze", [[5, 0]], {}, X[None, ..., None]),
        ("Transpose", [], {}, X.T),
        ("Transpose", [], {"perm": [1, 3, 0, 2]}, X.transpose(1, 3, 0, 2)),
        ("Expand", [[2, 1, 1, 5, 1]], {}, np.broadcast_to(X, (2, 2, 3, 5, 4))),
        ("Shape", [], {"start": -2}, np.array([1, 4])),
        ("Size", [], {}, np.array(24)),
    ],
)
def test_layout_operators(op, constants, attrs, expected):
    check_op(op, [X], expected, constants, **attrs)


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize("shape", [(3, 9), (2, 3, 40), (8, 100), (9, 100), (3, 30_000)])
def test_few_long_planes_interleave(shape, dtype):
    x = sample(shape, dtype)
    check_op(
        "Transpose", [x], x.swapaxes(-1, -2), perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    )


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat(axis, dtype):
    parts = [sample((3, 3, 3), dtype, n).take(range(n), axis) for n in (2, 0, 1, 3)]
    check_op("Concat", parts, np.concatenate(parts, axis), axis=axis)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 11), st.integers(0, 11)), max_size=3),
    st.sampled_from(["constant", "reflect", "edge", "wrap"]),
)
def test_pad_matches_numpy_even_past_the_size_of_the_axis(axes, mode):
    x, widths = sample([axis[0] for axis in axes]), [axis[1:] for axis in axes]
    pads = [before for before, _ in widths] + [after for _, after in widths]
    check_op("Pad", [x], np.pad(x, widths, mode) if axes else x, [pads], mode=mode)


def test_pad_with_a_value_chosen_axes_and_cropping():
    x = np.arange(6).reshape(2, 3)
    check_op("Pad", [x], np.array([[1, 2, 9], [4, 5, 9]]), [[-1, 1], 9, [-1]])
    check_op("Pad", [x], np.array([[1, 2, 1], [4, 5, 4]]), [[-1, 1], None, [1]], mode="reflect")
    check_op("Pad", [x], np.full((2, 2), 9), [[-4, 3], 9, [1]])
    check_op("Pad", [x[0] * 1.0], np.array([7.0, 0, 1, 2]), opset=10, pads=[1, 0], value=7.0)
