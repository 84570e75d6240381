"""Turns arguments in any ordinary form into the arrays that kernels read, or says why not."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from ge_core.core._plan import Plan
from ge_core.errors import GraphError, InputError
from ge_core.graph.conversion import Mismatch, to_array
from ge_core.graph.types import Array, Shape, TensorInfo, check_limits, describe, shapes_agree


def mismatch(info: TensorInfo, got: object) -> InputError:
    return InputError(f"input {info.name!r} must be {describe(info.dtype, info.shape)}, got {got}")


def as_input(info: TensorInfo, value: Any, keeps_layout: bool = False) -> Array:
    """As `to_array`, for the input's dtype."""
    try:
        return to_array(value, info.dtype, keeps_layout)
    except Mismatch as got:
        raise mismatch(info, got) from got.__cause__


def check_shape(info: TensorInfo, shape: Shape) -> None:
    if info.shape is not None and not shapes_agree(info.shape, shape):
        raise mismatch(info, describe(info.dtype, shape))
    try:
        check_limits(info.dtype, shape)
    except GraphError as error:
        raise InputError(f"input {info.name!r}: {error}") from None


def arranged(
    names: Sequence[str], optional: Container[str], args: Sequence[Any], keywords: Mapping[Any, Any]
) -> tuple[Any, ...]:
    """One argument for each input, with None for an optional input that was left out."""

    def error(problem: str) -> InputError:
        listed = ", ".join(map(repr, names))
        return InputError(
            problem + (f"the inputs are {listed}" if names else "there are no inputs")
        )

    if len(args) > len(names):
        raise error(f"got {len(args)} arguments, but ")
    positions = {name: position for position, name in enumerate(names)}
    for name in keywords:
        if name not in positions:
            raise error(f"unknown input {name!r}; ")
        if positions[name] < len(args):
            raise InputError(f"input {name!r} was given twice, by position and by name")
    rest = names[len(args) :]
    if missing := [name for name in rest if name not in keywords and name not in optional]:
        raise error(f"missing input {', '.join(map(repr, missing))}; ")
    return (*args, *map(keywords.get, rest))


def as_out_arrays(out: Any, outputs: Sequence[TensorInfo], plan: Plan) -> tuple[Array, ...]:
    targets = out if isinstance(out, tuple) else (out,)
    if len(targets) != len(outputs):
        raise InputError(
            f"out must be a tuple with an array for each of the {len(outputs)} outputs, "
            f"got {len(targets) if isinstance(out, tuple) else 'a ' + type(out).__name__}"
        )
    for target, info, (dtype, shape) in zip(targets, outputs, plan.output_types, strict=True):
        if shape is None:
            what = "is a Python object" if dtype.hasobject else "has a shape that depends on data"
            raise InputError(f"out= can't be used, because output {info.name!r} {what}")
        if not isinstance(target, np.ndarray):
            got = f"a {type(target).__name__}"
        elif target.shape != shape or not np.can_cast(target.dtype, dtype, "equiv"):
            got = describe(target.dtype, target.shape)
        elif not target.flags.writeable:
            got = "a read-only array"
        else:
            continue
        raise InputError(
            f"out for {info.name!r} must be a writable {describe(dtype, shape)} array, got {got}"
        )
    return tuple(map(np.asarray, targets))
