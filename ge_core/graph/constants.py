"""One array for equal constants, which is then packed once and stays in the cache."""

from __future__ import annotations

import zlib
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ge_core.graph.types import Array, frozen_array

_ARRAYS: WeakValueDictionary[tuple[Any, ...], Array] = WeakValueDictionary()


def _bytes(data: Array) -> Array:
    return data.reshape(-1).view(np.uint8)


def shared_array(value: Any) -> Array:
    """Read-only, and not affected by later changes to `value`."""
    data = frozen_array(value)
    first = _ARRAYS.setdefault((data.dtype, data.shape, zlib.crc32(data.data)), data)
    return first if first is data or np.array_equal(_bytes(first), _bytes(data)) else data
