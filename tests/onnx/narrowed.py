"""Small networks with random weights, and what onnxruntime's tools make of a float32 model."""

import contextlib
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime import quantization

from tests.support import onnx_model


class Network:
    """`net.Relu(x)` adds a node, and gives the name of its result."""

    def __init__(self):
        self.nodes, self.constants, self.rng = [], {}, np.random.default_rng(0)

    def __getattr__(self, kind):
        def add(*inputs, **attrs):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attrs))
            return self.nodes[-1].output[0]

        return add

    def constant(self, data):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(data)
        return name

    def weights(self, *shape, inputs=100):
        return (self.rng.normal(size=shape) * (2 / inputs) ** 0.5).astype(np.float32)

    def conv(self, x, channels, filters, taps=1, stride=1, group=1, rank=2):
        w = self.weights(
            filters, channels // group, *[taps] * rank, inputs=channels // group * taps**rank
        )
        geometry = {"pads": [taps // 2] * 2 * rank, "strides": [stride] * rank, "group": group}
        return self.Conv(x, w, self.weights(filters), **geometry)

    def dense(self, x, inputs, outputs):
        w = self.weights(outputs, inputs, inputs=inputs)
        return self.Gemm(x, w, self.weights(outputs), transB=1)

    def finished(self, shape, result_shape):
        """The model, whose input is x, and some feeds."""
        outputs = {self.nodes[-1].output[0]: result_shape}
        model = onnx_model(self.nodes, {"x": shape}, outputs, self.constants)
        return model, [{"x": self.rng.normal(size=shape).astype(np.float32)} for _ in range(4)]


def mlp(rows=1, width=256):
    net, x = Network(), "x"
    for _ in range(3):
        x = net.Relu(net.dense(x, width, width))
    net.dense(x, width, 10)
    return net.finished([rows, width], [rows, 10])


def cnn(size=32, activation="Relu"):
    net, x = Network(), "x"
    for channels, filters in (3, 16), (16, 32), (32, 64):
        x = getattr(net, activation)(net.conv(x, channels, filters, 3))
        x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    net.dense(net.Flatten(x), size * size, 10)
    return net.finished([1, 3, size, size], [1, 10])


def mobile_blocks(size=96):
    net, bounds = Network(), (np.float32(0), np.float32(6))
    x, channels = net.Clip(net.conv("x", 3, 16, 3, 2), *bounds), 16
    for filters, stride in (24, 2), (24, 1), (32, 2), (32, 1), (64, 2), (64, 1):
        wide = 6 * channels
        y = net.Clip(net.conv(x, channels, wide), *bounds)
        y = net.conv(net.Clip(net.conv(y, wide, wide, 3, stride, wide), *bounds), wide, filters)
        x, channels = net.Add(x, y) if stride == 1 else y, filters
    net.dense(net.Flatten(net.GlobalAveragePool(x)), channels, 10)
    return net.finished([1, 3, size, size], [1, 10])


def gated_convolutions(length=100):
    """One-dimensional, with most of the other operators that have a quantised form."""
    net = Network()
    x = net.LeakyRelu(net.conv("x", 40, 64, 5, rank=1), alpha=0.1)
    gated = net.Mul(x, net.Sigmoid(net.conv(x, 64, 64, 3, group=4, rank=1)))
    x = net.AveragePool(net.Concat(x, gated, axis=1), kernel_shape=[2], strides=[2])
    net.Softmax(net.MatMul(net.Transpose(x, perm=[0, 2, 1]), net.weights(128, 30)))
    return net.finished([1, 40, length], [1, length // 2, 30])


def lstm(steps=20, width=128):
    net = Network()
    w, r = (net.weights(2, 4 * width, size, inputs=2 * size) for size in (40, width))
    net.LSTM("x", w, r, net.weights(2, 8 * width), hidden_size=width, direction="bidirectional")
    return net.finished([steps, 1, 40], [steps, 2, 1, width])


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


@contextlib.contextmanager
def _quiet():
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def quantised(model, feeds, form, **options):
    """`form` is "dynamic", "QDQ" or "QOperator". Activations are unsigned unless `options` say."""
    with tempfile.TemporaryDirectory() as folder, _quiet():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        if form == "dynamic":
            quantization.quantize_dynamic(source, target, **options)
        else:
            options.setdefault("activation_type", quantization.QuantType.QUInt8)
            kind = quantization.QuantFormat[form]
            quantization.quantize_static(source, target, _Calibration(feeds), kind, **options)
        return target.read_bytes()


def in_float16(model):
    """With float32 inputs and outputs, as such models are mostly published."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    with _quiet():
        return convert_float_to_float16(model, keep_io_types=True).SerializeToString()


def optimised(model):
    """As onnxruntime saves it, with the fusions that don't depend on the processor."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(target := Path(folder, "optimised.onnx"))
        onnxruntime.InferenceSession(model, options)
        return target.read_bytes()
