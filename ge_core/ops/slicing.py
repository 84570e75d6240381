"""The items that a slice takes from an axis. Unlike a range, this keeps sizes open."""

from __future__ import annotations

from typing import NamedTuple


class Taken(NamedTuple):
    start: int
    length: int
    step: int


def _between(start: int, end: int, step: int) -> Taken:
    return Taken(start, max(-((start - end) // step), 0), step)


def _clamped(bound: int, size: int, low: int, high: int) -> int:
    return min(max(bound + size, low), high) if bound < 0 else min(bound, high)


def onnx_slice(size: int, start: int, end: int, step: int) -> Taken:
    """Unlike in Python, a backward slice that starts before the axis takes its first item."""
    if size == 0:
        return Taken(0, 0, 1)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    return _between(_clamped(start, size, 0, high), _clamped(end, size, low, high), step)


def python_slice(size: int, item: slice) -> Taken:
    step = 1 if item.step is None else item.step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, end = (low, high) if step > 0 else (high, low)
    return _between(
        start if item.start is None else _clamped(item.start, size, low, high),
        end if item.stop is None else _clamped(item.stop, size, low, high),
        step,
    )
