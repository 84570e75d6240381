"""PyTorch's exports run natively and give onnxruntime's answers, also after its optimiser."""

import onnxruntime
import pytest

from ge_core.onnx import InferenceSession
from tests import assets
from tests.support import assert_same_outputs
from tests.zoo.exports import EXPORTS, needs_torch, optimised

pytestmark = needs_torch
LEVELS = onnxruntime.GraphOptimizationLevel


@pytest.mark.parametrize("level", [None, LEVELS.ORT_ENABLE_BASIC, LEVELS.ORT_ENABLE_EXTENDED])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export(name, level):
    model, feeds = EXPORTS[name]()
    ours = InferenceSession(model if level is None else optimised(model, level), fallback=False)
    for feed in feeds:
        assert_same_outputs(ours.run(None, feed), assets.onnxruntime_session(model).run(None, feed))


@pytest.mark.parametrize("name", ["MiniLM, 16 tokens", "Text direction", "Silero VAD"])
def test_a_published_model_after_the_optimiser(name):
    model, (feed, *_) = assets.EXPORTED[name]()
    ours = InferenceSession(optimised(model), fallback=False)
    assert_same_outputs(ours.run(None, feed), assets.onnxruntime_session(model).run(None, feed))


@pytest.mark.parametrize("multi_head", [False, True])
def test_minilm_after_the_optimiser_for_transformers(multi_head):
    from onnxruntime.transformers import fusion_options, optimizer

    model, (feed,) = assets.EXPORTED["MiniLM, 16 tokens"]()
    feed = {name: x.repeat(2, 0) for name, x in feed.items()}
    feed["attention_mask"][1, 9:] = 0
    options = fusion_options.FusionOptions("bert")
    options.use_multi_head_attention = multi_head
    fused = optimizer.optimize_model(str(model), "bert", 12, 384, options, opt_level=0).model
    assert any(node.op_type.endswith("Attention") for node in fused.graph.node)
    found = InferenceSession(fused, fallback=False).run(None, feed)
    assert_same_outputs(found, assets.onnxruntime_session(model).run(None, feed))
