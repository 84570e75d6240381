"""Counts the tiny calls that one thread makes in a second, and two. It prints them as JSON.

test_threads.py runs it on free-threaded Python. Its arguments are names from WORKLOADS.
"""

import itertools
import json
import sys
import threading
import time

import numpy as np

import ge_core as ge
import ge_core.onnx as ort

CALLS, ROUNDS = 200_000, 11


def _executor(shape):
    graph = ge.Graph()
    graph.output(graph.input("x", np.float32, shape) + 1)
    return graph.compile()


def _calls_of(function, lengths=(16,)):
    """Each thread has its own inputs, as a server's would, and reaches `function` by a closure."""

    def work():
        inputs = [np.ones(length, np.float32) for length in lengths]
        for x in itertools.islice(itertools.cycle(inputs), CALLS):
            y = function(x)
        assert np.array_equal(y, x + 1)

    return work


def _session():
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [16]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "x"], ["y"])], "add", [x], [y])
    session = ort.InferenceSession(helper.make_model(graph).SerializeToString())

    def work():
        feeds = {"x": np.ones(16, np.float32)}
        for _ in itertools.repeat(None, CALLS):
            (y,) = session.run(None, feeds)
        assert np.all(y == 2)

    return work


def _streams():
    def step(total, x):
        return total + x, total

    def work():
        stream, x = ge.Stream(step, np.zeros(16, np.float32)), np.ones(16, np.float32)
        for _ in itertools.repeat(None, CALLS):
            stream(x)
        assert np.all(stream.state == CALLS)

    return work


WORKLOADS = {
    "one Executor": lambda: _calls_of(_executor([16])),
    "changing sizes": lambda: _calls_of(_executor([None]), range(8, 24)),
    "ge.jit": lambda: _calls_of(ge.jit(lambda x: np.add(x, 1))),
    "ge.compile": lambda: _calls_of(ge.compile(lambda x: np.add(x, 1))),
    "InferenceSession.run": _session,
    "Streams of one step": _streams,
}


def calls_a_second(work, thread_count):
    finished = []
    threads = [
        threading.Thread(target=lambda: finished.append(work())) for _ in range(thread_count)
    ]
    start = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    seconds = time.perf_counter() - start
    assert len(finished) == thread_count, "a thread has failed"
    return thread_count * CALLS / seconds


def measure(name):
    work = WORKLOADS[name]()
    calls_a_second(work, 2)
    rounds = [(calls_a_second(work, 1), calls_a_second(work, 2)) for _ in range(ROUNDS)]
    return {"rounds": rounds, "has_gil": getattr(sys, "_is_gil_enabled", lambda: True)()}


if __name__ == "__main__":
    print(json.dumps({name: measure(name) for name in sys.argv[1:] or WORKLOADS}))
