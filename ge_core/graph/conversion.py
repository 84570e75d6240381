"""Reads a value in any ordinary form as an array of a given dtype."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ge_core.graph.types import Array, DType, describe, has_masked_items

# A list or scalar may become a dtype of the same kind or a higher one.
_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_NUMBERS = (float, int, list, tuple, range, np.generic, numbers.Number)
_NUMBER_KINDS = (("i", int), ("f", int | float), ("c", int | float | complex))


class Mismatch(Exception):
    """A value can't be read as the dtype. The message describes the value."""


@np.errstate(all="ignore")
def _from_numbers(value: Any, dtype: DType) -> Array:
    """A new array of a number, or of nested sequences of numbers."""
    found = np.asarray(value)
    kind: str = found.dtype.kind
    if kind == "O" or (kind == "f" and dtype.kind == "u"):
        # NumPy makes floats or objects of integers that no one dtype holds.
        items = np.array(value, object)
        for candidate, types in _NUMBER_KINDS:
            if all(isinstance(item, types) for item in items.flat):
                found, kind = items, candidate
                break
    if found.size and _KIND_RANKS.get(kind, 4) > _KIND_RANKS[dtype.kind]:
        raise Mismatch(f"a {type(value).__name__} of {found.dtype}")
    array = found.astype(dtype, "C")
    if dtype.kind in "iu" and found.dtype != dtype and not np.array_equal(array, found):
        raise Mismatch("an integer out of that range")
    return array


def _has_numpy_protocol(value: Any) -> bool:
    names = "__array__", "__array_interface__", "__array_struct__"
    return any(hasattr(value, name) for name in names)


def from_container(value: Any) -> Array | None:
    """Reads the value through the buffer protocol, DLPack or NumPy's protocols, whichever works
    first. Returns None if it has none of them."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        pass
    except (BufferError, ValueError):
        if not (_has_numpy_protocol(value) or hasattr(value, "__dlpack__")):
            raise
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except Exception:
            if not _has_numpy_protocol(value):
                raise
    return np.asarray(value) if _has_numpy_protocol(value) else None


def to_array(value: Any, dtype: DType, keeps_layout: bool = False) -> Array:
    """Converts the value to an aligned, native-endian array, which is in C order unless
    `keeps_layout`. The result may be `value` itself."""
    if has_masked_items(value):
        raise Mismatch("a masked array with masked items; use its .filled()")
    try:
        if isinstance(value, _NUMBERS):
            return _from_numbers(value, dtype)
        array = from_container(value)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise Mismatch(f"a {type(value).__name__} that can't be read: {error}") from error
    if array is None:
        raise Mismatch("None" if value is None else f"a {type(value).__name__}")
    if not np.can_cast(array.dtype, dtype, "equiv"):
        raise Mismatch(describe(array.dtype, array.shape))
    return np.require(array, dtype, ["A"] if keeps_layout else ["C", "A"])
