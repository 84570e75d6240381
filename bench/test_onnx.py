"""Exported models through `session.run`, on one thread and on two, and the time to load."""

import statistics
import time

import pytest
from onnx.helper import make_node

from tests import assets
from tests.support import assert_same_outputs, onnx_model, sample

TARGETS = {
    "Logistic pipeline": 5,
    "Forest of 100 trees": 2,
    "Text direction": 1.5,
    "Magika": 1,
    "MiniLM, 16 tokens": 1.2,
    "MiniLM, 128 tokens": 1,
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", assets.EXPORTED)
def test_exported(compare, name, threads):
    model, feeds = assets.EXPORTED[name]()
    ours, peer = (make(model, threads) for make in (assets.our_session, assets.onnxruntime_session))
    for feed in feeds:
        assert_same_outputs(ours.run(None, feed), peer.run(None, feed))
    start = time.perf_counter()
    peer.run(None, feeds[0])
    calls = int(0.1 / (time.perf_counter() - start) / len(feeds)) + 1
    target = TARGETS.get(name) if threads == 1 else 1 / 1.1
    compare(
        f"{name}, {threads} thread{'s' * (threads > 1)}",
        "for feed in feeds: ours.run(None, feed)",
        {"onnxruntime": ("for feed in feeds: peer.run(None, feed)", target)},
        {**locals(), "time": time},
        calls,
        len(feeds),
        # onnxruntime's idle worker spins for tens of milliseconds, on the core that ours needs.
        setup="time.sleep(0.15)" if threads > 1 else "pass",
        rounds=21,
    )


def long_model(count):
    nodes, constants = [], {}
    for i in range(count):
        op, inputs = ["Add", "Mul", "Relu", "Tanh"][i % 4], [f"v{i}"]
        if op in ("Add", "Mul"):
            constants[f"c{i}"] = 1 + sample(16, seed=i) / 50
            inputs.append(f"c{i}")
        nodes.append(make_node(op, inputs, [f"v{i + 1}"]))
    return onnx_model(nodes, {"v0": [16]}, {f"v{count}": [16]}, constants).SerializeToString()


def test_load_and_first_run(record):
    feeds, small, large = {"v0": sample(16)}, long_model(10_000), long_model(100_000)

    def measure(make, model):
        start = time.perf_counter()
        outputs = (session := make(model)).run(None, feeds)
        return time.perf_counter() - start, outputs, session

    sides = [
        (assets.our_session, small),
        (assets.onnxruntime_session, small),
        (assets.our_session, large),
    ]
    assert_same_outputs(measure(*sides[0])[1], measure(*sides[1])[1])
    rounds = [[measure(*side)[0] for side in sides] for _ in range(5)]
    ours, peer, tenfold = map(statistics.median, zip(*rounds, strict=True))
    figures = f"{ours:.2f} s", "onnxruntime", f"{peer:.2f} s"
    record("Load and first run, 10,000 nodes", *figures, "within 2x", ours <= 2 * peer, peer / ours)
    figures = f"{tenfold:.2f} s", "10,000", f"{tenfold / ours:.1f}x"
    record("  100,000 nodes", *figures, "13x", tenfold <= 13 * ours)
