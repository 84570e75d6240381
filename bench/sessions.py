"""Times a model in ge_core and in onnxruntime, each through `session.run` on one thread."""

import time

from tests import assets
from tests.support import assert_same_outputs

MAKERS = assets.our_session, assets.onnxruntime_session


def compare_warm(compare, title, model, feed, target, tolerance=1e-4):
    ours, peer = (make(model) for make in MAKERS)
    assert_same_outputs(ours.run(None, feed), peer.run(None, feed), tolerance)
    start = time.perf_counter()
    peer.run(None, feed)
    calls = int(0.03 / (time.perf_counter() - start)) + 1
    peers = {"onnxruntime": ("peer.run(None, feed)", target)}
    compare(title, "ours.run(None, feed)", peers, locals(), calls, rounds=21)
