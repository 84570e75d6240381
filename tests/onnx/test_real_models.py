import numpy as np
import pytest

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests import assets, verifier
from tests.support import assert_same, assert_same_outputs, sample


@pytest.fixture(scope="module")
def expected_probabilities():
    return np.array(assets.speech_probabilities(assets.onnxruntime_session(assets.silero())))


def test_silero_over_real_speech(isa, expected_probabilities):
    assert expected_probabilities.min() < 0.05 and expected_probabilities.max() > 0.95
    found = np.array(assets.speech_probabilities(InferenceSession(assets.silero())))
    np.testing.assert_allclose(found, expected_probabilities, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"scheduler": "topological"}])
def test_silero_in_batches(isa, options):
    exe = ge.load_onnx(assets.silero(), **options)
    peer = assets.onnxruntime_session(assets.silero())
    for batch in (1, 4, 7):
        feeds = {
            "input": np.concatenate(assets.speech_frames()[300 : 300 + batch]),
            "state": sample((2, batch, 128)),
            "sr": np.array(16000),
        }
        assert_same(exe(**feeds), peer.run(None, feeds), 1e-4)


def test_digits_mlp_gives_the_labels_of_scikit_learn(isa):
    rows, classifier, model = assets.digits_mlp()
    exe = ge.load_onnx(model)
    labels, probabilities = exe(rows)
    assert_same(labels, classifier.predict(rows))
    assert_same(probabilities, classifier.predict_proba(rows), 1e-5)
    assert_same(np.concatenate([exe(row[None])[0] for row in rows]), labels)
    assert [output.shape for output in exe(rows[:0])] == [(0,), (0, 10)]


@pytest.mark.parametrize("name", assets.EXPORTED)
def test_exported_models_run_natively_in_a_tight_arena(isa, name):
    model, feeds = assets.EXPORTED[name]()
    ours, peer = InferenceSession(model, fallback=False), assets.onnxruntime_session(model)
    assert verifier.arena_over_peak(lambda: ours.run(None, feeds[0])) <= 1.1
    assert not {"python", "segment"} & {t.engine for t in ours._executor.explain(**feeds[0]).tasks}
    for feed in feeds:
        assert_same_outputs(ours.run(None, feed), peer.run(None, feed))
    assert_same_outputs(assets.our_session(model, 2).run(None, feed), ours.run(None, feed), 0)
