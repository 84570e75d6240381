"""From starting a process to a model's first result, with NumPy's import and Python's own start."""

import pickle
import statistics
import subprocess
import sys
import time

import pytest

from ge_core.text import duration
from tests import assets

ROUNDS = 11
# The monotonic clock is the system's, so the parent can subtract its own reading.
SCRIPT = """
import pickle, sys, time
import {} as runtime
with open(sys.argv[1], "rb") as file:
    model, feeds = pickle.load(file)
options = runtime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
runtime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feeds)
print(time.monotonic())
"""


def seconds_to_result(module, case):
    start = time.monotonic()
    command = [sys.executable, "-c", SCRIPT.format(module), case]
    return float(subprocess.check_output(command)) - start


@pytest.mark.parametrize("name", ["Digits MLP", "Silero VAD", "Magika", "MiniLM, 16 tokens"])
def test_first_result(record, tmp_path, name):
    model, feeds = assets.EXPORTED[name]()
    (case := tmp_path / "case.pickle").write_bytes(pickle.dumps((model, feeds[0])))
    rounds = [
        [seconds_to_result(module, case) for module in ("ge_core.onnx", "onnxruntime")]
        for _ in range(ROUNDS)
    ]
    ours, theirs = (duration(statistics.median(side)) for side in zip(*rounds, strict=True))
    low, ratio, high = statistics.quantiles([b / a for a, b in rounds], method="inclusive")
    title, quartiles = f"{name}; from a new process", f"({low:.2f}-{high:.2f})"
    record(title, ours, "onnxruntime", theirs, speedup=ratio, quartiles=quartiles)
