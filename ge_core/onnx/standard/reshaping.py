"""Operators that change only the shape of a tensor of strings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64, Array, known_size
from ge_core.onnx import strings
from ge_core.onnx.operands import unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops import rules


def _reshaped(allowzero: bool, x: Array, shape: Array) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(shape.tolist())])


def _flattened(axis: int, x: Array) -> Array:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _with_axes(change: Callable[..., Array], x: Array, axes: Array | None = None) -> Array:
    return change(x, None if axes is None else tuple(axes.ravel().tolist()))


def _reshape(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    x, shape = unpacked(inputs, "data shape")
    kernel, rank = partial(_reshaped, attrs.pop("allowzero", 0)), _count(shape)
    return [strings.add_text_call(scope, name, kernel, [x, shape], rank)]


def _flatten(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    kernel = partial(_flattened, rules.integer(attrs.pop("axis", 1)))
    return [strings.add_text_call(scope, name, kernel, unpacked(inputs, "input"), 2)]


def _count(vector: Edge | None) -> int | None:
    return known_size(vector.shape) if vector is not None and vector.shape is not None else None


def _change_axes(
    sign: int, scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    """Adds unit axes if `sign` is 1, and removes them if it is -1."""
    x, axes = unpacked(inputs, "data axes?")
    axes = scope.constant(attrs.pop("axes"), INT64) if "axes" in attrs else axes
    shape, count = strings.shape_of_strings(scope, x), _count(axes)
    rank = None if shape is None or count is None else max(len(shape) + sign * count, 0)
    kernel = partial(_with_axes, np.expand_dims if sign > 0 else np.squeeze)
    return [strings.add_text_call(scope, name, kernel, [*filter(None, (x, axes))], rank)]


# In place of the operators of these names, where the first input holds strings.
OF_STRINGS: dict[str, Expansion] = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": partial(_change_axes, -1),
    "Unsqueeze": partial(_change_axes, 1),
}
