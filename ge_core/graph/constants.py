"""Makes equal constants share one array, so that it is packed once and takes cache space once."""

from __future__ import annotations

import weakref
import zlib
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.graph.types import Array, check_limits, constant_array, frozen_array, tensor_dtype


class _Entry(weakref.ref[Array]):
    """A weak reference that knows its key in `_ARRAYS`."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


# By dtype, shape, and the bytes of a small constant or the checksum of a large one. This does the
# job of a WeakValueDictionary, which takes several times as long to add an entry.
_ARRAYS: dict[tuple[Any, ...], _Entry] = {}


def _forget(entry: _Entry, table: dict[Any, _Entry] = _ARRAYS) -> None:
    table.pop(entry.key, None)  # `table` outlives the module's globals at exit


def _bytes(data: Array) -> Array:
    return data.reshape(-1).view(np.uint8)


def shared_array(value: Any) -> Array:
    """A read-only array in C order, which later changes to `value` don't affect."""
    array = value if type(value) is np.ndarray else constant_array(value)
    if not array.dtype.isnative:
        array = frozen_array(array)
    is_small = array.nbytes <= tuning.SMALL_CONSTANT_BYTES and not array.dtype.hasobject
    if is_small:
        key: tuple[Any, ...] = array.dtype, array.shape, array.tobytes()
    else:
        array = frozen_array(array)
        key = array.dtype, array.shape, zlib.crc32(array.data)
    entry = _ARRAYS.get(key)
    if entry is not None and (first := entry()) is not None:
        return first if is_small or np.array_equal(_bytes(first), _bytes(array)) else array
    if is_small:
        array = np.ndarray(array.shape, tensor_dtype(array.dtype), key[2])  # over the key's bytes
        check_limits(array.dtype, array.shape)
    entry = _Entry(array, _forget)
    entry.key, _ARRAYS[key] = key, entry
    return array
