"""PyTorch's exports and what onnxruntime's optimiser saves, on one thread: warm and from cold."""

import statistics
import time

import pytest

from bench.sessions import MAKERS, compare_warm
from ge_core.text import duration
from tests import assets
from tests.zoo.exports import EXPORTS, needs_torch, optimised

LOAD_TARGET = 0.7


@needs_torch
@pytest.mark.parametrize("name", EXPORTS)
def test_warm(compare, name):
    model, (feed,) = EXPORTS[name]()
    compare_warm(compare, name, model, feed, 1.2 if name.startswith(("MobileNet", "STFT")) else 1)


def test_optimised_minilm(compare):
    model, (feed,) = assets.EXPORTED["MiniLM, 16 tokens"]()
    compare_warm(compare, "MiniLM, 16 tokens, saved by the optimiser", optimised(model), feed, 1)


def cold_seconds(make, model, feed):
    start = time.perf_counter()
    session = make(model)  # kept, so that freeing it isn't timed
    session.run(None, feed)
    return time.perf_counter() - start


@needs_torch
def test_load_and_first_run(record):
    ratios = []
    for name, export in EXPORTS.items():
        model, (feed,) = export()
        rounds = [[cold_seconds(make, model, feed) for make in MAKERS] for _ in range(7)]
        ours, peer = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(peer / ours)
        figures = duration(ours), "onnxruntime", duration(peer)
        record(f"Load and first run: {name}", *figures, speedup=ratios[-1])
    median = statistics.median(ratios)
    verdict = {"target": f"{LOAD_TARGET}x", "met": median >= LOAD_TARGET, "speedup": median}
    record("Load and first run: the median", "", "onnxruntime", **verdict)
