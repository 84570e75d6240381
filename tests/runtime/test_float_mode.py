"""Every thread works in the floating-point mode of the caller."""

import threading

import numpy as np
import pytest

import ge_core as ge
from tests.support import PATIENCE, assert_same

TINY = np.float32(1e-30)


def symptoms():
    """Whether this thread flushes to zero, and whether it rounds upward."""
    with np.errstate(all="ignore"):
        return bool(TINY * np.float32(1e-10) == 0), bool(np.float32(1) + TINY > 1)


@pytest.fixture(params=["flush_to_zero", "round_upward"])
def switch(request, thread_probes):
    function = getattr(thread_probes, request.param)
    yield function
    function(False)


def in_parallel():
    graph, barrier = ge.Graph(), threading.Barrier(2, timeout=PATIENCE)
    for _ in range(2):
        graph.output(graph.call(lambda: (barrier.wait(), symptoms())[1]))
    return graph.compile(threads=2, scheduler="parallel")


def submitted():
    exe = in_parallel()
    return lambda: exe.submit().result(PATIENCE)


def mapped():
    graph, barrier = ge.Graph(), threading.Barrier(2, timeout=PATIENCE)

    def stage(meets_at, item):
        if item == meets_at:
            barrier.wait()
        return symptoms()

    item = graph.input("item")
    for group in (0, 1):
        with graph.group(group):
            graph.output(graph.call(stage, 1 - group, item))
    exe = graph.compile(threads=2)
    return lambda: [seen for pair in exe.map(range(2)) for seen in pair]


@pytest.mark.parametrize("make", [in_parallel, submitted, mapped])
def test_workers_follow_each_change(switch, make):
    run = make()
    for is_on in (False, True, False):
        switch(is_on)
        expected = symptoms()
        assert {*run()} == {expected} and symptoms() == expected and any(expected) == is_on


def test_slices_of_built_in_kernels(switch):
    x = np.linspace(1e-21, 1e-19, 2_000_000, dtype=np.float32)
    shared, alone = (ge.jit(lambda x: x * x, threads=n, scheduler="parallel") for n in (2, 1))
    shared(x)
    switch(True)
    expected = alone(x).view(np.uint32)
    for _ in range(20):
        assert_same(shared(x).view(np.uint32), expected)
