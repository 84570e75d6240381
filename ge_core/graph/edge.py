"""The values of a graph: tensors and Python objects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.constants import shared_array
from ge_core.graph.sizes import any_open
from ge_core.graph.types import (
    INT64,
    OBJECT,
    TOKEN,
    Array,
    DType,
    Shape,
    Sizes,
    is_static,
    read_only,
    tensor_dtype,
)
from ge_core.graph.view import View


class NotKnownYet(Exception):
    """A shape rule needs a rank, size or value that only a later stage has."""


class Edge:
    """A value: a graph input, a constant, or one output of a node. Its type never changes."""

    __slots__ = ("data", "dtype", "is_fixed", "shape", "view")

    # Where a fixed tensor lies. It is set once: for a constant when it is made, and for any other
    # when its plan is lowered. See `is_placed`.
    view: View
    # Of a SizeConstant: its elements, as an array of ints and Sizes.
    items: Array | None = None

    def __init__(self, dtype: DType, shape: Shape | None, data: Array | None = None) -> None:
        self.dtype = dtype
        self.shape = shape  # None if even the rank is unknown
        self.data = data  # of a constant: contiguous, and never written again
        # Whether it is a tensor whose sizes are all known. A plan gives such a tensor a place.
        # Any other value is made at run time, and its chain owns it.
        self.is_fixed = data is not None or (not dtype.hasobject and is_static(shape))
        if data is not None:
            self.view = View.of_constant(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_edge, (self.dtype, self.dtype is TOKEN, self.shape, self.data)

    @property
    def dims(self) -> Shape:
        """The shape, for a rule that can't go on without the rank."""
        if self.shape is None:
            raise NotKnownYet
        return self.shape

    @property
    def sizes(self) -> Sizes:
        """The shape of a fixed tensor."""
        return self.shape  # type: ignore[return-value]

    @property
    def nbytes(self) -> int:
        """The size in bytes of a fixed tensor."""
        return math.prod(self.sizes) * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        """Whether its elements are known when planning, if only as open sizes. No node makes it."""
        return self.data is not None or self.items is not None

    @property
    def is_placed(self) -> bool:
        return hasattr(self, "view")

    def integers(self) -> list[int]:
        """The elements of a constant that a shape depends on."""
        if self.dtype.kind not in "iu":
            raise GraphError(f"shapes, axes and bounds must be integers, not {self.dtype}")
        return self.values()

    def values(self) -> list[Any]:
        """The elements of a constant, in C order."""
        elements = self.items if self.data is None else self.data
        if elements is None:
            raise NotKnownYet
        return list(elements.ravel().tolist())


def object_array(items: Sequence[object]) -> Array:
    """A 1-D array of the items as they are. np.array would pin any Sizes among them."""
    return np.fromiter(items, object, len(items))


class SizeConstant(Edge):
    """A small tensor of signed integers, some of which are open sizes."""

    __slots__ = ("items",)

    def __init__(self, sizes: Sequence[int], shape: Sizes, dtype: DType) -> None:
        super().__init__(dtype, shape)
        self.items = object_array(sizes).reshape(shape)
        self.view = View.of_sizes(sizes, shape, dtype)


def constant_of_sizes(sizes: Sequence[int], shape: Sizes, dtype: DType = INT64) -> Edge:
    """A constant whose elements, in C order, are `sizes`. Open sizes must be known to fit the
    dtype."""
    if any_open(sizes):
        return SizeConstant(sizes, shape, dtype)
    return Edge(dtype, shape, np.array(sizes, dtype).reshape(shape))


class ObjectConstant(Edge):
    """A Python object that a kernel is given as it is."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.dtype, self.shape, self.data, self.is_fixed = OBJECT, (), None, False
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        value = self.value
        is_frozen = type(value) is np.ndarray and not value.flags.writeable
        return _unpickled_object, (value, is_frozen)


class OptionalInput(Edge):
    """An input that holds a Python object, which is None if the call leaves it out."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(OBJECT, ())

    def __reduce__(self) -> tuple[Any, ...]:
        return OptionalInput, ()


def _unpickled_edge(dtype: DType, is_token: bool, shape: Shape | None, data: Array | None) -> Edge:
    """Rebuilds an Edge with our own dtype objects, which we compare by identity and pickle
    copies."""
    if data is not None:
        data = shared_array(data)
        return Edge(data.dtype, data.shape, data)
    return Edge((TOKEN if is_token else OBJECT) if dtype.hasobject else tensor_dtype(dtype), shape)


def _unpickled_object(value: Any, is_frozen: bool) -> ObjectConstant:
    return ObjectConstant(read_only(value) if is_frozen else value)
