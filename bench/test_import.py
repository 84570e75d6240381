"""What importing adds to NumPy's import, from compiled bytecode, in a new process each time."""

import statistics
import subprocess
import sys

import pytest

from ge_core.text import duration

SCRIPT = """
from time import perf_counter as clock
start = clock()
import numpy
middle = clock()
{}
print(clock() - middle, middle - start)
"""


@pytest.mark.parametrize(
    ("statement", "most"),
    [
        ("import ge_core", 0.03),
        ("from ge_core import Graph", None),
        ("from ge_core import jit", None),
        ("from ge_core.onnx import InferenceSession", None),
    ],
)
def test_import(record, statement, most):
    command = [sys.executable, "-c", SCRIPT.format(statement)]
    rounds = [[*map(float, subprocess.check_output(command).split())] for _ in range(11)]
    added, numpy = map(statistics.median, zip(*rounds, strict=True))
    verdict = (f"under {duration(most)}", added < most) if most else ()
    record(f"`{statement}`", duration(added), "`import numpy`", duration(numpy), *verdict)
