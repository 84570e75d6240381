"""Loops, streams, and shapes that change."""

import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node

import ge_core as ge
from bench.programs import heated, kalman_arguments, kalman_step
from examples.voice_activity import CONTEXT, listener
from ge_core.onnx import InferenceSession
from tests import assets
from tests.support import assert_same, onnx_graph, sample

STEPS = 10_000


def test_silero_stream(compare):
    windows = np.concatenate(assets.speech_frames())
    frames, stream = windows[:, CONTEXT:].copy(), listener(ge.load_onnx(assets.silero()))
    peer = assets.onnxruntime_session(assets.silero())
    sequence = assets.onnxruntime_session(assets.silero("silero_vad_16k_sequence"))
    feeds = {"input": windows} | dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))
    listen, expected = assets.speech_probabilities, stream.scan(frames)
    assert_same([np.ravel(listen(peer)), sequence.run(None, feeds)[0]], [expected] * 2, 1e-4)
    peers = {
        "onnxruntime by frame": ("listen(peer)", 4),
        "onnxruntime, sequence": ("sequence.run(None, feeds)", 1),
    }
    ours = "stream.reset(); stream.scan(frames)"
    compare("Silero by Stream.scan; a frame", ours, peers, locals(), 1, len(frames), 15)


def loop_of_one_add():
    nodes = [make_node("Add", ["v", "x"], ["w"]), make_node("Identity", ["c"], ["d"])]
    body = onnx_graph(nodes, "i:INT64:0 c:BOOL:0 v:FLOAT:1", "d:BOOL:0 w:FLOAT:1")
    loop = make_node("Loop", ["n", "", "x"], ["y"], body=body)
    graph, opsets = onnx_graph([loop], "n:INT64:0 x:FLOAT:1", "y"), [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def test_onnx_loop(compare):
    model = loop_of_one_add()
    ours, peer = InferenceSession(model), assets.onnxruntime_session(model)
    feeds = {"n": np.array(STEPS), "x": sample(16)}
    assert_same(ours.run(None, feeds), peer.run(None, feeds))
    peers = {"onnxruntime": ("peer.run(None, feeds)", 50)}
    compare("ONNX Loop of one Add; a trip", "ours.run(None, feeds)", peers, locals(), 2, STEPS)


def scan_arguments():
    x, P, _, *model = kalman_arguments()
    return x, P, sample((STEPS, 2), float), *model


def by_scan(scan, step):
    def run(x, P, zs, *model):
        return scan(lambda s, z: (new := step(*s, z, *model), new[0]), (x, P), zs)[1]

    return run


def test_kalman_scan(compare):
    import jax
    import numba

    jax.config.update("jax_enable_x64", True)
    arguments = scan_arguments()

    def by_loop(step):
        def run(x, P, zs, F, H, Q, R):
            xs = np.empty((len(zs), 4))
            for i in range(len(zs)):
                x, P = step(x, P, zs[i], F, H, Q, R)
                xs[i] = x
            return xs

        return run

    ours = heated(ge.jit(by_scan(ge.scan, kalman_step(np))), *arguments)
    plain = by_loop(kalman_step(np))
    compiled = numba.njit(by_loop(numba.njit(kalman_step(np))))
    xla = jax.jit(by_scan(jax.lax.scan, kalman_step(jax.numpy)))
    assert_same(
        [np.asarray(f(*arguments)) for f in (ours, compiled, xla)], [plain(*arguments)] * 3, 1e-9
    )
    peers = {
        "NumPy loop": ("plain(*arguments)", 150),
        "numba": ("compiled(*arguments)", None),
        "JAX": ("xla(*arguments).block_until_ready()", None),
    }
    compare("Kalman filter by ge.scan; a step", "ours(*arguments)", peers, locals(), 1, STEPS, 9)


def batches_from_cold(make_session):
    rows, _, model = assets.digits_mlp()
    sizes = np.random.default_rng(0).integers(1, 513, 20_000).tolist()
    session = make_session(model)
    for size in sizes:
        outputs = session.run(None, {"X": rows[:size]})
    return outputs


def test_changing_batch_sizes(compare):
    rows, classifier, model = assets.digits_mlp()
    session = InferenceSession(model)
    for size in (1, 7, 512):
        assert_same(session.run(None, {"X": rows[:size]})[0], classifier.predict(rows[:size]))
    scope = {"run": batches_from_cold, "ours": InferenceSession, "peer": assets.onnxruntime_session}
    title = "MLP, 20,000 random batch sizes, from cold"
    compare(title, "run(ours)", {"onnxruntime": ("run(peer)", 1)}, scope, calls=1, rounds=5)


def test_memory_levels_off(record):
    rows, _, model = assets.digits_mlp()
    session, marks = InferenceSession(model), [0]
    tracemalloc.start()
    for half in np.random.default_rng(0).integers(1, 513, (2, 10_000)).tolist():
        for size in half:
            session.run(None, {"X": rows[:size]})
        marks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    first, second = np.diff(marks) / 1e6
    figures = f"{second:.1f} MB", "the first 10,000", f"{first:.1f} MB"
    record("  growth over the last 10,000", *figures, "levels off", second < 1)


def filter_inputs(size):
    rng = np.random.default_rng(0)
    return [rng.permutation(size) - size + kept + 0.5 for kept in range(0, size, size // 1000)]


def positive_total(x):
    return x[x > 0].sum()


@pytest.mark.parametrize("size", [1000, 10_000])
def test_filter_from_cold(compare, size):
    inputs, total = filter_inputs(size), positive_total
    assert [*map(ge.jit(total), inputs)] == [*map(total, inputs)]
    scope = {"ge": ge, "total": total, "inputs": inputs}
    peers = {"NumPy": ("[*map(total, inputs)]", 1 / 2)}
    title = f"x[x > 0].sum() on {size}, from cold; a call"
    compare(title, "[*map(ge.jit(total), inputs)]", peers, scope, 1, len(inputs))


def test_a_thousand_streams(record):
    first, frame = listener(ge.load_onnx(assets.silero())), sample(512)
    first(frame)
    tracemalloc.start()
    streams = [first.copy() for _ in range(999)]
    for stream in streams:
        stream(frame)
    growth = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    record("Memory for 999 more Silero Streams", f"{growth:.1f} MB", "", "", "20 MB", growth < 20)


def test_time_to_stop(record):
    endless = ge.jit(lambda n: ge.while_loop(lambda n: n >= 0, lambda n: n * 1, n))
    delays = {"Ctrl-C": [], "on_error": []}
    for _ in range(20):
        run = ge.SubgraphContext(endless)
        run.init()
        run.set_input(0, 1)
        stoppers = [
            (lambda: signal.raise_signal(signal.SIGINT), lambda: endless(1)),
            (lambda run=run: run.on_error(KeyError()), run.run),
        ]
        for found, (stop, start) in zip(delays.values(), stoppers, strict=True):
            sent = []
            threading.Timer(
                0.1, lambda stop=stop, sent=sent: (sent.append(time.perf_counter()), stop())
            ).start()
            with pytest.raises((KeyboardInterrupt, ge.Cancelled)):
                start()
            found.append(time.perf_counter() - sent[0])
    for name, found in delays.items():
        worst = max(found)
        record(
            f"Stopping a loop by {name}, at worst",
            f"{worst * 1e3:.1f} ms",
            "",
            "",
            "100 ms",
            worst < 0.1,
        )
