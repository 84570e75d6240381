"""What runs at the end of a call, or in a kernel, to make objects that traced code made."""

from __future__ import annotations

from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ge_core.graph.types import Array
from ge_core.graph.view import Storage, View
from ge_core.ops.memory import Place
from ge_core.tracing.python import heap


def fill(item: Any, contents: Any, attributes: Mapping[str, Any]) -> None:
    heap.restore(item, set(contents) if isinstance(item, set) else contents)
    if attributes:
        (heap.attributes_of(item) or vars(item)).update(attributes)


def function_of(
    code: CodeType, names: dict[str, Any], defaults: Any, keywords: Any, closure: Any
) -> FunctionType:
    function = FunctionType(code, names, None, defaults, closure)
    function.__kwdefaults__ = keywords
    return function


def view_of(whole: Array, place: Place) -> Array:
    """The elements at the place, which counts as if the array lay in C order."""
    if whole.flags.c_contiguous:
        strides = [stride * whole.itemsize for stride in place.strides]
        return np.ndarray(place.shape, whole.dtype, whole, place.offset * whole.itemsize, strides)
    view = place.within(View(Storage(0), 0, whole.dtype, whole.shape, whole.strides))
    start = np.lib.stride_tricks.as_strided(whole, (2,), (view.offset,))[1:]
    return np.lib.stride_tricks.as_strided(start, view.shape, view.strides)
