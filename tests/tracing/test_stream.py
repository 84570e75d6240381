import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, sample

XS, TABLE = sample((7, 2), float), np.arange(4.0)


def smooth(state, x):
    level = 0.5 * state["level"] + x
    return {"level": level, "count": state["count"] + 1}, (level, level[0] > 0)


def fresh():
    return ge.Stream(smooth, {"level": np.zeros(2), "count": 0})


def test_calls_and_scans_of_any_length_agree():
    one, many = fresh(), fresh()
    expected = [np.array(ys) for ys in zip(*map(one, XS), strict=True)]
    pieces = [many.scan(part) for part in (XS[:2], XS[:0], np.asfortranarray(XS[2:]))]
    assert_same([np.concatenate(ys) for ys in zip(*pieces, strict=True)], expected)
    assert_same(many.state["level"], one.state["level"])
    assert many.state["count"] == one.state["count"] == 7 and type(many.state["count"]) is int
    assert many._program is one._program
    for length in range(8, 40):
        many.scan(sample((length, 2), float))
    assert len(many._step._cache.plans()) <= 6


def test_state_is_a_snapshot_and_can_be_set_reset_and_copied():
    start = {"level": np.ones(2), "count": 0}
    stream = ge.Stream(smooth, start)
    start["level"][:] = 9
    stream.state["level"][:] = 9
    stream(np.zeros(2))[0][:] = 9
    twins = stream.copy(), copy.copy(stream), copy.deepcopy(stream)
    stream.state = {"count": 5, "level": [2, 4]}
    assert stream(np.zeros(2))[0].tolist() == [1, 2]
    assert [twin(np.zeros(2))[0].tolist() for twin in twins] == [[0.25] * 2] * 3
    stream.reset()
    assert_same(stream.state["level"], np.ones(2))
    for wrong in ({"level": [1, 2]}, {"level": np.zeros(2, "f4"), "count": 0}):
        with pytest.raises(ge.InputError, match="state"):
            stream.state = wrong


def test_a_failed_call_or_scan_leaves_the_state():
    stream = ge.Stream(lambda total, i: (total + TABLE[i], None), 0.0)
    assert stream(3) is None
    for failing in (lambda: stream(9), lambda: stream.scan(np.array([1, 2, 9, 1]))):
        with pytest.raises(IndexError):
            failing()
        assert stream.state == 3
    with pytest.raises(ge.InputError, match="first axis"):
        stream.scan([1, 2])


def test_a_stream_with_no_input_and_a_growing_state():
    stream = ge.Stream(
        lambda seen, _: (np.concatenate([seen, seen.sum(keepdims=True)]), seen[-1]), np.ones(1)
    )
    assert [stream(), *stream.scan(None, 4)] == [1, 1, 2, 4, 8] and len(stream.state) == 6


def test_calls_take_turns():
    weights = sample((200, 200), float)
    stream = ge.Stream(lambda n, x: (n + 1, (n, x @ weights)), 0)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: stream(weights)[0], range(100))) == [*range(100)]


def test_a_step_cannot_call_its_own_stream():
    def again():
        streams[0]()

    streams = [ge.Stream(lambda n, _: (n, ge.call(again)), 0)]
    with pytest.raises(ge.StateError, match="its own step"):
        streams[0]()


def test_streams_share_plans_only_while_the_step_means_the_same():
    def step(state, x):
        return state, ge.cond(x > 0, lambda: gain * x, lambda: x)

    streams = []
    for value in (1.0, 1.0, 2.0):
        gain = value
        streams.append(ge.Stream(step, 0.0))
        assert streams[-1](1.0) == streams[-1].scan(np.ones(1))[0] == value
    assert streams[0]._program is streams[1]._program is not streams[2]._program


def test_a_step_keeps_the_states_dtype():
    with pytest.raises(ge.GraphError, match="keep its dtype"):
        ge.Stream(lambda total, x: (total + x, None), np.zeros(2, "f4"))(np.ones(2))
