"""Real models, through the same `session.run` on both sides."""

import numpy as np
import pytest

from bench.sessions import compare_warm
from ge_core.onnx import InferenceSession
from tests import assets
from tests.support import assert_same


def test_silero(compare, record):
    ours, peer = InferenceSession(assets.silero()), assets.onnxruntime_session(assets.silero())
    listen = assets.speech_probabilities
    difference = np.abs(np.subtract(listen(ours), listen(peer))).max()
    assert difference <= 1e-4
    compare(
        "Silero VAD, a frame",
        "listen(ours)",
        {"onnxruntime": ("listen(peer)", 3)},
        locals(),
        calls=1,
        units=len(assets.speech_frames()),
    )
    record("Silero VAD, largest difference", f"{difference:.1e}", "onnxruntime")


def test_piper(compare):
    ids = np.random.default_rng(0).integers(1, 130, (1, 60))
    feed = {"input": ids, "input_lengths": np.array([60]), "scales": np.float32([0, 1, 0])}
    compare_warm(compare, "Piper, 60 phonemes, with no noise", assets.piper(), feed, 1.2)


@pytest.mark.parametrize(("batch", "target"), [(1, 5), (256, None)])
def test_digits_mlp(compare, batch, target):
    rows, classifier, model = assets.digits_mlp()
    ours, peer = InferenceSession(model), assets.onnxruntime_session(model)
    feeds = [{"X": rows[i : i + batch]} for i in range(0, len(rows) - batch + 1, batch)]
    for session in (ours, peer):
        labels = np.concatenate([session.run(None, feed)[0] for feed in feeds])
        assert_same(labels, classifier.predict(rows[: len(labels)]))
    compare(
        f"Digits MLP, batch of {batch}",
        "for feed in feeds: ours.run(None, feed)",
        {"onnxruntime": ("for feed in feeds: peer.run(None, feed)", target)},
        locals(),
        calls=1 if batch == 1 else 10,
        units=len(feeds),
    )
