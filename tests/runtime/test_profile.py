import json
import threading
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ge_core as ge
from ge_core import tuning
from ge_core.text import printable
from tests.support import AWKWARD_NAMES, PATIENCE, assert_same, reported, sample

X = sample(8, float)


def calls_of(profile):
    return {node.name: node.calls for node in profile.nodes}


def trace_of(profile, folder):
    profile.export_chrome_trace(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text("ascii"))


def spans_in(trace):
    return [event for event in trace["traceEvents"] if event["ph"] == "X"]


def chain_of(*functions, **options):
    graph = ge.Graph()
    value = graph.input("x")
    for position, (name, function) in enumerate(functions):
        with graph.group(position):
            value = graph.call(function, value, name=name)
    graph.output(value)
    return graph.compile(**options)


def test_it_counts_only_the_calls_inside_the_block():
    exe = chain_of(("first", abs), ("second", str))
    exe(1)
    with exe.profile() as profile:
        assert [exe(-1), exe(-2), exe.submit(-3).result(), *exe.map([-4])] == [*"1234"]
        assert calls_of(profile) == {"first": 4, "second": 4}
    exe(5)
    assert profile.calls == 4 and calls_of(profile) == {"first": 4, "second": 4}
    (operator,) = profile.operators
    assert operator[:3] == ("call", 2, 8)
    assert operator.seconds == pytest.approx(sum(node.seconds for node in profile.nodes))


def test_a_nodes_time_is_its_own_and_not_its_loops():
    slept = []

    def nap(x):
        start = time.perf_counter()
        time.sleep(0.01)
        slept.append(time.perf_counter() - start)
        return x

    def step(x, _):
        return ge.call(nap, x, like=x, name="nap"), None

    exe = ge.jit(lambda x: ge.scan(step, x, length=3)[0])
    start = time.perf_counter()
    with exe.profile() as profile:
        exe(X)
    (napping,) = (node for node in profile.nodes if node.name.endswith("/nap"))
    whole = time.perf_counter() - start
    assert napping.calls == 3
    assert 0.999 * sum(slept) <= napping.seconds <= sum(n.seconds for n in profile.nodes) <= whole


def formula(x):
    y = np.exp(x)
    return (y * x).sum()


@pytest.mark.parametrize(("size", "threads"), [(8, 1), (100_000, 1), (100_000, 2)])
def test_fused_nodes_keep_their_own_rows_and_source_lines(size, threads):
    exe, x = ge.jit(formula, threads=threads), sample(size, float)
    assert exe.explain(x).tasks[0].fused
    with exe.profile() as profile:
        assert_same([exe(x), exe(x)], [formula(x)] * 2, 1e-9)
    rows = {node.op: node for node in profile.nodes}
    assert rows["exp"].source[:] == (__file__, formula.__code__.co_firstlineno + 1)
    assert rows["multiply"].source.text == "return (y * x).sum()"
    assert {node.calls for node in profile.nodes} == {2}
    assert "test_profile.py:" in str(profile) and "y = np.exp(x)" in str(profile)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=5), min_size=1, max_size=4))
def test_bodies_count_each_trip_and_branch_over_all_plans(inputs):
    def step(x, flag):
        return ge.cond(flag, np.sin, np.cos, x), None

    exe = ge.jit(lambda flags: ge.scan(step, X, flags)[0], codegen="never")
    with exe.profile() as profile:
        for flags in inputs:
            exe(np.array(flags))
    taken = Counter("sin" if flag else "cos" for flags in inputs for flag in flags)
    counts = {row.op: row.calls for row in profile.operators if row.op != "Identity"}
    assert counts == {"loop": len(inputs), "switch": taken.total(), **taken}


def test_a_stream():
    stream = ge.Stream(lambda total, x: (np.hypot(total, x), None), 0.0)
    with stream.profile() as profile:
        stream(3.0)
        stream.scan(np.array([4.0, 12.0]))
    assert stream.state == 13
    assert [row.calls for row in profile.operators if row.op == "hypot"] == [3]


