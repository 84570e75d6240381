"""Makes equal constants share one array, so that it is packed once and takes cache space once."""

from __future__ import annotations

import zlib
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ge_core import tuning
from ge_core.graph.types import Array, constant_array, frozen_array

# By dtype, shape, and the bytes of a small constant or the checksum of a large one.
_ARRAYS: WeakValueDictionary[tuple[Any, ...], Array] = WeakValueDictionary()


def _bytes(data: Array) -> Array:
    return data.reshape(-1).view(np.uint8)


def shared_array(value: Any) -> Array:
    """Read-only, and not affected by later changes to `value`."""
    array = value if type(value) is np.ndarray else constant_array(value)
    if array.nbytes <= tuning.SMALL_CONSTANT_BYTES and array.dtype.isnative:
        key = array.dtype, array.shape, array.tobytes()
        if (data := _ARRAYS.get(key)) is None:
            data = _ARRAYS.setdefault(key, frozen_array(array))
        return data
    data = frozen_array(array)
    if data.nbytes <= tuning.SMALL_CONSTANT_BYTES:  # its bytes were swapped
        return shared_array(data)
    first = _ARRAYS.setdefault((data.dtype, data.shape, zlib.crc32(data.data)), data)
    return first if first is data or np.array_equal(_bytes(first), _bytes(data)) else data
