"""Pieces that operator definitions share: attribute conversions, dtype rules, shape arithmetic."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ge_core._chain import MAX_RANK
from ge_core.errors import GraphError, Unsupported
from ge_core.graph.edge import Edge, NotKnownYet
from ge_core.graph.operator import Attrs, DTypeRule, Inputs, ShapeRule
from ge_core.graph.sizes import have_one_shape
from ge_core.graph.types import Dim, DType, Shape, format_shape, known_size, tensor_dtype

ANY = "biufc"
REAL = "iuf"
FLOAT = "f"
_KIND_NAMES = {"b": "bool", "i": "signed integer", "u": "unsigned", "f": "float", "c": "complex"}

# TensorProto.DataType
_ONNX_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64",
    15: "complex128",
}  # fmt: skip

integer: Callable[[Any], int] = operator.index


def integers(values: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, values))


def flag(value: Any) -> bool:
    return bool(value if isinstance(value, np.bool_) else operator.index(value))


def real(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError("it must be a number")
    return float(value)


def one_of(*choices: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        text = value.decode() if isinstance(value, bytes) else value
        if not isinstance(text, str) or text not in choices:
            raise ValueError(f"it must be one of {', '.join(choices)}")
        return text

    return convert


def only(supported: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if operator.index(value) != supported:
            raise Unsupported(f"only {supported} is supported")
        return supported

    return convert


def element_type(value: Any) -> DType:
    """A dtype from ONNX's number for it, or from anything that NumPy takes for one."""
    if not isinstance(value, int | np.integer):
        return tensor_dtype(value)
    if int(value) not in _ONNX_DTYPES:
        raise (Unsupported if 0 < value < 64 else GraphError)(
            f"ONNX element type {value} is not supported: tensors are bool, integer, "
            "float16, float32, float64 or complex"
        )
    return tensor_dtype(_ONNX_DTYPES[int(value)])


def check_kind(dtype: DType, kinds: str) -> DType:
    if dtype.kind not in kinds:
        allowed = " or ".join(_KIND_NAMES[kind] for kind in kinds)
        raise GraphError(f"it takes {allowed} tensors, not {dtype}")
    return dtype


def common_dtype(edges: Iterable[Any], kinds: str) -> DType:
    first, *others = [edge.dtype for edge in edges if edge is not None]
    for other in others:
        if other != first:
            raise GraphError(f"its inputs must have one dtype, not {first} and {other}")
    return check_kind(first, kinds)


def all_alike(kinds: str, result: DType | None = None) -> DTypeRule:
    """Every input has one dtype of these kinds. So has the output, unless `result` is given."""

    def rule(inputs: Inputs, attrs: Attrs) -> list[DType]:
        dtype = common_dtype(inputs, kinds)
        return [dtype if result is None else result]

    return rule


def like_first(kinds: str = ANY) -> DTypeRule:
    return lambda inputs, attrs: [check_kind(inputs[0].dtype, kinds)]


def same_shape(inputs: Inputs, attrs: Attrs) -> list[Shape]:
    return [inputs[0].dims]


def keeping_axes(count: int) -> ShapeRule:
    """Each result has the first input's rank, and that many of its first sizes."""

    def rule(inputs: Inputs, attrs: Attrs) -> list[Shape]:
        shape = tuple(n if axis < count else None for axis, n in enumerate(inputs[0].dims))
        return [shape] * int(attrs.get("num_outputs", 1))

    return rule


def unknown_sizes(vector: Edge) -> Shape:
    """The shape that a vector will give, once its values are known."""
    length = known_size(vector.dims)
    if type(length) is not int or not 0 < length <= MAX_RANK:
        raise NotKnownYet
    return (None,) * length


def normalise_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalise_axes(axes: Iterable[int], rank: int) -> list[int]:
    normalised = [normalise_axis(axis, rank) for axis in axes]
    if len(set(normalised)) < len(normalised):
        raise GraphError(f"axes {normalised} name an axis twice")
    return normalised


def may_be_single(shape: Shape | None) -> bool:
    """Whether it has exactly one element, as far as its sizes are known."""
    return shape is None or known_size(shape) in (1, None)


def equal_dims(a: Dim, b: Dim, what: str) -> Dim:
    """The size of two axes that must agree."""
    if not isinstance(a, int):
        return b if isinstance(b, int) or a == b else None
    if isinstance(b, int) and a != b:
        raise GraphError(f"{what} differ: {a} and {b}")
    return a


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if not shape or have_one_shape(shape, result):
            continue
        rank = max(len(result), len(shape))
        dims: list[Dim] = []
        for a, b in zip(_padded(result, rank), _padded(shape, rank), strict=True):
            if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
                listed = " and ".join(map(format_shape, shapes))
                raise GraphError(f"shapes {listed} don't broadcast")
            dims.append(b if a == 1 else a if b == 1 else equal_dims(a, b, "sizes"))
        result = tuple(dims)
    return result


def broadcasts_into(shape: Shape, target: Shape) -> bool:
    """Whether `shape` can stretch to `target`, as far as their sizes are known."""
    return len(shape) <= len(target) and all(
        a in (1, b) or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(reversed(shape), reversed(target), strict=False)
    )


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