def test_failures_subscribers_and_out_are_as_without_it(probes):
    exe, events = ge.jit(lambda x, i: x[i] * np.ones(2)), []
    exe.subscribe(lambda event, node, error: events.append(event))
    out = np.empty(2)
    with exe.profile() as profile:
        with pytest.raises(IndexError):
            exe(X, 8)
        assert exe(X, 1, out=out) is out and (out == X[1]).all()
    assert profile.calls == events.count(ge.Event.RUN_END) == 2

    graph = ge.Graph()
    graph.call(ge.NativeKernel(probes.show_node), name="mine")
    native = graph.compile()
    with native.profile():
        seen = reported(native)
    assert seen == reported(native) and "mine" in seen


def test_one_profile_at_a_time_and_each_once():
    exe = chain_of(("only", abs))
    with pytest.raises(KeyError), exe.profile() as profile:
        with pytest.raises(ge.StateError, match="already being profiled"), exe.profile():
            pass
        raise KeyError
    with pytest.raises(ge.StateError, match="has ended"), profile:
        pass
    assert str(profile) == "0 calls, 0 ns in 0 nodes"
    with exe.profile() as second:
        exe(1)
    assert (profile.calls, second.calls) == (0, 1)


def test_the_trace_has_a_lane_for_each_thread(tmp_path):
    graph, meeting = ge.Graph(), threading.Barrier(2, timeout=PATIENCE)
    graph.output(graph.call(max, *(graph.call(meeting.wait, name=x) for x in "ab"), name="end"))
    exe = graph.compile(threads=2, scheduler="parallel")
    with exe.profile() as profile:
        assert exe() == 1
    trace = trace_of(profile, tmp_path)
    spans = {span["name"]: span for span in spans_in(trace)}
    lanes = {
        e["tid"]: e["args"]["name"] for e in trace["traceEvents"] if e["name"] == "thread_name"
    }
    assert {lanes[spans[x]["tid"]] for x in "ab"} == {"MainThread", "ge_core worker"}
    ends = [spans[x]["ts"] + spans[x]["dur"] for x in "ab"]
    assert max(spans[x]["ts"] for x in "ab") <= min(ends) <= max(ends) <= spans["end"]["ts"]


def test_a_thread_that_has_ended_keeps_its_lane(tmp_path):
    exe = chain_of(("only", abs))
    with exe.profile() as profile:
        for name in "abc":
            (thread := threading.Thread(target=exe, args=[1], name=name)).start()
            thread.join()
    events = trace_of(profile, tmp_path)["traceEvents"]
    assert [event["args"]["name"] for event in events if event["name"] == "thread_name"] == [*"abc"]


def test_many_callers_and_a_pipeline_that_outlives_it():
    exe = chain_of(("first", abs), ("second", str), threads=2)
    with exe.profile() as profile:
        callers = [threading.Thread(target=list, args=[map(exe, range(300))]) for _ in range(3)]
        for caller in callers:
            caller.start()
        assert [*exe.map(range(100))] == [*map(str, range(100))]
        for caller in callers:
            caller.join()
        assert calls_of(profile) == {"first": 1000, "second": 1000}
        results = exe.map(range(50), buffersize=8)
        next(results)
    del profile
    assert [*results] == [*map(str, range(1, 50))]


def test_a_full_trace_keeps_the_start_and_the_totals_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_SPANS", 10)
    exe = ge.jit(lambda x: ge.scan(lambda x, _: (np.sin(x), None), x, length=100)[0])
    with exe.profile() as profile:
        exe(X)
    trace = trace_of(profile, tmp_path)
    loop, *trips = spans_in(trace)
    assert (loop["cat"], len(trips), trace["otherData"]["events_left_out"]) == ("loop", 9, 91)
    assert all(loop["ts"] <= trip["ts"] <= loop["ts"] + loop["dur"] for trip in trips)
    assert sorted(calls_of(profile).values()) == [1, 100]


def test_names_stay_text(tmp_path):
    exe = chain_of(*((name, abs) for name in AWKWARD_NAMES))
    with exe.profile() as profile:
        exe(1)
    assert [span["name"] for span in spans_in(trace_of(profile, tmp_path))] == AWKWARD_NAMES
    for text in (str(profile), str(exe.explain(1))):
        assert text.replace("\n", "").isprintable()
        assert all(printable(name) in text for name in AWKWARD_NAMES)


def test_a_long_table_says_what_it_leaves_out():
    exe = chain_of(*((f"node {i}", abs) for i in range(tuning.MOST_PRINTED_NODES + 3)))
    with exe.profile() as profile:
        exe(1)
    assert "and 3 more" in str(profile)
