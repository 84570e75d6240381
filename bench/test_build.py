"""Building and compiling large graphs. Each one of a million nodes has a process to itself."""

import graphlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
import timeit

import numpy as np
import pytest

from bench import dags
from ge_core import Executor, Graph
from ge_core.text import duration

MILLION = 1_000_000
ROUNDS = 3
CHAIN = 10_000
ROWS = 1 + np.random.default_rng(0).random((CHAIN, 16), np.float32) / CHAIN
# Each adds node `i` of a chain to a graph.
LINKS = {
    "x * array": lambda graph, x, i: x * ROWS[0],
    "x * new array": lambda graph, x, i: x * ROWS[i],
    "x * number": lambda graph, x, i: x * 1.01,
    "g.op": lambda graph, x, i: graph.op("Mul", x, ROWS[0]),
}


def count_inputs(*inputs):
    return len(inputs)


def with_graphlib(parents):
    sorter = graphlib.TopologicalSorter()
    for node, sources in enumerate(parents):
        sorter.add(node, *sources)
    return list(sorter.static_order())


def with_ge_core(parents, threads=1):
    graph, values = Graph(), []
    for sources in parents:
        values.append(graph.call(count_inputs, *map(values.__getitem__, sources)))
    graph.output(values[-1])
    return graph.compile(threads=threads)


def measure_here(side, shape, count, *threads):
    parents = dags.SHAPES[shape](int(count))
    start = time.perf_counter()
    built = globals()[side](parents, *map(int, threads))
    figures = {"seconds": time.perf_counter() - start}
    if isinstance(built, Executor):
        assert built() == len(parents[-1])
        figures["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        figures["data"] = built._cache.plans()[-1].blueprint.block_bytes / len(
            parents
        )  # explain is slow
    print(json.dumps(figures), flush=True)
    os._exit(0)  # freeing it all would take seconds


def measure(*arguments):
    command = [sys.executable, "-m", "bench.test_build", *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's unit")
@pytest.mark.parametrize("shape", dags.SHAPES)
def test_a_million_nodes(record, shape):
    sides = [("with_ge_core", MILLION), ("with_graphlib", MILLION), ("with_ge_core", MILLION // 10)]
    rounds = [[measure(side, shape, count) for side, count in sides] for _ in range(ROUNDS)]
    ours, peer, tenth = (statistics.median(r[i]["seconds"] for r in rounds) for i in range(3))
    title, peak, data = f"A million nodes, {shape}", rounds[0][0]["peak"], rounds[0][0]["data"]
    figures = f"{ours:.2f} s", "graphlib", f"{peer:.2f} s"
    record(title, *figures, "within 3x", ours <= 3 * peer, peer / ours)
    record(
        "  multiple of the time for 100,000",
        f"{ours / tenth:.1f}x",
        "100,000",
        f"{tenth:.2f} s",
        "13x",
        ours <= 13 * tenth,
    )
    record("  peak resident", f"{peak / 1e6:.0f} MB", target="under 1.5 GB", met=peak < 1.5e9)
    target = "under 160 B" if shape == "chain" else None
    record("  execution data, a node", f"{data:.0f} B", target=target, met=data < 160)


@pytest.mark.parametrize("link", LINKS)
def test_a_chain_of_tensor_nodes(record, link):
    def build_and_plan():
        graph = Graph()
        x = graph.input("x", np.float32, (16,))
        for i in range(CHAIN):
            x = LINKS[link](graph, x, i)
        graph.output(x)
        return graph.compile()

    ours = timeit.Timer(build_and_plan, "import gc; gc.enable()", time.process_time)
    eager = timeit.Timer("a * b", "a, b = ROWS[:2]", time.process_time, globals())
    rounds = [(ours.timeit(1), eager.timeit(CHAIN)) for _ in range(2 * ROUNDS)]
    node, operation = (min(side) / CHAIN for side in zip(*rounds, strict=True))
    figures = f"{node / operation:.0f} eager operations", "NumPy, 16 floats", duration(operation)
    record(
        f"Build and plan a node of 10,000, {link}", *figures, "under 100", node < 100 * operation
    )


if __name__ == "__main__":
    measure_here(*sys.argv[1:])
