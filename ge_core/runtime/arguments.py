"""Turns arguments in any ordinary form into the arrays that kernels read, or says why not."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ge_core.errors import InputError
from ge_core.graph.types import Array, DType, Shape, Sizes, TensorInfo, describe, has_masked_items

# A list or scalar may become a dtype of the same kind or a higher one.
_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def _mismatch(info: TensorInfo, got: str) -> InputError:
    return InputError(f"input {info.name!r} must be {describe(info.dtype, info.shape)}, got {got}")


def _from_numbers(info: TensorInfo, value: Any) -> Array:
    found = np.asarray(value)
    kind = found.dtype.kind
    if kind == "O" or (kind == "f" and info.dtype.kind == "u"):
        # NumPy makes floats or objects of integers that no one dtype holds.
        items = np.array(value, object)
        if all(isinstance(item, int) for item in items.flat):
            found, kind = items, "i"
    if found.size and _KIND_RANKS.get(kind, 4) > _KIND_RANKS[info.dtype.kind]:
        raise _mismatch(info, f"a {type(value).__name__} of {found.dtype}")
    with np.errstate(all="ignore"):
        array = found.astype(info.dtype)
    if info.dtype.kind in "iu" and not np.array_equal(array, found):
        raise _mismatch(info, "an integer out of that range")
    return array


def _from_container(value: Any) -> Array | None:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        pass
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    protocols = ("__array__", "__array_interface__")
    return np.asarray(value) if any(hasattr(value, name) for name in protocols) else None


def as_input(info: TensorInfo, value: Any) -> Array:
    """A contiguous, aligned, native-endian array of the input's dtype."""
    if has_masked_items(value):
        raise _mismatch(info, "a masked array with masked items; use its .filled()")
    try:
        if isinstance(value, list | tuple | range | numbers.Number | np.generic):
            array: Array | None = _from_numbers(info, value)
        else:
            array = _from_container(value)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise _mismatch(info, f"a {type(value).__name__} that can't be read: {error}") from error
    if array is None:
        raise _mismatch(info, "None" if value is None else f"a {type(value).__name__}")
    if not np.can_cast(array.dtype, info.dtype, "equiv"):
        raise _mismatch(info, describe(array.dtype, array.shape))
    return np.require(array, info.dtype, ["C", "A"])


def check_shape(info: TensorInfo, shape: Shape) -> None:
    if info.shape is None:
        return
    if len(shape) != len(info.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(info.shape, shape, strict=True)
    ):
        raise _mismatch(info, describe(info.dtype, shape))


def arguments_error(names: Sequence[str], given: int, keywords: Mapping[Any, Any]) -> InputError:
    expected = f"the inputs are {', '.join(map(repr, names))}" if names else "there are no inputs"
    if given > len(names):
        return InputError(f"got {given} arguments, but {expected}")
    for name in keywords:
        if name not in names:
            return InputError(f"unknown input {name!r}; {expected}")
        if name in names[:given]:
            return InputError(f"input {name!r} was given twice, by position and by name")
    missing = ", ".join(repr(name) for name in names[given:] if name not in keywords)
    return InputError(f"missing input {missing}; {expected}")


def as_out_arrays(out: Any, expected: Sequence[tuple[str, DType, Sizes]]) -> tuple[Array, ...]:
    targets = out if isinstance(out, tuple) else (out,)
    if len(targets) != len(expected):
        raise InputError(
            f"out must be a tuple with an array for each of the {len(expected)} outputs, "
            f"got {len(targets) if isinstance(out, tuple) else 'a ' + type(out).__name__}"
        )
    for target, (name, dtype, shape) in zip(targets, expected, strict=True):
        if not isinstance(target, np.ndarray):
            got = f"a {type(target).__name__}"
        elif target.shape != shape or not np.can_cast(target.dtype, dtype, "equiv"):
            got = describe(target.dtype, target.shape)
        elif not target.flags.writeable:
            got = "a read-only array"
        else:
            continue
        raise InputError(
            f"out for {name!r} must be a writable {describe(dtype, shape)} array, got {got}"
        )
    return tuple(map(np.asarray, targets))
