import array
import ctypes

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, compile_function, sample

X = sample((3, 4))


def doubler(dtype=np.float32, shape=("rows", 4)):
    graph = ge.Graph()
    x = graph.input("signal", dtype, shape)
    graph.output(x + x)
    return graph.compile()


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


class OnlyArrayMethod:
    def __array__(self, dtype=None, copy=None):
        return X


class Subclass(np.ndarray):
    pass


FORMS = {
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "fortran": np.asfortranarray(X),
    "unaligned": unaligned(X),
    "read-only": np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "byte-swapped": X.astype(X.dtype.newbyteorder()),
    "all of those": unaligned(X.T.astype(X.dtype.newbyteorder())).T,
    "dtype with metadata": X.view(np.dtype(np.float32, metadata={"unit": "V"})),
    "subclass": X.view(Subclass),
    "masked, with nothing masked": np.ma.array(X),
    "memoryview": memoryview(X),
    "strided memoryview": memoryview(np.asfortranarray(X)),
    "ctypes": (ctypes.c_float * 4 * 3).from_buffer_copy(X),
    "dlpack": OnlyDLPack(X),
    "__array__": OnlyArrayMethod(),
    "list": X.tolist(),
    "tuple of rows": tuple(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_an_array_gives_the_same_result(form):
    result = doubler()(FORMS[form])
    assert type(result) is np.ndarray
    assert_same(result, X + X)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (np.float32, 1.5, 3),
        (np.float32, 2, 4),
        (np.float32, 2**70, 2.0**71),
        (np.float32, np.float64(1.5), 3),
        (np.float32, np.float32(1.5), 3),
        (np.float32, np.array(1.5, np.float32), 3),
        (np.float32, [], []),
        (np.float32, np.empty((0, 2), np.float32), np.empty((0, 2))),
        (np.float32, np.broadcast_to(np.float32(1), 3), [2, 2, 2]),
        (np.float32, array.array("f", [1, 2]), [2, 4]),
        (np.int64, True, 2),
        (np.int64, range(3), [0, 2, 4]),
        (np.int64, [], []),
        (np.int64, np.array([1], np.longlong), [2]),
        (np.uint8, b"\1\2", [2, 4]),
        (np.uint64, [1, 2**64 - 1], [2, 2**64 - 2]),
        (np.complex64, [1j, 2], [2j, 4]),
    ],
)
def test_scalars_lists_and_buffers(dtype, value, expected):
    assert_same(doubler(dtype, None)(value), np.array(expected, dtype))


@pytest.mark.parametrize(
    ("value", "got"),
    [
        (X.astype(np.float64), r"float64\[3, 4\]"),
        (X.astype(np.int32), r"int32\[3, 4\]"),
        (X.astype(object), r"object\[3, 4\]"),
        (X[0], r"float32\[4\]"),
        (X[:, :3], r"float32\[3, 3\]"),
        (1.0, r"float32\[\]"),
        (memoryview(X.astype(np.float64)), "float64"),
        (OnlyDLPack(X.astype(np.float64)), "float64"),
        (np.ma.masked_less(X, 0), "a masked array"),
        ([[1, 2, 3, 4], [1]], "a list that can't be read"),
        ([["1", "2", "3", "4"]], "a list of <U1"),
        ([[1j, 2, 3, 4]], "a list of complex128"),
        ([[None] * 4], "a list of object"),
        ("1234", "a str"),
        ({}, "a dict"),
        (None, "None"),
    ],
)
def test_a_wrong_input_is_named_with_what_was_expected_and_what_came(value, got):
    exe = doubler()
    with pytest.raises(ge.InputError, match=rf"'signal' must be float32\[rows, 4\], got {got}"):
        exe(value)
    assert_same(exe(X), X + X)


@pytest.mark.parametrize("value", [1.5, [1.0], 256, -1, [2**70], np.int64(300)])
def test_numbers_are_never_truncated_or_wrapped(value):
    with pytest.raises(ge.InputError, match="'signal' must be uint8"):
        doubler(np.uint8, None)(value)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing input 'x0', 'x1'"),
        ((X,), {}, "missing input 'x1'"),
        ((X, X, X), {}, "got 3 arguments"),
        ((X,), {"z": X}, "unknown input 'z'"),
        ((X, X), {"self": X}, "unknown input 'self'"),
        ((X,), {"x0": X}, "'x0' was given twice"),
    ],
)
def test_missing_and_unknown_inputs(args, kwargs, message):
    with pytest.raises(ge.InputError, match=message):
        compile_function(np.subtract, X, X)(*args, **kwargs)


def test_inputs_by_position_or_name():
    exe, y = compile_function(np.subtract, X, X), X * 3
    for result in (exe(X, y), exe(X, x1=y), exe(x1=y, x0=X), exe(X, y, out=None)):
        assert_same(result, X - y)


def test_equal_dimension_names_do_not_force_equal_sizes():
    graph = ge.Graph()
    graph.output(graph.input("a", "f", ["n"]) + graph.input("b", "f", ["n"]))
    exe = graph.compile()
    assert_same(exe([1], [1, 2]), np.float32([2, 3]))
    with pytest.raises(ge.GraphError, match=r"\[3\] and \[2\] don't broadcast"):
        exe([1, 2, 3], [1, 2])
