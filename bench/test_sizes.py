"""Traffic whose sizes vary. "Cold" is everything after loading, and "warm" the same again."""

import statistics
import time
import tracemalloc

import numpy as np
import pytest

import ge_core as ge
from bench import traffic
from ge_core.text import duration
from tests import assets
from tests.support import assert_same

ROUNDS = 3
# The requests, the least speed-up over onnxruntime from cold, and the least share of warm speed.
MODELS = {
    "MiniLM, 150 requests": (traffic.sentences, 1, 0.93),
    "Decoder, 3 generations of 300 tokens": (traffic.generations, 1.4, None),
    "Piper, 12 sentences": (traffic.speech, None, 0.7),
    "Text direction, 100 widths": (traffic.images, None, 0.8),
    "Text recognition, 100 widths": (traffic.lines, None, 0.8),
    "Digits MLP, 20,000 batches": (traffic.batches, 1.2, None),
}
VECTOR_FUNCTIONS = {
    "Standardise": (lambda x: (x - x.mean()) / x.std(), 1),
    "Softmax": (lambda x: (e := np.exp(x - x.max())) / e.sum(), 1),
    "Zero crossings": (lambda x: np.sum(x[1:] * x[:-1] < 0) / len(x), 1),
    "Fade in": (lambda x: x * np.linspace(0, 1, len(x)), 1),
    "Sort of x[x > 0]": (lambda x: np.sort(x[x > 0]), 0.67),
    "Product of x[x > 0]": (lambda x: (v := x[x > 0]) @ v, 0.67),
    "Cumsum of x[x > 0]": (lambda x: np.cumsum(x[x > 0]), 0.67),
    "Argmax of x[x > 0]": (lambda x: np.argmax(x[x > 0]), 0.67),
}


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def record_ratio(record, title, ours, peer, theirs, target):
    ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
    ours, theirs = (duration(statistics.median(side)) for side in (ours, theirs))
    record(title, ours, peer, theirs, target and f"{target}x", target and ratio >= target, ratio)


@pytest.mark.filterwarnings("ignore:these operators run slowly")
@pytest.mark.parametrize("title", MODELS)
def test_models(record, title):
    requests, over_peer, of_warm = MODELS[title]
    model, serve = requests(np.random.default_rng(0))
    cold, warm, peer = [], [], []
    for _ in range(ROUNDS):
        seconds, expected = timed(serve, assets.onnxruntime_session(model))
        peer.append(seconds)
        session = assets.our_session(model)
        for times in (cold, warm):
            seconds, results = timed(serve, session)
            times.append(seconds)
            assert_same(results, expected, 2e-3)
    record_ratio(record, f"{title}, cold", cold, "onnxruntime", peer, over_peer)
    record_ratio(record, f"{title}, cold", cold, "ge_core, warm", warm, of_warm)


def test_a_first_seen_size(record):
    rng, session = np.random.default_rng(0), assets.our_session(assets.minilm())
    for batch, length in (2, 30), (3, 40), (4, 50):
        session.run(None, traffic.token_feeds(rng, batch, length))
    extra = []
    for batch, length in zip(2 + np.arange(60) % 2, 9 + np.arange(60) // 2, strict=True):
        feeds = traffic.token_feeds(rng, batch, length)
        first, again = (timed(session.run, None, feeds)[0] for _ in range(2))
        extra.append(first - again)
    added = statistics.median(extra)
    title = "What a first-seen size adds to a MiniLM request"
    record(title, f"{added * 1e3:.2f} ms", target="under 0.5 ms", met=added < 0.5e-3)


@pytest.mark.parametrize("title", VECTOR_FUNCTIONS)
def test_vectors(record, title):
    (function, target), rng = VECTOR_FUNCTIONS[title], np.random.default_rng(0)
    vectors = [rng.standard_normal(length) for length in rng.integers(20, 1001, 40_000)]
    ours, theirs = [], []

    def serve(call):
        for x in vectors:
            call(x)

    for _ in range(ROUNDS):
        theirs.append(timed(serve, function)[0])
        ours.append(timed(serve, exe := ge.jit(function))[0])
        assert_same([*map(exe, vectors[:500])], [*map(function, vectors[:500])], 1e-10)
    record_ratio(record, f"{title}, 40,000 vectors, cold", ours, "NumPy", theirs, target)


def test_memory_levels_off(record):
    rows, _, model = assets.digits_mlp()
    session, rows, held = assets.our_session(model), np.resize(rows, (10_000, 64)), []
    tracemalloc.start()
    for counts in np.split(1 + np.random.default_rng(0).permutation(10_000), [1000]):
        for count in counts:
            session.run(None, {"X": rows[:count]})
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    sizes = f"{held[1] / 1e6:.1f} MB", "1,000 sizes", f"{held[0] / 1e6:.1f} MB"
    record("Digits MLP, memory after 10,000 sizes", *sizes, "level", held[1] < 1.1 * held[0])
