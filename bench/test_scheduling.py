"""The cost of firing a node, on 10,000 trivial kernels."""

import ctypes
import functools
import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ge_core as ge
from bench import dags
from tests.support import shared_library

NODES = 10_000
PEERS = Path(__file__).parent / "peers"
LIBRARIES = {
    "Taskflow": ("taskflow.cpp", ["-std=c++20", "-pthread"]),
    "oneTBB": ("onetbb.cpp", ["-ltbb"]),
}


class PeerGraph(ctypes.Structure):
    _fields_ = [("node_count", ctypes.c_int32)] + [
        (name, ctypes.c_void_p) for name in ("successor_starts", "successors", "kernel", "counters")
    ]


@functools.cache
def peer_library(source, *flags):
    library = shared_library(PEERS / source, "-O3", "-DNDEBUG", *flags)
    library.build.restype = ctypes.c_void_p
    return library


class Contest:
    """One DAG, in which every node adds 1 to a counter of its own, built for each side."""

    def __init__(self, shape):
        self.parents = dags.SHAPES[shape](NODES)
        self.counters = np.zeros(NODES, np.int64)
        self.kernel = peer_library("loops.c").count_firing
        children = dags.children_of(self.parents)
        self.starts = np.cumsum([0, *map(len, children)], dtype=np.int32)
        self.successors = np.array([*itertools.chain(*children)], np.int32)

    def checked(self, run):
        self.counters[:] = 0
        assert not run() and not run()
        assert (self.counters == 2).all()
        return run

    def ours(self, scheduler, threads=1):
        graph, values = ge.Graph(), []
        for node, parents in enumerate(self.parents):
            kernel = ge.NativeKernel(self.kernel, user_data=self.counters[node : node + 1])
            values.append(graph.call(kernel, after=[values[parent] for parent in parents]))
        return self.checked(graph.compile(threads, scheduler))

    def peer(self, library, function):
        addresses = self.starts.ctypes.data, self.successors.ctypes.data
        kernel = ctypes.cast(self.kernel, ctypes.c_void_p)
        graph = PeerGraph(NODES, *addresses, kernel, self.counters.ctypes.data)
        built = ctypes.c_void_p(library.build(ctypes.byref(graph)))
        return self.checked(functools.partial(getattr(library, function), built))


@pytest.mark.parametrize("shape", dags.SHAPES)
def test_sequential(compare, shape):
    contest = Contest(shape)
    exe, loop = contest.ours("sequential"), contest.peer(peer_library("loops.c"), "run_pointers")
    peers = {"C pointer loop": ("loop()", 1 / 1.5)}
    compare(f"Sequential, {shape}; a node", "exe()", peers, locals(), calls=100, units=NODES)


@pytest.mark.parametrize("shape", dags.SHAPES)
def test_topological(compare, shape):
    contest, loops = Contest(shape), peer_library("loops.c")
    exe = contest.ours("topological")
    plain, branchless = (contest.peer(loops, name) for name in ("run_kahn", "run_kahn_branchless"))
    peers = {
        "C Kahn loop": ("plain()", 1 / 1.25),
        "C Kahn loop, branchless": ("branchless()", 1 / 1.25),
    }
    compare(f"Topological, {shape}; a node", "exe()", peers, locals(), calls=100, units=NODES)


@pytest.mark.parametrize("shape", dags.SHAPES)
@pytest.mark.parametrize("name", LIBRARIES)
def test_task_libraries(compare, name, shape):
    source, flags = LIBRARIES[name]
    try:
        library = peer_library(source, *flags)
    except subprocess.CalledProcessError:
        pytest.skip(f"can't build against {name}; docs/benchmarks.md says how to install it")
    contest = Contest(shape)
    exe, flow = contest.ours("topological"), contest.peer(library, "run")
    peers = {name: ("flow()", 3)}
    compare(f"Topological, {shape}; a node", "exe()", peers, locals(), calls=20, units=NODES)


def python_chain(threads=1):
    functions = [lambda x: x + 1 for _ in range(NODES)]
    graph = ge.Graph()
    graph.output(functools.reduce(lambda x, f: graph.call(f, x), functions, graph.input("x")))
    return graph.compile(threads), functions


def test_python_chain(compare):
    exe, functions = python_chain()

    def loop(x):
        for function in functions:
            x = function(x)
        return x

    assert exe(0) == loop(0) == NODES
    peers = {"a for loop": ("loop(0)", 1 / 1.5)}
    compare("Chain of Python kernels; a node", "exe(0)", peers, locals(), calls=20, units=NODES)
