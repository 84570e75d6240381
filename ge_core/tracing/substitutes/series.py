"""NumPy's functions of a series whose own code takes no Values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge_core.tracing.substitutes.table import NotNative, substitutes


@substitutes(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    phases = np.moveaxis(np.asarray(p), axis, 0)
    if np.result_type(phases, period).kind != "f":
        raise NotNative
    half, jumps = period / 2, phases[1:] - phases[:-1]
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (jumps > 0), half, wrapped)
    turns = np.where(np.abs(jumps) < (half if discont is None else discont), 0, wrapped - jumps)
    return np.moveaxis(np.concatenate([phases[:1], phases[1:] + turns.cumsum(0)]), 0, axis)


@substitutes(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if isinstance(axis, tuple | list) or a.dtype.kind not in "iuf":
        raise NotNative
    ordered = np.sort(a.ravel() if axis is None else np.moveaxis(a, axis, 0), axis=0)
    count = len(ordered)
    middle = ordered[(count - 1) // 2 : count // 2 + 1].mean(axis=0)
    return np.where((ordered[-1:] != ordered[-1:]).any(axis=0), np.nan, middle)[()]
