"""What a session says about its model: the types of its inputs and outputs, and its metadata."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ge_core.graph.types import TensorInfo
from ge_core.onnx.messages import ModelProto, TypeProto, onnx
from ge_core.onnx.protos import read_shape, tensor_type, type_name
from ge_core.onnx.records import ModelMetadata, NodeArg


def node_arg(name: str, kind: TypeProto) -> NodeArg:
    held = kind.optional_type.elem_type if kind.HasField("optional_type") else kind
    return NodeArg(name, type_name(kind), [*(read_shape(held) or ())])


def _is_declared(kind: TypeProto) -> bool:
    which = kind.WhichOneof("value")
    return bool(kind.tensor_type.elem_type if which == "tensor_type" else which)


def _completed(kind: TypeProto, found: TensorInfo) -> TypeProto:
    """The declared type, with any missing dtype or sizes filled in from the compiled graph."""
    if found.dtype.hasobject or kind.WhichOneof("value") not in (None, "tensor_type"):
        return kind
    declared, shape = read_shape(kind), found.shape
    if declared is not None:
        inferred = shape if shape and len(shape) == len(declared) else declared
        shape = tuple(b if a is None else a for a, b in zip(declared, inferred, strict=True))
    completed = tensor_type(found.dtype, shape)
    if _is_declared(kind):
        completed.tensor_type.elem_type = kind.tensor_type.elem_type
    return completed


def output_args(model: ModelProto, compiled: Sequence[TensorInfo]) -> list[NodeArg]:
    """The outputs, with inferred types and shapes where the model declares none."""
    kinds = [info.type for info in model.graph.output]
    if any(x.dtype.hasobject and not _is_declared(k) for k, x in zip(kinds, compiled, strict=True)):
        # A compiled graph doesn't tell a sequence from strings. A failure leaves it unknown.
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            kinds = [info.type for info in onnx.shape_inference.infer_shapes(model).graph.output]
    return [
        node_arg(found.name, _completed(kind, found))
        for kind, found in zip(kinds, compiled, strict=True)
    ]


def metadata(model: ModelProto) -> ModelMetadata:
    return ModelMetadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version,
        {entry.key: entry.value for entry in model.metadata_props},
    )
