import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.graph import constants
from ge_core.graph.constants import shared_array

# On both sides of the size at which constants are looked up in another way.
LENGTHS = [0, 1, tuning.KEYED_CONSTANT_BYTES // 8, tuning.KEYED_CONSTANT_BYTES // 8 + 1]


@pytest.mark.parametrize("length", LENGTHS)
def test_equal_constants_share_an_array_whatever_their_layout(length):
    data = np.arange(length, dtype=float)
    first = shared_array(data)
    assert first.flags.c_contiguous and first.flags.aligned and not first.flags.writeable
    assert np.array_equal(first, data) and not np.shares_memory(first, data)
    for same in (data.copy(), data.astype(">f8"), data.repeat(2)[::2], data.tolist()):
        assert shared_array(same) is first
    for other in (data.view(np.int64), data[None]):
        assert shared_array(other) is not first


@pytest.mark.parametrize("length", LENGTHS[1:])
def test_a_constant_is_read_when_its_node_is_made(length):
    graph, data = ge.Graph(), np.ones(length)
    x = graph.input("x", float, (length,)) + data
    data[-1] = 10
    x = graph.op("Add", x + data, data)
    data[-1] = 100
    graph.output(x)
    assert graph.compile()(np.zeros(length))[-1] == 21


def test_zeros_of_either_sign_are_different_constants():
    results = ge.jit(lambda x: (x * 0.0, x * -0.0))(np.ones(1))
    assert np.signbit(results).ravel().tolist() == [False, True]


@pytest.mark.parametrize("dtype", [object, "U1", "T", "M8[s]"])
def test_an_array_of_another_dtype_is_refused(dtype):
    with pytest.raises(ge.GraphError, match="is not supported"):
        shared_array(np.zeros(2, dtype))


def test_an_unused_constant_is_forgotten():
    before = {*constants._ARRAYS}
    shared_array(np.array([1234.5, 6789.25]))
    assert {*constants._ARRAYS} <= before
