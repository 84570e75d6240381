"""Memory over a million warm calls."""

import itertools
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ge_core as ge
from tests import assets, verifier
from tests.support import peak_bytes

CALLS = 1_000_000


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")
def test_a_million_warm_calls(record):
    rows, _, model = assets.digits_mlp()
    exe, row = ge.load_onnx(model), rows[:1]
    label, probabilities = out = exe(row)

    def resident_growth():
        resident_bytes()
        before = resident_bytes()
        for _ in itertools.repeat(None, CALLS):
            exe(row)
        return resident_bytes() - before

    record("The first million MLP calls, resident growth", f"{resident_growth() >> 20} MiB")
    title, growth = "A million more", resident_growth()
    record(f"{title}, resident growth", f"{growth} B", target="none", met=growth <= 0)

    outputs = peak_bytes(lambda: (np.empty_like(label), np.empty_like(probabilities)))
    peak = peak_bytes(lambda: exe(row), CALLS)
    peer = ("the outputs alone", f"{outputs} B", "no more", peak <= outputs)
    record(f"{title}, peak allocated", f"{peak} B", *peer)
    peak = peak_bytes(lambda: exe(row, out=out), CALLS)
    record(f"{title}, the same with out=", f"{peak} B", target="none", met=peak == 0)


def test_arena(record):
    rows, _, mlp = assets.digits_mlp()
    frame = assets.speech_frames()[0], np.zeros((2, 1, 128), np.float32), 16000
    plans = {
        "Silero": [lambda: ge.load_onnx(assets.silero())(*frame)],
        "the MLP": [lambda n=n: ge.load_onnx(mlp)(rows[:n]) for n in (1, 256)],
        "200 random DAGs": [
            partial(verifier.random_tensor_dag, seed, nodes)
            for seed in range(50)
            for nodes in (20, 60, 200, 600)
        ],
    }
    for name, makers in plans.items():
        worst = max(map(verifier.arena_over_peak, makers))
        title = f"Arena over peak of live bytes, {name}, at worst"
        record(title, f"{worst:.3f}x", target="1.1x", met=worst <= 1.1)
