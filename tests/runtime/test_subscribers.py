import numpy as np
import pytest

import ge_core as ge

START, END = ge.Event.NODE_START, ge.Event.NODE_END


def three_in_a_chain():
    graph = ge.Graph()
    value = graph.input("x")
    for name, function in zip("abc", [abs, lambda x: 6 / x, int], strict=True):
        value = graph.call(function, value, name=name)
    graph.output(value)
    return graph.compile()


def subscribed(exe):
    events = []
    exe.subscribe(lambda *event: events.append(event))
    return events


def test_events_of_a_run():
    events = subscribed(exe := three_in_a_chain())
    assert exe(2) == 3
    nodes = [(event, name, None) for name in "abc" for event in (START, END)]
    assert events == [(ge.Event.RUN_START, None, None), *nodes, (ge.Event.RUN_END, None, None)]


def test_a_failure_ends_the_node_and_the_run():
    events = subscribed(exe := three_in_a_chain())
    with pytest.raises(ZeroDivisionError) as caught:
        exe(0)
    assert len(events) == 6
    assert events[4:] == [(END, "b", caught.value), (ge.Event.RUN_END, None, caught.value)]


def test_a_node_of_several_kernels_starts_and_ends_once():
    graph = ge.Graph()
    graph.output(graph.op("ReduceMean", graph.input("x", np.float32, [100_000]), name="mean"))
    events = subscribed(exe := graph.compile())
    assert exe(np.ones(100_000, np.float32)) == 1
    assert [event[:2] for event in events[1:-1]] == [(START, "mean"), (END, "mean")]


def test_order_and_changes_during_a_run():
    exe, log = three_in_a_chain(), []

    def once(event, node, error):
        log.append("once")
        if event is ge.Event.RUN_START:
            exe.unsubscribe(once)

    exe.subscribe(once)
    exe.subscribe(lambda *event: log.append("always"))
    assert exe(1) == exe(1)
    assert log == ["once", "always"] * 8 + ["always"] * 8
    with pytest.raises(ValueError, match="not subscribed"):
        exe.unsubscribe(once)


@pytest.mark.parametrize("when", ge.Event)
def test_a_subscribers_exception_ends_the_call(when):
    def fragile(event, node, error):
        if event is when:
            raise LookupError

    events = subscribed(exe := three_in_a_chain())
    exe.subscribe(fragile)
    with pytest.raises(LookupError):
        exe(1)
    assert events[-1][0] is ge.Event.RUN_END
    exe.unsubscribe(fragile)
    assert exe(1) == 6
