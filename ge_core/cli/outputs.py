"""A model's outputs, as arrays that NumPy can store without pickle."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ge_core.graph.types import Array


def plain_arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """ZipMap's dicts become a matrix and its labels, and a sequence an array for each item."""
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        yield name, np.array([[*row.values()] for row in value])
        yield f"{name}.labels", np.array([*value[0]])
    elif isinstance(value, list) and value:
        for position, item in enumerate(value):
            yield from plain_arrays(f"{name}.{position}", item)
    elif value is not None:
        array = np.asarray(value)
        if array.dtype.hasobject:
            array = array.astype(str)
        # A file can't name the narrow types that NumPy itself lacks, and float32 holds them all.
        yield name, array.astype(np.float32) if array.dtype.isbuiltin == 2 else array
