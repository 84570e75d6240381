"""Reads ONNX's messages: a model, tensors, shapes and attributes."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ge_core.errors import GraphError, Unsupported
from ge_core.graph.edge import Edge
from ge_core.graph.types import (
    INT64,
    OBJECT,
    UINT8,
    Array,
    Dim,
    DType,
    Shape,
    check_limits,
    frozen_array,
    is_tensor_dtype,
)
from ge_core.onnx.external import load_external_data
from ge_core.onnx.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    helper,
    onnx,
)
from ge_core.ops.rules import element_type

Model = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ModelProto

# A sparse tensor is made dense, and may then take this many bytes.
MAX_SPARSE_BYTES = 1 << 28
_LFS_POINTER = b"version https://git-lfs"

# The element types that NumPy itself has, and the field that lists a tensor's elements when it has
# no raw data. Only the others need `onnx` and `ml_dtypes` imported.
_FIELDS = {
    TensorProto.DataType.Value(name): f"{field}_data"
    for field, names in {
        "float": "FLOAT COMPLEX64",
        "double": "DOUBLE COMPLEX128",
        "int32": "BOOL INT8 UINT8 INT16 UINT16 INT32 FLOAT16",
        "int64": "INT64",
        "uint64": "UINT32 UINT64",
    }.items()
    for name in names.split()
}
_LISTED_DTYPES = {
    "float_data": "f4", "double_data": "f8", "int32_data": "i4", "int64_data": "i8",
    "uint64_data": "u8",
}  # fmt: skip
_DTYPES = {code: element_type(code) for code in _FIELDS} | {TensorProto.STRING: OBJECT}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def _read_file(file: IO[bytes]) -> bytes:
    try:
        content = file.read()
    except UnicodeDecodeError:
        content = None
    if not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError("a model's file must be a binary file, opened with mode 'rb'")
    if not content:
        raise GraphError("the file has no graph: it is empty, or at its end and needs seek(0)")
    return bytes(content)


def _path_of(file: IO[bytes]) -> str | None:
    """The file's path, or None if its name isn't a path to it, as for a member of an archive."""
    try:
        path = os.fsdecode(file.name)
        return path if os.path.samestat(os.stat(path), os.fstat(file.fileno())) else None
    except (AttributeError, TypeError, ValueError, OSError):
        return None


def parse(source: Model, change: Callable[[ModelProto], None] | None = None) -> ModelProto:
    """Reads a model, with its external data if the model has a path.

    `change` is applied before any external data is read, and never to the caller's own message.
    """
    if isinstance(source, ModelProto):
        if change is None:
            return source
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        content, path, what = bytes(source), None, "the data"
    elif isinstance(source, str | os.PathLike):
        with open(path := os.fsdecode(source), "rb") as file:
            content, what = file.read(), repr(path)
    elif hasattr(source, "read"):  # wrappers, such as tempfile's, derive from no class of io
        content, path, what = _read_file(source), _path_of(source), "the file"
    else:
        got = type(source).__name__
        raise TypeError(f"a model is a path, bytes, a binary file or a ModelProto, not {got}")
    if content.startswith(_LFS_POINTER):
        raise GraphError(f"{what} is a Git LFS pointer, not the model: run `git lfs pull`")
    try:
        model: ModelProto = ModelProto.FromString(content)
    except DecodeError:
        raise GraphError(f"{what} is not an ONNX model, or is cut short") from None
    except UnicodeDecodeError:  # protobuf checks this only where it has no compiled parser
        raise GraphError(f"{what} holds text that is not UTF-8") from None
    if not model.HasField("graph"):
        raise GraphError(f"{what} is not an ONNX model: it has no graph")
    if change is not None:
        change(model)
    if path is not None:
        load_external_data(model, path)
    return model


def dtype_of(code: int) -> DType:
    """The dtype of any TensorProto.DataType. Raises KeyError for a number that is none."""
    return _DTYPES[code] if code in _DTYPES else helper.tensor_dtype_to_np_dtype(code)


def code_of(dtype: DType) -> int:
    """The TensorProto.DataType of a dtype."""
    return _CODES[dtype] if dtype in _CODES else helper.np_dtype_to_tensor_dtype(dtype)


def _elements(tensor: TensorProto) -> Array:
    """The tensor's elements, in any shape."""
    code = tensor.data_type
    if code not in _DTYPES or tensor.HasField("segment"):
        return onnx.numpy_helper.to_array(tensor)
    if code == TensorProto.STRING:
        return np.array([text.decode() for text in tensor.string_data], OBJECT)
    dtype, field = _DTYPES[code], _FIELDS[code]
    if tensor.HasField("raw_data"):
        raw = np.frombuffer(tensor.raw_data, dtype)
        return raw if sys.byteorder == "little" else raw.byteswap()
    listed = np.array(getattr(tensor, field), _LISTED_DTYPES[field])
    if code == TensorProto.FLOAT16:  # listed as bit patterns
        return listed.astype(np.uint16).view(dtype)
    return listed.view(dtype) if dtype.kind == "c" else listed.astype(dtype, copy=False)


