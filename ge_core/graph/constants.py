"""Makes equal constants share one array, so that it is packed once and takes cache space once."""

from __future__ import annotations

import weakref
import zlib
from functools import partial
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.graph.types import Array, check_limits, frozen_array, tensor_dtype

# The shared arrays, keyed by dtype, shape, and a small constant's bytes or a large constant's
# checksum. (A WeakValueDictionary takes several times as long to add an entry.)
_ARRAYS: dict[tuple[Any, ...], weakref.ref[Array]] = {}


def _bytes(data: Array) -> Array:
    return data.reshape(-1).view(np.uint8)


def shared_array(value: Any) -> Array:
    """A read-only array in C order, which later changes to `value` don't affect."""
    limit = tuning.KEYED_CONSTANT_BYTES
    is_plain = type(value) is np.ndarray and value.nbytes <= limit and value.dtype.isnative
    array: Array = value if is_plain else frozen_array(value)
    is_small = array.nbytes <= limit
    key: Any = array.dtype, array.shape, array.tobytes() if is_small else zlib.crc32(array.data)
    if (entry := _ARRAYS.get(key)) is not None and (first := entry()) is not None:
        return first if is_small or np.array_equal(_bytes(first), _bytes(array)) else array
    if is_small:
        array = np.ndarray(array.shape, tensor_dtype(array.dtype), key[2])  # over the key's bytes
        check_limits(array.dtype, array.shape)
    _ARRAYS[key] = weakref.ref(array, partial(_ARRAYS.pop, key))
    return array
