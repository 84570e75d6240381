"""DFT and STFT, by NumPy's FFT loops, and the mel filters that follow them.

ONNX holds a complex number as a last axis of size 2, and a real one as a last axis of size 1.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge_core import forks, tuning
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import Attrs, Inputs, Operation
from ge_core.graph.types import FLOAT32, Shape, format_shape
from ge_core.graph.view import View
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops import rules
from ge_core.ops.batching import on_stack
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.elementwise import ufunc_operator
from ge_core.ops.gufunc import core_names, gufunc_operator
from ge_core.ops.layout import view_operator
from ge_core.ops.memory import WINDOW, Place


def _pair_views(node: Operation, source: View) -> list[View]:
    dtype = node.outputs[0].dtype
    parts = source._replace(dtype=dtype)
    return [parts.restrided((*source.shape, 2), (*source.strides, dtype.itemsize))]


# Complex numbers as ONNX holds them.
AS_PAIRS = view_operator(
    "as_pairs",
    ("a",),
    lambda inputs, attrs: [(*inputs[0].dims, 2)],
    _pair_views,
    dtypes=lambda inputs, attrs: [np.finfo(inputs[0].dtype).dtype],
    batch=on_stack,
)


def _length(edge: Edge, name: str) -> int:
    if len(values := edge.integers()) != 1 or values[0] < 1:
        raise GraphError(f"{name} must be one positive integer, not {values}")
    return values[0]


def _numbers(b: Builder, x: Edge) -> Any:
    """The real or complex numbers that the last axis stands for."""
    if sizes(x)[-1] not in (1, 2):
        raise GraphError(f"the last axis of {format_shape(x.sizes)} must have size 1 or 2")
    parts = [b.Gather(b.widened(x), i, axis=-1) for i in range(x.sizes[-1])]
    return b.emit(ufunc_operator(_ufuncs.make_complex), *parts) if parts[1:] else parts[0]


def _by_loop(b: Builder, name: str, x: Edge, count: int, divisor: int = 1) -> Any:
    """`count` is the result's length. The loop cuts its input to fit, or pads it with zeros."""
    ufunc = getattr(forks.imported("numpy.fft._pocketfft_umath"), name)
    real = np.finfo(x.dtype).dtype
    x = x if name.startswith("rfft") else b.cast(x, np.result_type(real, 1j))
    factor = b.Reciprocal(b.constant(divisor, real))
    return b.emit(gufunc_operator(ufunc), x, factor, **{core_names(ufunc)[-1][0]: count})


def _by_product(b: Builder, x: Edge, length: int, bins: int, window: Edge | None) -> Any:
    angles = -2 * math.pi / length * (np.outer(np.arange(length), np.arange(bins)) % length)
    waves = np.stack([np.cos(angles), np.sin(angles)], -1).reshape(length, 2 * bins)
    matrix = b.constant(waves, x.dtype)
    if window is not None:
        matrix = b.Mul(matrix, b.reshape(window, length, 1))
    return b.reshape(b.MatMul(x, matrix), *x.sizes[:-1], bins, 2)


def _spectrum(b: Builder, x: Edge, length: int, onesided: bool, window: Edge | None = None) -> Any:
    """The forward transform along the last axis, as pairs."""
    bins, is_real = length // 2 + 1 if onesided else length, x.dtype.kind == "f"
    is_short = type(length) is int and length <= tuning.LONGEST_FOURIER_PRODUCT
    if is_real and is_short and x.sizes[-1] == length:
        return _by_product(b, x, length, bins, window)
    if window is not None:
        x = b.emit(ufunc_operator(np.multiply), x, window) if not is_real else b.Mul(x, window)
    if is_real and onesided:
        made = _by_loop(b, "rfft_n_odd" if length % 2 else "rfft_n_even", x, bins)
    else:
        made = b.Slice(_by_loop(b, "fft", x, length), [0], [bins], [-1])
    return b.emit(AS_PAIRS, made)


def _dft(b: Builder, x: Edge, dft_length: Edge | None, axis: Edge | None, **attrs: Any) -> Any:
    rank, (inverse, onesided) = len(sizes(x)), (attrs["inverse"], attrs["onesided"])
    given = [attrs["default_axis"]] if axis is None else axis.integers()
    if len(given) != 1 or (along := rules.normalise_axis(given[0], rank)) == rank - 1:
        raise GraphError(f"axis must be one axis before the last, not {given}")
    length = 2 * (x.sizes[along] - 1) if inverse and onesided else x.sizes[along]
    length = length if dft_length is None else _length(dft_length, "dft_length")
    if length < 1 or x.sizes[along] < 1:
        raise GraphError("its signal is too short")
    order = [*range(along), *range(along + 1, rank - 1), along, rank - 1]
    signal = _numbers(b, b.Transpose(x, perm=order))
    if not inverse:
        y = _spectrum(b, signal, length, onesided)
    elif onesided:
        y = b.Unsqueeze(_by_loop(b, "irfft", signal, length, length), [-1])
    else:
        y = b.emit(AS_PAIRS, _by_loop(b, "ifft", signal, length, length))
    return b.cast(b.Transpose(y, perm=np.argsort(order)), x.dtype)


