"""Python kernels that stand in for those of onnx.reference that give wrong answers.

Each takes the node's inputs and then its attributes by name, and gives the list of its outputs.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ge_core.graph.types import BOOL, INT64, OBJECT, Array
from ge_core.onnx import regex, strings

Kernel = Callable[..., list[Any]]

_BOOL = 9  # TensorProto.BOOL


def _insert(sequence: list[Array], item: Array, position: Array | None = None) -> list[Any]:
    at = len(sequence) if position is None else position.item()
    if abs(at) > len(sequence):
        raise IndexError(f"position {at} is out of range for a sequence of {len(sequence)}")
    return [[*sequence[:at], item, *sequence[at:]]]


def _split_to_sequence(
    x: Array, split: Array | None = None, axis: int = 0, keepdims: int = 1
) -> list[Any]:
    length, split = x.shape[axis], np.array(1) if split is None else split
    if split.ndim == 0 and split > 0:
        ends = [*range(int(split), length, int(split)), length] if length else []
    elif split.ndim == 1 and split.sum() == length and (split >= 0).all():
        ends = split.cumsum().tolist()
    else:
        raise ValueError(f"an axis of {length} can't be split by {split}")
    parts = np.split(x, ends, axis)[:-1]
    # The spec ignores keepdims if there is a split, but PyTorch writes `unbind` with a split of 1.
    drops_axis = not keepdims and split.ndim == 0 and split == 1
    return [[part.squeeze(axis) for part in parts] if drops_axis else parts]


def _split_strings(x: Array, delimiter: str = "", maxsplit: int = -1) -> list[Any]:
    texts = x.ravel().tolist() if delimiter else map(str.strip, x.ravel().tolist())
    rows = [text.split(delimiter or None, maxsplit) if text else [] for text in texts]
    return [strings.padded(rows, "", x.shape), np.array([*map(len, rows)], INT64).reshape(x.shape)]


def _each(function: Callable[[Any], Any], dtype: Any, x: Array, *_: Array) -> list[Any]:
    return [np.array([*map(function, x.ravel().tolist())], dtype).reshape(x.shape)]


def _is_match(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.fullmatch(text) is not None


def _as_text(value: Any) -> str:
    if not isinstance(value, float):
        return value if isinstance(value, str) else str(int(value))
    if math.isfinite(value):
        return f"{value:.8g}"
    return "NaN" if math.isnan(value) else "INF" if value > 0 else "-INF"


def _is_not_zero(text: str) -> bool:
    return float(text) != 0


def correction(kind: str, attrs: dict[str, Any], source: int, target: int) -> Kernel | None:
    """Our kernel for this operator, or None if onnx.reference is right about it. `source` and
    `target` are ONNX's element types of the first input and the first output."""
    if kind in ("Cast", "CastLike") and target == strings.STRING:
        return partial(_each, _as_text, OBJECT)
    if kind in ("Cast", "CastLike") and (source, target) == (strings.STRING, _BOOL):
        return partial(_each, _is_not_zero, BOOL)
    if kind == "RegexFullMatch":
        return partial(_each, partial(_is_match, regex.compiled(attrs.get("pattern", ""))), BOOL)
    return partial(_KERNELS[kind], **attrs) if kind in _KERNELS else None


_KERNELS: dict[str, Kernel] = {
    "SequenceInsert": _insert,
    "SplitToSequence": _split_to_sequence,
    "StringSplit": _split_strings,
}
