"""Reads ONNX's messages: a model, tensors, shapes and attributes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import AttributeProto, ModelProto, TensorProto, ValueInfoProto

from ge_core.errors import GraphError
from ge_core.graph.types import Array, Dim, Shape, check_limits, frozen_array
from ge_core.ops.rules import element_type

if TYPE_CHECKING:
    from ge_core.onnx.load import Model

_LFS_POINTER = b"version https://git-lfs"


def parse(source: Model) -> ModelProto:
    if isinstance(source, ModelProto):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        content, folder, what = bytes(source), None, "the data"
    elif isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            content, folder, what = file.read(), os.path.dirname(source), repr(os.fspath(source))
    else:
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    if content.startswith(_LFS_POINTER):
        raise GraphError(f"{what} is a Git LFS pointer, not the model: run `git lfs pull`")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise GraphError(f"{what} is not an ONNX model, or is cut short") from None
    if not model.HasField("graph"):
        raise GraphError(f"{what} is not an ONNX model: it has no graph")
    if folder is not None:
        try:
            onnx.load_external_data_for_model(model, folder)
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise GraphError(f"can't read the external data of {what}: {error}") from None
    return model


def read_array(tensor: TensorProto) -> Array:
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            raise GraphError("its data is in another file, so load the model by its path")
        if any(size < 0 for size in tensor.dims):
            raise GraphError(f"shape {list(tensor.dims)} has a negative size")
        check_limits(element_type(tensor.data_type), tuple(tensor.dims))
        return frozen_array(onnx.numpy_helper.to_array(tensor))
    except (GraphError, ValueError) as error:
        raise GraphError(f"tensor {tensor.name!r}: {error}") from None


def read_shape(info: ValueInfoProto) -> Shape | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims: list[Dim] = []
    for dim in info.type.tensor_type.shape.dim:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        dims.append(dim.dim_value if is_fixed else str(dim.dim_param) or None)
    return tuple(dims)


def read_attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return read_array(attribute.t)
    try:
        return onnx.helper.get_attribute_value(attribute)
    except ValueError as error:
        raise GraphError(f"attribute {attribute.name!r}: {error}") from None
