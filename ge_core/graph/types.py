"""Dtypes and shapes, and the limits on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ge_core import forks
from ge_core._chain import DTYPE_CODES, MAX_RANK
from ge_core.errors import GraphError
from ge_core.graph.sizes import Size

DType = np.dtype[Any]
Array = np.ndarray[Any, DType]
# A str is a label; like None, it stands for a size that isn't known. In a plan, an int may be a
# Size.
Dim = int | str | None
Shape = tuple[Dim, ...]
Sizes = tuple[int, ...]
Strides = tuple[Sizes | None, ...]  # of several tensors, in bytes; None for one in C order

MAX_TENSOR_BYTES = 1 << 40

BOOL = np.dtype(np.bool_)
UINT8 = np.dtype(np.uint8)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
OBJECT = np.dtype(object)
# The dtype of the result of a native kernel with no outputs, which other nodes can only wait for.
# It equals OBJECT, so compare with `is`.
TOKEN = np.dtype(object, metadata={"token": True})

_KNOWN = frozenset({int, Size})
# One object for each dtype, so that the call boundary can compare by identity.
_TENSOR_DTYPES = {dtype: dtype for dtype in DTYPE_CODES if not dtype.hasobject}
_TENSOR_DTYPES |= {dtype.newbyteorder(): dtype for dtype in _TENSOR_DTYPES}


class TensorInfo(NamedTuple):
    """An input or output as declared. `shape` is None when even the rank is open."""

    name: str
    dtype: DType
    shape: Shape | None


class TensorDesc(NamedTuple):
    """An input as users' shape rules see it."""

    dtype: DType
    shape: Sizes


def tensor_dtype(like: Any) -> DType:
    """The native-endian dtype that `like` names."""
    try:
        dtype = np.dtype(like)
    except (TypeError, ValueError):
        raise GraphError(f"{like!r} is not a dtype") from None
    canonical = _TENSOR_DTYPES.get(dtype)
    if canonical is None:
        raise GraphError(
            f"dtype {dtype} is not supported: tensors are bool, integer, float or complex"
        )
    return canonical


def is_tensor_dtype(dtype: DType) -> bool:
    return dtype in _TENSOR_DTYPES


def declared_shape(shape: Any) -> Shape:
    dims = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
    try:
        parsed = tuple(d if d is None or isinstance(d, str) else operator.index(d) for d in dims)
    except TypeError:
        raise GraphError(f"a shape holds integers, names and None, not {shape!r}") from None
    if any(isinstance(dim, int) and dim < 0 for dim in parsed):
        raise GraphError(f"shape {parsed} has a negative size; None stands for any size")
    return parsed


def check_limits(dtype: DType, shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise GraphError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
    # Empty axes are passed over: the other axes still set the strides.
    size = dtype.itemsize
    for dim in shape:
        if type(dim) in _KNOWN and dim:
            size *= dim  # type: ignore[assignment]
    if size > MAX_TENSOR_BYTES:
        raise GraphError(f"{describe(dtype, shape)} is above the limit of {MAX_TENSOR_BYTES} bytes")


def byte_count(size: Any, what: str) -> int:
    if not isinstance(size, int | np.integer) or not 0 <= int(size) <= MAX_TENSOR_BYTES:
        raise GraphError(f"{what} must be 0 to {MAX_TENSOR_BYTES} bytes, not {size!r}")
    return int(size)


def is_static(shape: Shape | None) -> bool:
    return shape is not None and _KNOWN.issuperset(map(type, shape))


def fixed_sizes(shape: Any) -> Sizes:
    if not is_static(shape):
        what = "its rank" if shape is None else format_shape(shape)
        raise GraphError(f"this needs fixed sizes, but {what} is open until the call")
    return tuple(shape)


def shapes_agree(first: Shape, second: Shape) -> bool:
    """Whether the shapes are equal, as far as their sizes are known."""
    return len(first) == len(second) and not any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(first, second, strict=True)
    )


def widest(*shapes: Shape | None) -> Shape | None:
    """The most specific shape that covers all these, with None where they differ."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({*map(len, known)}) > 1:
        return None
    axes = zip(*known, strict=True)
    return tuple(dims[0] if dims.count(dims[0]) == len(dims) else None for dims in axes)


def known_size(shape: Iterable[Dim]) -> int | None:
    dims = list(shape)
    sizes = [dim for dim in dims if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(dims) else None


def format_shape(shape: Shape) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def describe(dtype: DType, shape: Shape | None) -> str:
    if dtype.hasobject and not shape:
        return "object"
    return f"{dtype}{'[...]' if shape is None else format_shape(shape)}"


def frozen_array(value: Any, dtype: DType | None = None) -> Array:
    """A private, read-only, contiguous copy of a constant."""
    if has_masked_items(value):
        raise GraphError("a masked array can't be a constant; use its .filled()")
    try:
        array = np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise GraphError(f"can't make a constant of {type(value).__name__}: {error}") from None
    array = np.array(array, tensor_dtype(array.dtype), order="C")
    check_limits(array.dtype, array.shape)
    array.setflags(write=False)
    return array


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view


def has_masked_items(value: object) -> bool:
    # Checking the type first keeps numpy.ma, which is slow to import, out of ordinary programs.
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(forks.imported("numpy.ma").is_masked(value))


def has_own_arithmetic(value: object) -> bool:
    """Whether it is of an ndarray subclass that may redefine operators, such as np.matrix."""
    return isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap)