def _dft_outline(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    parts = 1 if attrs["inverse"] and attrs["onesided"] else 2
    return [(*[None] * (len(inputs[0].dims) - 1), parts)]


def _upgrade_dft(opset: int, attrs: dict[str, Any]) -> None:
    attrs["default_axis"] = 1 if opset < 20 else -2


def _stft(
    b: Builder, x: Edge, step: Edge, window: Edge | None, frame_length: Edge | None, onesided: bool
) -> Any:
    if len(sizes(x)) not in (2, 3):
        raise GraphError(f"its signal must have rank 2 or 3, not the shape {format_shape(x.sizes)}")
    # PyTorch's older exporter leaves out the last axis.
    signal = _numbers(b, x) if len(x.sizes) == 3 else b.widened(x)
    (batch, samples), hop = signal.sizes, _length(step, "frame_step")
    length = samples if window is None else math.prod(sizes(window))
    length = length if frame_length is None else _length(frame_length, "frame_length")
    if window is not None:
        if window.sizes != (length,):
            raise GraphError(f"a window of {format_shape(window.sizes)} isn't a frame of {length}")
        window = b.cast(window, np.finfo(signal.dtype).dtype)
    if not 0 < length <= samples:
        raise GraphError(f"a frame of {length} samples doesn't fit a signal of {samples}")
    count = (samples - length) // hop + 1
    place = Place(0, (batch, count, length), (samples, min(hop, samples), 1))
    frames = b.emit(WINDOW, signal, place=place)
    return b.cast(_spectrum(b, frames, length, onesided, window), x.dtype)


def _mel_weights(b: Builder, *inputs: Edge, output_datatype: Any) -> Any:
    """Triangles whose corners lie on whole bins, evenly spaced on the mel scale."""
    names = "num_mel_bins", "dft_length", "sample_rate"
    count, length, rate = (int(_length(*pair)) for pair in zip(inputs, names, strict=False))
    rules.common_dtype(inputs[3:], rules.FLOAT)
    edges = [value for edge in inputs[3:] for value in edge.values()]
    bins = length // 2 + 1
    if len(edges) != 2 or not all(0 <= hertz * (length + 1) / rate < bins for hertz in edges):
        raise GraphError(f"its edges must be two frequencies up to half the rate, not {edges}")
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in edges)
    steps = b.cast(b.count(count + 2), np.dtype(np.float64))
    mels = b.Add(b.Mul(steps, (high - low) / (count + 2)), low)
    hertz = b.Mul(b.Sub(b.Pow(10.0, b.Div(mels, 2595)), 1), 700)
    corners = b.Floor(b.Div(b.Mul(hertz, length + 1), rate))
    left, peak, right = (b.Slice(corners, [i], [i + count]) for i in range(3))
    own = b.along(b.cast(b.count(bins), corners.dtype), 0, 2)
    rise = b.Div(b.Sub(own, left), b.Max(b.Sub(peak, left), 1))
    fall = b.Div(b.Sub(right, own), b.Max(b.Sub(right, peak), 1))
    slopes = b.Relu(b.Where(b.Less(own, peak), rise, fall))
    return b.cast(b.Where(b.Equal(own, peak), 1, slopes), output_datatype)


OPERATORS = [
    composite(
        "DFT",
        "input dft_length? axis?",
        _dft,
        attributes={
            "inverse": (rules.flag, False),
            "onesided": (rules.flag, False),
            "default_axis": (rules.integer, -2),
        },
        outline=_dft_outline,
        became_inputs={"axis": 20},
        upgrade=_upgrade_dft,
        since=17,
    ),
    composite(
        "STFT",
        "signal frame_step window? frame_length?",
        _stft,
        attributes={"onesided": (rules.flag, True)},
        outline=lambda inputs, attrs: [(*inputs[0].dims[:1], None, None, 2)],
        since=17,
    ),
    composite(
        "MelWeightMatrix",
        "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz",
        _mel_weights,
        lambda inputs, attrs: [attrs["output_datatype"]],
        {"output_datatype": (rules.element_type, FLOAT32)},
        outline=lambda inputs, attrs: [(None, None)],
        since=17,
    ),
]
