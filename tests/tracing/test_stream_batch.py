"""ge.StreamBatch, against as many Streams."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ge_core as ge
from tests.support import assert_same, sample
from tests.tracing.compare import assert_identical

SIZE = 5


def tracker(state, x):
    level, count = state["level"], state["count"] + 1
    if x[0] > 0:
        level = 0.9 * level + x.sum()
    past = np.concatenate([x, state["past"][:-2]])
    return {"level": level, "count": count, "past": past, "name": None}, (level * count, past)


TRACKER = {"level": 0.0, "count": 0, "past": np.zeros(6, np.float32), "name": None}


def total(state, x):
    return state + x, state + x


def inverse(state, x):
    return state + 1, np.linalg.inv(x)


SLOTS = st.none() | st.lists(st.integers(0, SIZE - 1), unique=True)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["call", "scan", "reset"]), SLOTS), max_size=8))
def test_each_slot_is_a_stream(actions):
    batch = ge.StreamBatch(tracker, TRACKER, SIZE)
    streams = [ge.Stream(tracker, TRACKER) for _ in range(SIZE)]
    for seed, (action, slots) in enumerate(actions):
        named = [streams[slot] for slot in (range(SIZE) if slots is None else slots)]
        xs = sample((3, len(named), 2), np.float32, seed)
        if action == "reset":
            batch.reset(slots)
            for stream in named:
                stream.reset()
        elif action == "call":
            ys = batch(xs[0], slots)
            for row, stream in enumerate(named):
                assert_same([y[row] for y in ys], [*map(np.float32, stream(xs[0, row]))], 1e-6)
        else:
            ys = batch.scan(xs, slots=slots)
            for row, stream in enumerate(named):
                assert_same([y[:, row] for y in ys], stream.scan(xs[:, row]), 1e-6)
    for key in ("level", "count", "past"):
        np.testing.assert_allclose(batch.state[key], [x.state[key] for x in streams], 1e-6, 1e-6)


def test_a_python_number_takes_its_dtype_from_the_first_step_only():
    for dtypes in [(np.float32, np.float32), (np.float64, np.float32), (np.int8, np.int8)]:
        batch, stream = ge.StreamBatch(total, 0, 2), ge.Stream(total, 0)
        for dtype in dtypes:
            assert_identical(batch(np.ones(1, dtype), [1])[0], stream(dtype(1)))
        assert_same(batch.state, np.array([0, 2], dtypes[0]))


@pytest.mark.parametrize(
    ("slots", "text"),
    [
        ([1, 1], "slot 1 is repeated"),
        ([0, -1], "slot -1 is out of range"),
        ([0, 3], "slot 3 is out of range"),
        (np.array([0, 2**63], np.uint64), "out of range"),
        ([0, 2**70], "integers"),
        ([0.0, 1.0], "integers"),
        ([[0], [1]], "integers"),
        ([[0], 1], "integers"),
        ([True, False], "flatnonzero"),
        ("01", "integers"),
    ],
)
def test_bad_slots(slots, text):
    batch = ge.StreamBatch(total, 0.0, 3)
    batch(np.ones(3))
    for use in (lambda: batch(np.ones(2), slots), lambda: batch.reset(slots)):
        with pytest.raises(ge.InputError, match=text):
            use()
    assert_same(batch.state, np.ones(3))


@pytest.mark.parametrize(
    "slots", [(2, 0), range(2, -1, -2), np.array([2, 1, 0], ">u2")[::2], {2: "a", 0: "b"}.keys()]
)
def test_slots_in_any_form(slots):
    batch = ge.StreamBatch(total, 0.0, 3)
    batch(np.array([1.0, 2.0]), slots)
    assert_same(batch.state, np.array([2.0, 0, 1]))
    batch.reset(np.int64(2))
    assert_same(batch.state, np.array([2.0, 0, 0]))


@pytest.mark.parametrize("init", [0.0, None])
def test_there_is_a_row_for_each_slot(init):
    batch = ge.StreamBatch(lambda state, x: (state, x), init, 3)
    for slots, count in [(None, 3), ([0], 1)]:
        with pytest.raises(ge.InputError, match=f"xs has 2 rows, but slots has {count}"):
            batch(np.ones(2), slots)


@pytest.mark.parametrize("slots", [None, [2, 0, 1]])
def test_a_failed_call_changes_no_slot(slots):
    batch = ge.StreamBatch(inverse, 0, 3)
    xs = np.stack([np.eye(2), np.zeros((2, 2)), np.eye(2)])
    with pytest.raises(np.linalg.LinAlgError, match="in row 1") as caught:
        batch(xs, slots)
    assert ("that row is slot 0" in caught.value.__notes__) == bool(slots)
    with pytest.raises(np.linalg.LinAlgError, match="in row 1"):
        batch.scan(np.stack([xs + np.eye(2), xs]), slots=slots)
    assert_same(batch.state, np.zeros(3, int))


def test_a_nan_stays_in_its_row():
    weights = sample((40, 40))

    def step(h, x):
        h = np.tanh(h @ weights + x)
        return h / h.max(), h.sum()

    clean, dirty = (ge.StreamBatch(step, np.zeros(40, np.float32), 13) for _ in range(2))
    xs = sample((4, 13, 40))
    expected = clean.scan(xs)
    xs[0, 5, 7], others = np.nan, np.arange(13) != 5
    got = dirty.scan(xs)
    assert np.isnan(got[:, 5]).all()
    assert_same(got[:, others], expected[:, others])


def test_results_and_states_belong_to_the_caller():
    def step(state, x):
        return (state[0] + x,) * 2, state[0] + x

    batch = ge.StreamBatch(step, (np.zeros(2),) * 2, 2)
    ys, state, twin = batch(np.ones((2, 2))), batch.state, copy.copy(batch)
    batch(np.ones((1, 2)), [0])
    batch.reset([1])
    assert_same([ys, *state, *twin.state], [np.ones((2, 2))] * 5)
    batch.state = state
    batch.reset([0])
    assert_same(state[0], np.ones((2, 2)))
    with pytest.raises(ge.InputError, match="state"):
        batch.state = (np.ones((3, 2)),) * 2


def test_no_inputs_no_ticks_and_no_slots():
    counter = ge.StreamBatch(lambda n, _: (n + 1, n), 0, 2)
    assert_same(counter(slots=[1]), np.array([0]))
    assert_same(counter.scan(None, 2), np.array([[0, 1], [1, 2]]))
    assert_same(ge.StreamBatch(total, 0.0, 2).scan(np.ones((0, 2))), np.ones((0, 2)))
    assert_same(ge.StreamBatch(total, 0.0, 0)(np.ones(0)), np.ones(0))


def test_a_call_with_no_steps_decides_no_dtype():
    batch, stream, large = ge.StreamBatch(total, 0, 2), ge.Stream(total, 0), np.full(2, 2**53 + 1)
    batch(np.array([]), slots=[])
    batch.scan(np.ones((0, 2)))
    batch.scan(np.ones((3, 0)), slots=[])
    stream.scan(np.array([]))
    assert_same(batch(large), large)
    assert_same(stream.scan(large[:1]), large[:1])


def test_a_compiled_step_is_told_to_copy_its_input():
    @ge.compile
    def step(state, x):
        x *= 2
        return state, x

    with pytest.raises(ge.GraphError, match=r"argument xs; write to a \.copy"):
        ge.StreamBatch(step, 0.0, 2)(np.ones((2, 2)))


def test_the_state_keeps_its_shape():
    batch = ge.StreamBatch(lambda past, x: (np.append(past, x), x), np.zeros(1), 2)
    with pytest.raises(ge.GraphError, match="must keep its shape"):
        batch(np.ones(2))


def test_a_compiled_step_sees_changes_and_cannot_write_to_what_slots_share():
    settings = {"gain": 1.0}
    batch = ge.StreamBatch(ge.compile(lambda s, x: (s, x * settings["gain"])), None, 2)
    for settings["gain"] in (1.0, 2.0, 3.0):
        assert_same(batch(np.ones(2)), np.full(2, settings["gain"]))
    writer = ge.compile(lambda s, x: (s, settings.update(gain=x)))
    with pytest.raises(ge.GraphError, match="all the rows of a batch share"):
        ge.StreamBatch(writer, None, 2)(np.ones(2))


def test_calls_from_threads_take_turns():
    batch = ge.StreamBatch(total, 0.0, 4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: batch(np.ones(2), [i % 4, (i + 1) % 4]), range(400)))
    assert_same(pickle.loads(pickle.dumps(batch)).state, np.full(4, 200.0))


@pytest.mark.parametrize(
    "step",
    [lambda n, x: (n + 1, x[: n + 1].sum()), lambda n, x: (n + 1, x * {0: 2, 1: 3, 2: 5}[n])],
)
def test_steps_that_need_the_value_of_their_state(step):
    xs = sample((3, 2, 4))
    expected = np.stack([ge.Stream(step, 0).scan(xs[:, slot]) for slot in range(2)], 1)
    assert_same(ge.StreamBatch(step, 0, 2).scan(xs), expected, 1e-6)
    assert_same([*map(ge.StreamBatch(step, 0, 2), xs)], expected, 1e-6)


def test_the_first_step_gets_a_python_number_exactly():
    batch = ge.StreamBatch(lambda last, x: (x, last - 2**24), 2**24 + 1, 2)
    assert_same(batch(np.ones(2, np.float32)), np.array([1, 1]))


def test_a_python_number_never_wraps():
    batch, xs = ge.StreamBatch(lambda last, x: (x, None), 1000, 2), np.ones((1, 2), np.int8)
    for use in (lambda: batch(xs[0, :1], [0]), lambda: batch.scan(xs)):
        with pytest.raises(OverflowError):
            use()
    assert_same(batch.state, np.array([1000, 1000]))


def test_a_saved_state_fits_a_new_batch():
    old, new = (ge.StreamBatch(total, 0.0, 2) for _ in range(2))
    old(np.ones(2, np.float32))
    new.state = old.state
    assert_same(new(np.ones(2, np.float32)), np.float32([2, 2]))


def test_a_failure_that_all_slots_share_keeps_its_type():
    inverses, matrices = ge.vmap(np.linalg.inv), np.arange(3.0, -1, -1).reshape(4, 1, 1)
    batch = ge.StreamBatch(lambda s, x: (s, x + inverses(matrices).sum()), None, 9)
    with pytest.raises(np.linalg.LinAlgError):
        batch(np.ones(2), [4, 5])


@pytest.mark.parametrize(
    "make", [partial(ge.Stream, total, 0.0), partial(ge.StreamBatch, total, 0.0, 2)]
)
def test_traced_code_steps_a_stream_once_for_each_call(make):
    stream, x = make(), np.ones(2)
    with pytest.raises(ge.GraphError, match="can't be part of a Graph"):
        stream(ge.Graph().input("x", np.float64, [2]))
    with pytest.warns(RuntimeWarning, match="Python kernel"):
        assert_same(ge.compile(lambda x: stream(x))(x), x)
        assert_same(ge.jit(lambda x: stream(x))(x), 2 * x)
        assert_same(ge.vmap(stream)(np.ones((2, 2))), np.stack([3 * x, 4 * x]))
    assert_same(stream.state, 4 * x)
