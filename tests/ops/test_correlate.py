import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ge_core as ge
from tests.support import DTYPES, assert_same, first_call_bytes, sample

FUNCTIONS = [np.convolve, np.correlate]


def whole_numbers(length, dtype, seed):
    values = sample(length, dtype, seed)
    return np.round(values) if values.dtype.kind in "fc" else values


@settings(max_examples=150)
@given(
    function=st.sampled_from(FUNCTIONS),
    mode=st.sampled_from(["valid", "same", "full"]),
    lengths=st.lists(st.sampled_from([1, 2, 3, 8, 33, 70, 300, 601]), min_size=2, max_size=2),
    dtypes=st.lists(st.sampled_from([*DTYPES, *"fd" * 8]), min_size=2, max_size=2),
    constant=st.sampled_from([None, 0, 1]),
    threads=st.sampled_from([1, 2]),
)
def test_it_equals_numpy(
    isa, tiny_slices, verified, function, mode, lengths, dtypes, constant, threads
):
    arrays = [*map(whole_numbers, lengths, dtypes, range(2))]

    def traced(*given):
        return function(*(arrays[i] if i == constant else given[i] for i in range(2)), mode)

    assert_same(ge.jit(traced, threads=threads)(*arrays), function(*arrays, mode))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_infinite_tap_meets_only_the_signal(isa, function):
    x, taps = np.ones(100), np.array([np.inf, 1, 2, 3])
    assert_same(ge.jit(lambda x, t: function(x, t, "full"))(x, taps), function(x, taps, "full"))


def test_threads_change_no_bit(isa, tiny_slices):
    x, taps = sample(5000), sample(700)
    assert_same(*(ge.jit(np.convolve, threads=n)(x, taps) for n in (1, 2)))


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.int32])
@pytest.mark.parametrize("constant", [True, False])
def test_memory_stays_near_the_signals_size(function, dtype, constant):
    x, taps = whole_numbers(200_000, dtype, 0), whole_numbers(400, dtype, 1)
    exe, results = ge.jit(lambda x, t: function(x, taps if constant else t, "same")), []
    assert first_call_bytes(lambda: results.append(exe(x, taps))) < 5 * x.nbytes
    assert_same(results[0], function(x, taps, "same"))


def test_taps_given_as_an_argument_take_one_pass():
    x, taps = sample(10_000), sample(400)
    tasks = ge.jit(lambda x, t: np.correlate(x, t, "same")).explain(x, taps).tasks
    assert [task.kernels for task in tasks if task.kernels] == [("correlate",)]


@pytest.mark.parametrize("constant", [True, False])
def test_a_product_with_sliding_windows_unfolds_nothing(constant):
    x, taps = whole_numbers(200_000, np.float32, 0), whole_numbers(400, np.float32, 1)

    def filtered(x, t):
        return np.lib.stride_tricks.sliding_window_view(x, 400) @ (taps if constant else t)

    exe, results = ge.jit(filtered), []
    assert first_call_bytes(lambda: results.append(exe(x, taps))) < 5 * x.nbytes
    assert_same(results[0], np.correlate(x, taps))