def read_array(tensor: TensorProto) -> Array:
    """The tensor's data, which is read-only if kernels support its dtype. Strings are objects."""
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            raise GraphError("its data is in another file, so load the model by its path")
        if min(dims := tensor.dims[:], default=0) < 0:
            raise GraphError(f"shape {dims} has a negative size")
        check_limits(UINT8, tuple(dims))
        data = _elements(tensor).reshape(dims)
    except (GraphError, ValueError, TypeError, KeyError) as error:
        raise GraphError(f"tensor {tensor.name!r} can't be read: {error}") from None
    if not is_tensor_dtype(data.dtype):
        return data
    if data.dtype.kind == "b":  # one that is neither 0 nor 1 would be both true and not true
        return frozen_array(data.view(np.uint8) != 0)
    if data.flags.writeable or not data.flags.aligned:
        return frozen_array(data)
    check_limits(data.dtype, data.shape)
    return data  # over bytes of its own, so a large model's weights needn't be copied again


def read_sparse(tensor: SparseTensorProto) -> Array:
    values, indices, shape = read_array(tensor.values), read_array(tensor.indices), (*tensor.dims,)
    try:
        if math.prod(shape) * values.itemsize > MAX_SPARSE_BYTES:
            raise ValueError(f"it is above the limit of {MAX_SPARSE_BYTES} bytes")
        dense = (
            np.full(shape, "", OBJECT) if values.dtype == OBJECT else np.zeros(shape, values.dtype)
        )
        positions = indices if indices.ndim == 1 else np.ravel_multi_index((*indices.T,), shape)
        dense.reshape(-1)[positions.astype(INT64)] = values
    except (ValueError, TypeError, IndexError) as error:
        raise GraphError(f"sparse tensor {tensor.values.name!r}: {error}") from None
    return dense


def initializer_names(graph: GraphProto) -> set[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return {tensor.name for tensor in (*graph.initializer, *sparse)}


def read_shape(kind: TypeProto) -> Shape | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    dims: list[Dim] = []
    for dim in kind.tensor_type.shape.dim:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        dims.append(dim.dim_value if is_fixed else str(dim.dim_param) or None)
    return tuple(dims)


def edge_of_type(kind: TypeProto, is_required: bool = False) -> Edge:
    """A new edge of this type. Anything but a tensor of a supported dtype is a Python object."""
    if not kind.WhichOneof("value") and is_required:
        raise GraphError("it has no type")
    if not kind.HasField("tensor_type") or not (kind.tensor_type.elem_type or is_required):
        return Edge(OBJECT, ())
    try:
        edge = Edge(element_type(kind.tensor_type.elem_type), read_shape(kind))
    except Unsupported:
        return Edge(OBJECT, ())
    check_limits(edge.dtype, edge.shape or ())
    return edge


def tensor_type(dtype: DType, shape: Shape | None) -> TypeProto:
    kind = TypeProto()
    kind.tensor_type.elem_type = code_of(dtype)
    if shape is not None:
        kind.tensor_type.shape.SetInParent()  # which tells rank 0 from an unknown rank
    for size in shape or ():
        dim = kind.tensor_type.shape.dim.add()
        if isinstance(size, str):
            dim.dim_param = size
        elif isinstance(size, int):
            dim.dim_value = size
    return kind


def type_name(kind: TypeProto) -> str:
    """The type as onnxruntime spells it, such as "seq(tensor(float))"."""

    def element(code: int) -> str:
        is_known = code in TensorProto.DataType.values()
        return str(TensorProto.DataType.Name(code)).lower() if is_known else "undefined"

    if kind.HasField("sequence_type"):
        return f"seq({type_name(kind.sequence_type.elem_type)})"
    if kind.HasField("optional_type"):
        return f"optional({type_name(kind.optional_type.elem_type)})"
    if kind.HasField("map_type"):
        return f"map({element(kind.map_type.key_type)},{type_name(kind.map_type.value_type)})"
    return f"tensor({element(kind.tensor_type.elem_type)})"


def _list_reader(field: str) -> Callable[[AttributeProto], Any]:
    return lambda attribute: getattr(attribute, field)[:]


_ATTRIBUTE_READERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.FLOAT: attrgetter("f"),
    AttributeProto.INT: attrgetter("i"),
    AttributeProto.STRING: attrgetter("s"),
    AttributeProto.GRAPH: attrgetter("g"),
    AttributeProto.FLOATS: _list_reader("floats"),
    AttributeProto.INTS: _list_reader("ints"),
    AttributeProto.STRINGS: _list_reader("strings"),
}


def _read_attribute(attribute: AttributeProto) -> Any:
    if attribute.type in _ATTRIBUTE_READERS and not attribute.ref_attr_name:
        return _ATTRIBUTE_READERS[attribute.type](attribute)
    if attribute.type == AttributeProto.TENSOR:
        return read_array(attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return read_sparse(attribute.sparse_tensor)
    try:
        return helper.get_attribute_value(attribute)
    except ValueError as error:
        raise GraphError(f"attribute {attribute.name!r}: {error}") from None


def read_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: _read_attribute(attribute) for attribute in node.attribute[:]}


def read_array_attributes(node: NodeProto) -> dict[str, Any]:
    """The node's attributes, with arrays for lists of numbers, which recent releases of protobuf
    fill without a loop."""
    return {
        a.name: np.array(a.ints or a.floats) if a.ints or a.floats else _read_attribute(a)
        for a in node.attribute[:]
    }


def domain_of(item: Any) -> str:
    return "" if (domain := item.domain) == "ai.onnx" else str(domain)


def read_opsets(owner: ModelProto | FunctionProto) -> dict[str, int]:
    entries = sorted((domain_of(entry), entry.version) for entry in owner.opset_import)
    return dict(entries)  # the highest, if a domain is there twice


def bodies_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
