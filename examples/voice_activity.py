"""Prints the start and end, in seconds, of each stretch of speech in a WAV file.

Needs `pip install onnx scipy`, and Silero VAD (MIT): `pip install --no-deps silero-vad==6.3`.
"""

from __future__ import annotations

import argparse
import struct
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile
from scipy.signal import resample_poly

import ge_core as ge

RATE, FRAME, CONTEXT = 16_000, 512, 64
# Speech starts at a probability above the first, and ends after a pause below the second.
ONSET, OFFSET = 0.5, 0.35
SHORTEST_PAUSE, SHORTEST_SPEECH = 0.1, 0.25  # seconds
SILENCE = np.zeros(CONTEXT, np.float32), np.zeros((2, 1, 128), np.float32)

Samples = NDArray[np.float32]


def read_audio(path: Path) -> Samples:
    """Mono, at 16 kHz, in [-1, 1]."""
    rate, stored = wavfile.read(path)
    samples = stored.astype(np.float32)
    if stored.dtype.kind != "f":
        full_scale = 2.0 ** (8 * stored.itemsize - 1)
        samples = samples / full_scale - (stored.dtype.kind == "u")
    if samples.ndim == 2:
        samples = samples.mean(axis=1)
    return np.asarray(resample_poly(samples, RATE, rate), np.float32)


def step_of(model: ge.Executor) -> Callable[..., Any]:
    """A step from FRAME samples to the probability of speech. Its first state is SILENCE."""

    def step(state: tuple[Samples, Samples], frame: Samples) -> tuple[Any, Any]:
        context, memory = state
        probability, memory = model(np.concatenate([context, frame])[None], memory, RATE)
        return (frame[-CONTEXT:], memory), probability[0, 0]

    return step


def listener(model: ge.Executor, threads: int = 1) -> ge.Stream:
    return ge.Stream(step_of(model), SILENCE, threads)


def speech_probabilities(model: ge.Executor, samples: Samples) -> list[float]:
    frames = np.pad(samples, (0, -len(samples) % FRAME)).reshape(-1, FRAME)
    return list(listener(model).scan(frames))


def speech_segments(probabilities: list[float], duration: float) -> list[tuple[float, float]]:
    segments: list[tuple[float, float]] = []
    for frame, probability in enumerate(probabilities):
        start, end = frame * FRAME / RATE, min((frame + 1) * FRAME / RATE, duration)
        if segments and start - segments[-1][1] < SHORTEST_PAUSE and probability >= OFFSET:
            segments[-1] = (segments[-1][0], end)
        elif probability >= ONSET:
            segments.append((start, end))
    return [(start, end) for start, end in segments if end - start >= SHORTEST_SPEECH]


def installed_model() -> str:
    package = metadata.distribution("silero-vad")
    return str(package.locate_file("silero_vad/data/silero_vad_16k_op15.onnx"))


def parse_arguments(parser: argparse.ArgumentParser) -> tuple[Any, Samples, ge.Executor]:
    """The options, with the recording and the model that they name."""
    parser.add_argument("wav", type=Path)
    parser.add_argument("--model", help="silero_vad_16k_op15.onnx (default: silero-vad's copy)")
    options = parser.parse_args()
    try:
        samples = read_audio(options.wav)
    except (OSError, ValueError, struct.error) as error:
        raise SystemExit(f"can't read {options.wav} as a WAV file: {error}") from None
    try:
        model = ge.load_onnx(options.model or installed_model())
    except metadata.PackageNotFoundError:
        raise SystemExit("no model: pip install --no-deps silero-vad==6.3, or --model") from None
    except (OSError, ge.Error) as error:
        raise SystemExit(f"can't load the model: {error}") from None
    return options, samples, model


def main() -> None:
    _, samples, model = parse_arguments(argparse.ArgumentParser(description=__doc__))
    for start, end in speech_segments(speech_probabilities(model, samples), len(samples) / RATE):
        print(f"{start:.2f}\t{end:.2f}")


if __name__ == "__main__":
    main()
