import functools
import heapq
import math
import random

import numpy as np
import pytest

import ge_core as ge
from tests.support import assert_same, sample

SCHEDULERS = ["auto", "sequential", "topological", "priority"]


def expected_order(data, control, priorities, scheduler):
    if scheduler == "auto" and all(priority is None for priority in priorities):
        return list(range(len(data)))
    ranks = [math.inf if p is None or scheduler == "topological" else p for p in priorities]
    watchers = [[] for _ in data]
    for links in (data, control):
        for node, parents in enumerate(links):
            for parent in parents:
                watchers[parent].append(node)
    waiting = [len(a) + len(b) for a, b in zip(data, control, strict=True)]
    ready = sorted((ranks[n], (-1, n), n) for n, count in enumerate(waiting) if not count)
    order = []
    while ready:
        order.append(node := heapq.heappop(ready)[2])
        for place, watcher in enumerate(watchers[node]):
            waiting[watcher] -= 1
            if not waiting[watcher]:
                heapq.heappush(ready, (ranks[watcher], (len(order), place), watcher))
    return order


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("seed", range(25))
def test_random_dags_fire_in_order_before_and_after_a_failure(probes, scheduler, seed):
    rng = random.Random(seed)
    count = rng.randint(1, 60)
    log = np.zeros(2 + count, np.int64)
    natives = [rng.random() < 0.5 for _ in range(count)]
    data, control = (
        [rng.choices(range(n), k=rng.randint(0, min(n, 3))) for n in range(count)] for _ in "ab"
    )
    data = [[] if native else parents for native, parents in zip(natives, data, strict=True)]
    priorities = [rng.choice([None, -1, 2, 2.5]) if seed % 3 else None for _ in range(count)]

    def in_python(node, *inputs):
        assert inputs == tuple(None if natives[parent] else parent for parent in data[node])
        log[2 + log[0]] = node
        log[0] += 1
        if node == log[1]:
            raise ge.KernelError("on purpose")
        return node

    graph, values = ge.Graph(), []
    for node in range(count):
        kernel = functools.partial(in_python, node)
        if natives[node]:
            user_data = np.array([log.ctypes.data, node])
            kernel = ge.NativeKernel(probes.log_firing, user_data=user_data)
        inputs, after = ([values[n] for n in links[node]] for links in (data, control))
        options = {"after": after, "priority": priorities[node], "name": f"n{node}"}
        values.append(graph.call(kernel, *inputs, **options))
    exe, order = (
        graph.compile(scheduler=scheduler),
        expected_order(data, control, priorities, scheduler),
    )

    for subscribed in (False, True):
        if subscribed:
            exe.subscribe(lambda *event: None)
        log[:2] = 0, (failing := rng.randrange(count))
        with pytest.raises(ge.KernelError, match=f"'n{failing}'"):
            exe()
        assert log[2 : 2 + log[0]].tolist() == order[: order.index(failing) + 1]
        for _ in range(2):
            log[:2] = 0, -1
            exe()
            assert log[2:].tolist() == order


@pytest.mark.parametrize(
    ("scheduler", "order"),
    [*((name, "aabbcc") for name in ("auto", "sequential", "priority")), ("topological", "cbacba")],
)
def test_priorities_go_chain_by_chain_and_the_queue_level_by_level(scheduler, order):
    graph, log = ge.Graph(), []
    for letter, priority in zip("cba", [3, 2, 1], strict=True):
        first = graph.call(log.append, letter, priority=priority)
        graph.call(log.append, letter, after=first, priority=priority)
    graph.compile(scheduler=scheduler)()
    assert "".join(log) == order


BETWEEN = {
    "a view": lambda g, x, first: g.op("Transpose", x, after=first),
    "a constant": lambda g, x, first: g.op("Neg", 1.0, after=first),
    "a shape": lambda g, x, first: g.op("Shape", x, after=first),
    "a fusable node": lambda g, x, first: g.op("Relu", x @ x, after=first),
    "a fused product": lambda g, x, first: g.op("Relu", g.op("MatMul", x, x, after=first)),
    "a product that is read": lambda g, x, first: [
        y := g.op("MatMul", x, x, after=first),
        g.output(y + 1),
    ][0],
}


@pytest.mark.parametrize("between", BETWEEN)
def test_after_holds_through_nodes_that_could_vanish(between):
    graph, log = ge.Graph(), []
    first = graph.call(log.append, 1, priority=9)
    middle = BETWEEN[between](graph, graph.input("x", np.float32, (2, 2)), first)
    graph.call(log.append, 2, after=[middle], priority=0)
    graph.compile(scheduler="priority")(sample((2, 2)))
    assert log == [1, 2]


def test_watchers_wake_by_output_then_control():
    graph, log = ge.Graph(), []
    a, b = graph.call(lambda: (0, 0), like=[(int, ())] * 2)
    graph.call(log.append, "control", after=a)
    graph.call(lambda _: log.append("second"), b)
    graph.call(lambda _: log.append("first"), a)
    graph.compile(scheduler="topological")()
    assert log == ["first", "second", "control"]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_deep_graph_and_an_empty_one(scheduler):
    assert ge.Graph().compile(scheduler=scheduler)() is None
    graph = ge.Graph()
    value = graph.input("n")
    for _ in range(30_000):
        value = graph.call(int.__add__, value, 1, priority=1)
    graph.output(value)
    assert graph.compile(scheduler=scheduler)(0) == 30_000


def test_priorities_keep_the_arena_safe():
    graph, x = ge.Graph(), sample(64)
    given, rng = graph.input("x", x.dtype, x.shape), random.Random(0)
    for scale in range(20):
        scaled = graph.op("Mul", given, scale, priority=rng.random())
        graph.output(graph.op("Add", graph.op("Neg", scaled, priority=rng.random()), given))
    assert_same(graph.compile(scheduler="priority")(x), [x - x * scale for scale in range(20)])
