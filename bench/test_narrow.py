"""float16 and int8 models on one thread. onnxruntime is in its exact mode."""

from functools import partial

import onnx
import pytest

from bench.sessions import compare_warm
from tests import assets
from tests.onnx import narrowed

NETWORKS = {
    "An MLP, one row": narrowed.mlp,
    "An MLP, 64 rows": partial(narrowed.mlp, 64),
    "A CNN with LeakyRelu and pooling": partial(narrowed.cnn, 64, "LeakyRelu"),
    "MobileNet blocks": narrowed.mobile_blocks,
    "Gated convolutions over time": narrowed.gated_convolutions,
    "A bidirectional LSTM": narrowed.lstm,
}
# The outputs are of order 1. onnxruntime leaves out some of a float16 model's Casts, and rounds a
# QDQ model's softmax in another way than its operators say.
ROUNDED_OTHERWISE = {"float16": 4e-3, ("Gated convolutions over time", "QDQ"): 6 / 256}


@pytest.mark.parametrize("form", ["float16", "int8"])
def test_minilm(compare, form):
    model, (feed,) = assets.EXPORTED["MiniLM, 16 tokens"]()
    model = assets.minilm_int8() if form == "int8" else narrowed.in_float16(onnx.load(model))
    compare_warm(
        compare, f"MiniLM, 16 tokens, {form}", model, feed, 1, ROUNDED_OTHERWISE.get(form, 1e-4)
    )


FORMS = [(name, form) for name in NETWORKS for form in ("float32", "dynamic", "QDQ")]
FORMS.remove(("A bidirectional LSTM", "QDQ"))  # an LSTM has no static form


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_network(compare, name, form):
    model, feeds = NETWORKS[name]()
    if form == "float32":
        compare_warm(compare, f"{name}, {form}", model.SerializeToString(), feeds[0], 1)
    else:
        model = narrowed.quantised(model, feeds, form, per_channel=form == "QDQ")
        tolerance = ROUNDED_OTHERWISE.get((name, form), 1e-4)
        compare_warm(compare, f"{name}, int8, {form}", model, feeds[0], 0.8, tolerance)
