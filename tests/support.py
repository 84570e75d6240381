"""Helpers that several test files and the benchmarks share."""

import ctypes
import itertools
import subprocess
import sys
import tempfile
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ge_core as ge

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
FLOATS = [np.float32, np.float64]
# Around every tier's vector and panel widths.
LENGTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]
# Seconds after which a wait is taken to be a deadlock.
PATIENCE = 60
# Each means something to a terminal, to JSON, to XML or to Graphviz.
AWKWARD_NAMES = [
    'say "hi" \\', "\\N\\l", "<b>&amp;</b>", "{a|b}", "x]; y -> z [", "two\nlines", "\x1b[31m",
    "\0", "名前 é", "\ud800",
]  # fmt: skip


def sample(shape, dtype=np.float32, seed=0):
    rng, dtype = np.random.default_rng([seed, *np.atleast_1d(shape).astype(int)]), np.dtype(dtype)
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "i": (-9, 10), "u": (0, 10)}[dtype.kind]
        return np.asarray(rng.integers(low, high, shape), dtype)
    values = rng.normal(size=shape)
    return np.asarray(values + 1j * rng.normal(size=shape) if dtype.kind == "c" else values, dtype)


def compile_function(function, *examples, **options):
    """An Executor of `function`, which gets a Value for each example array."""
    graph = ge.Graph()
    results = function(*(graph.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(examples)))
    for result in results if isinstance(results, tuple) else (results,):
        graph.output(result)
    return graph.compile(**options)


def assert_same(got, expected, tolerance=0):
    if isinstance(expected, dict):
        assert got == expected
    elif isinstance(expected, tuple | list):
        for got_item, expected_item in zip(got, expected, strict=True):
            assert_same(got_item, expected_item, tolerance)
    elif tolerance:
        np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def assert_same_outputs(got, expected, tolerance=1e-4):
    """Of two sessions: arrays of numbers or strings, and ZipMap's lists of dicts."""
    for ours, theirs in zip(got, expected, strict=True):
        if isinstance(theirs, list):
            assert [[*row] for row in ours] == [[*row] for row in theirs]
            ours, theirs = (np.array([[*row.values()] for row in side]) for side in (ours, theirs))
        assert_same(ours, theirs, tolerance * (theirs.dtype.kind == "f"))


def peak_bytes(call, count=2000):
    """The most that Python and NumPy held at once during the calls, above what they held before."""
    repeats = itertools.repeat(None, count)
    for _ in range(min(count, 100)):  # which also fills the interpreter's lists of free objects
        call()
    tracemalloc.start()
    for _ in repeats:
        call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def first_call_bytes(call):
    """The most that Python and NumPy held at once during one call, planning included."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run_script(body):
    """In a process of its own, which must end by itself, and well."""
    imports = "import os, threading, time\nimport numpy as np\nimport ge_core as ge\n"
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(imports + textwrap.dedent(body))
        subprocess.run([sys.executable, script], check=True, timeout=3 * PATIENCE)


def shared_library(source, *flags):
    """Compiles a C or C++ file against the kernel header, and loads it."""
    compiler = "cc" if source.suffix == ".c" else "c++"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, source.stem + ".so")
        command = [compiler, "-shared", "-fPIC", "-I", ge.get_include(), source, "-o", path]
        subprocess.run([*command, *flags], check=True)
        return ctypes.CDLL(path)


def _scrambled(graph, name, array):
    """An input that reaches the operator transposed, reversed and with gaps."""
    if array.ndim == 0:
        return graph.input(name, array.dtype, ()), array
    stored = np.repeat(array.T[..., ::-1], 2, axis=-1)
    return graph.input(name, stored.dtype, stored.shape)[..., -2::-2].T, stored


def check_op(op, arrays, expected, constants=(), tolerance=0, opset=23, **attrs):
    """Runs an operator with its arrays as inputs, as strided views, and as constants."""
    count = len(arrays)
    mixes = {"i" * count, "s" * count, "c" * count, ("i" + "c" * count)[:count]}
    for mix in sorted(mixes | {("c" + "i" * count)[:count]}):
        for optimize in (True, False):
            graph, operands, feeds = ge.Graph(opset), [], []
            for position, (form, array) in enumerate(zip(mix, arrays, strict=True)):
                if form == "i":
                    operands.append(graph.input(f"x{position}", array.dtype, [None] * array.ndim))
                    feeds.append(array)
                elif form == "s":
                    operand, stored = _scrambled(graph, f"x{position}", array)
                    operands.append(operand)
                    feeds.append(stored)
                else:
                    operands.append(array)
            results = graph.op(op, *operands, *constants, **attrs)
            for result in results if isinstance(results, tuple) else (results,):
                graph.output(result)
            assert_same(graph.compile(optimize=optimize)(*feeds), expected, tolerance)


def onnx_graph(nodes, inputs, outputs):
    """Each side is names such as "x n:INT64:0", with a type (float32) and a rank (any)."""

    def info(name, kind="FLOAT", rank=None):
        shape = None if rank is None else [None] * int(rank)
        return helper.make_tensor_value_info(name, getattr(TensorProto, kind), shape)

    def infos(names):
        return [info(*name.split(":")) for name in names.split()]

    return helper.make_graph(nodes, "graph", infos(inputs), infos(outputs))


def onnx_model(nodes, inputs, outputs, initializers=None, opset=21):
    """`inputs` and `outputs` map names to float32 shapes."""

    def infos(shapes):
        return [helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]

    tensors = [numpy_helper.from_array(data, name) for name, data in (initializers or {}).items()]
    graph = helper.make_graph(nodes, "graph", infos(inputs), infos(outputs), tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def reported(run):
    """What a kernel of engines/probes.c saw."""
    with pytest.raises(ge.KernelError) as caught:
        run()
    return str(caught.value).split("): ", 1)[1]
