"""DFT, STFT and MelWeightMatrix."""

import itertools

import numpy as np
import pytest

from tests.onnx.nodes import Constant, agrees, refuses, result_of
from tests.support import assert_same, sample

each = pytest.mark.parametrize


def as_pairs(z, dtype):
    return np.stack([z.real, z.imag], -1).astype(dtype)


@each("opset", [17, 20])
@each("parts", [1, 2])
def test_dft(opset, parts):
    x = sample((2, 6, 8, parts))
    agrees("DFT", x, opset=opset)
    for axis, length, inverse in itertools.product([1, -2], [None, 5, 16], [0, 1]):
        operands, attrs = ([axis], {}) if opset == 20 else ([], {"axis": axis})
        agrees("DFT", x, length, *operands, opset=opset, inverse=inverse, **attrs)
    agrees("DFT", x, opset=opset, onesided=1, inverse=parts - 1)


@each("dtype", [np.float16, np.float32, np.float64])
@each("length", [1, 7, 32, 255, 400])
def test_dft_is_as_accurate_as_its_dtype(dtype, length):
    x = (sample((3, length, 1)) / np.sqrt(length)).astype(dtype)
    exact, tolerance = np.fft.fft(x[..., 0].astype(float)), 10 * np.finfo(dtype).eps
    assert_same(result_of("DFT", x), as_pairs(exact, dtype), tolerance)
    half = result_of("DFT", x, onesided=1)
    assert_same(half, as_pairs(exact[:, : length // 2 + 1], dtype), tolerance)
    assert_same(result_of("DFT", half, length, onesided=1, inverse=1), x, tolerance)


@each("length", [15, 16, 256])
@each("shape", [(2, 600), (2, 600, 1)])
def test_stft(length, shape):
    x, window = sample(shape) / 4, np.hanning(length).astype("f")
    agrees("STFT", x[..., None] if x.ndim == 2 else x, 100, window)
    for operands in (Constant(window), Constant(length)), (None, length), (window,):
        for onesided in 0, 1:
            frames = np.lib.stride_tricks.sliding_window_view(x.reshape(2, 600), length, 1)[:, ::7]
            transform = np.fft.rfft if onesided else np.fft.fft
            expected = transform(frames * (1 if operands[0] is None else window))
            found = result_of("STFT", x, Constant(7), *operands, onesided=onesided)
            assert_same(found, as_pairs(expected, "f"), 1e-5)


def test_stft_of_complex_numbers():
    x, window = sample((2, 40, 2)), sample(8)
    frames = (x @ [1, 1j]).reshape(2, 5, 8) * window
    assert_same(
        result_of("STFT", x, 8, window, onesided=0), as_pairs(np.fft.fft(frames), "f"), 1e-5
    )


@each("sizes", [(8, 16, 8192, 0, 4096), (40, 400, 16_000, 20, 7600), (80, 512, 22_050, 0, 8000)])
def test_mel_weight_matrix(sizes):
    agrees("MelWeightMatrix", *sizes[:3], *np.float32(sizes[3:]))


def test_bad_nodes_are_refused():
    x = sample((1, 8, 1))
    refuses("frame_step must be one positive", "STFT", x, 0, None, 4)
    refuses("doesn't fit a signal of 8", "STFT", x, 1, None, 9)
    refuses("isn't a frame of 4", "STFT", x, 1, sample(3), 4)
    refuses("must have size 1 or 2", "DFT", sample((1, 8, 3)))
    refuses("before the last", "DFT", x, None, -1)
    refuses("too short", "DFT", x[:, :0])
    refuses("up to half the rate", "MelWeightMatrix", 4, 16, 100, np.float32(0), np.float32(90))
