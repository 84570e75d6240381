"""Checks and copies the inputs and outputs of a model that are Python objects.

These are sequences, maps, optionals, and tensors of strings or of the narrow number types. An
Executor passes objects on as they are, so the importer adds these functions as nodes.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ge_core.errors import GraphError, InputError
from ge_core.graph.conversion import Mismatch, to_array
from ge_core.graph.types import (
    Array,
    DType,
    Shape,
    describe,
    format_shape,
    is_tensor_dtype,
    shapes_agree,
)
from ge_core.onnx.messages import TensorProto, TypeProto, helper
from ge_core.onnx.protos import read_shape, type_name
from ge_core.ops.rules import element_type

# Gives a value in the form that kernels read, or raises a Mismatch.
Reader = Callable[[Any], Any]
_FLOATS = float, np.floating


def _kind_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return (
            "an array of objects" if value.dtype.hasobject else describe(value.dtype, value.shape)
        )
    return "None" if value is None else f"a {type(value).__name__}"


def _unchecked(value: Any) -> Any:
    return value


def _is_missing(item: Any) -> bool:
    """Whether it is one of the marks that pandas leaves for a gap in a column of strings."""
    if isinstance(item, _FLOATS):
        return bool(item != item)
    return item is None or type(item).__name__ == "NAType"


def _strings(value: Any) -> Array:
    """Reads an array of strings. A missing value becomes its text, as in onnxruntime, since
    skl2onnx writes such a category as "nan"."""
    try:
        array = np.array(value, object, order="C")
    except ValueError:
        raise Mismatch(f"{_kind_of(value)} of uneven shape") from None
    items = array.reshape(-1)  # a view
    for position, item in enumerate(items.tolist()):
        if not isinstance(item, str):
            if value is None or not _is_missing(item):
                raise Mismatch(f"{type(item).__name__} items, which must be strings")
            items[position] = "nan" if type(item) is float else str(item)
    return array


def _narrow_numbers(dtype: DType, value: Any) -> Array:
    if isinstance(value, np.ndarray) and value.dtype != dtype:
        raise Mismatch(_kind_of(value))
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError):
        raise Mismatch(_kind_of(value)) from None


def _elements_reader(code: int) -> Reader:
    """The Reader for a tensor of any shape whose TensorProto.DataType is `code`."""
    if code == TensorProto.STRING:
        return _strings
    try:
        return partial(to_array, dtype=element_type(code))
    except GraphError:
        if code in helper.get_all_tensor_dtypes():
            dtype = helper.tensor_dtype_to_np_dtype(code)
            if not is_tensor_dtype(dtype):  # older releases of onnx name a wider dtype in its place
                return partial(_narrow_numbers, dtype)
    return np.asarray


def _tensor(read: Reader, shape: Shape | None, value: Any) -> Array:
    array: Array = read(value)
    if shape is not None and not shapes_agree(shape, array.shape):
        raise Mismatch(f"shape {format_shape(array.shape)} in place of {format_shape(shape)}")
    return array


def _sequence(read: Reader, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise Mismatch(f"{_kind_of(value)} in place of a list")
    items = []
    for position, item in enumerate(value):
        try:
            items.append(read(item))
        except Mismatch as got:
            raise Mismatch(f"a list whose item {position} is wrong: {got}") from None
    return items


def _map(key_type: type, read: Reader, value: Any) -> Any:
    if isinstance(value, list):  # a batch of maps, which DictVectorizer takes too
        return _sequence(partial(_map, key_type, read), value)
    if not isinstance(value, Mapping):
        raise Mismatch(f"{_kind_of(value)} in place of a dict")
    for key, item in value.items():
        if not isinstance(key, key_type):
            raise Mismatch(f"the key {key!r}")
        read(item)
    return dict(value)


def _optional(read: Reader, value: Any) -> Any:
    return None if value is None else read(value)


def _reader(kind: TypeProto, checks_sizes: bool = True) -> Reader:
    if kind.HasField("optional_type"):
        return partial(_optional, _reader(kind.optional_type.elem_type, checks_sizes))
    if kind.HasField("sequence_type"):
        # Items often differ in size from the one example that an exporter declared.
        return partial(_sequence, _reader(kind.sequence_type.elem_type, checks_sizes=False))
    if kind.HasField("map_type"):
        key_type = str if kind.map_type.key_type == TensorProto.STRING else numbers.Integral
        # Values are single numbers or strings, whatever shape a converter declared for them.
        code = kind.map_type.value_type.tensor_type.elem_type
        return partial(_map, key_type, _elements_reader(code) if code else _unchecked)
    if not kind.HasField("tensor_type"):
        return _unchecked
    shape = read_shape(kind)
    if shape is not None and not checks_sizes:
        shape = (None,) * len(shape)
    return partial(_tensor, _elements_reader(kind.tensor_type.elem_type), shape)


def _checked(name: str, expected: str, read: Reader, value: Any) -> Any:
    try:
        return read(value)
    except Mismatch as got:
        raise InputError(f"input {name!r} must be {expected}, got {got}") from None


def input_checker(name: str, kind: TypeProto) -> Callable[[Any], Any]:
    """A function that gives an input in the form that kernels read, or raises an InputError."""
    return partial(_checked, name, type_name(kind), _reader(kind))


def copied(value: Any) -> Any:
    """A deep copy. Unlike `copy.deepcopy`, it copies an array twice if a list holds it twice."""
    if type(value) is list:
        return [*map(copied, value)]
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value
