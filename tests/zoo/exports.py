"""What PyTorch's two exporters write for networks.py. Each is exported once into .cache/."""

import hashlib
import tempfile
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from ge_core.files import replacing
from tests.assets import CACHE

needs_torch = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("onnxscript")), reason="needs torch and onnxscript"
)
INPUT_SHAPES = {
    "GRU": (1, 50, 32),
    "Bidirectional LSTM": (1, 50, 32),
    "Dilated TCN": (1, 8, 128),
    "Transformer encoder": (1, 32, 128),
    "MobileNetV2 blocks": (1, 3, 96, 96),
    "MobileNetV3 blocks": (1, 3, 96, 96),
    "MLP policy": (1, 48),
    "STFT of 400": (1, 16_000),
    "STFT of 512": (1, 16_000),
}
# The options of torch.onnx.export.
EXPORTERS = {"TorchScript": {"dynamo": False, "opset_version": 17}, "dynamo": {"dynamo": True}}


def _export(name, x, options):
    import torch

    from tests.zoo.networks import NETWORKS

    torch.manual_seed(0)
    network, example = NETWORKS[name]().eval(), (torch.from_numpy(x),)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, "model.onnx")
        torch.onnx.export(network, example, path, input_names=["x"], verbose=False, **options)
        return onnx.load(path).SerializeToString()  # with its external data


def exported(name, **options):
    """The model's path, and a list of feeds for it."""
    x = np.random.default_rng(0).standard_normal(INPUT_SHAPES[name], np.float32)
    recipe = Path(__file__).with_name("networks.py").read_text() + repr((name, x.shape, options))
    path = CACHE / "zoo" / f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.onnx"
    if not path.exists():
        content = _export(name, x, options)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(content)
    return path, [{"x": x}]


def optimised(model, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED):
    """The bytes that onnxruntime's optimiser saves."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = path = str(Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return Path(path).read_bytes()


# Each gives a model and a list of feeds for it.
EXPORTS = {
    f"{name}, {exporter}": partial(exported, name, **options)
    for name in INPUT_SHAPES
    for exporter, options in EXPORTERS.items()
}
EXPORTS["Transformer encoder, opset 23"] = partial(
    exported, "Transformer encoder", dynamo=True, opset_version=23
)
