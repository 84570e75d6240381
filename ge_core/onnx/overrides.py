"""Applies the SessionOptions that change a model: its inputs' sizes, and its weights."""

from __future__ import annotations

from collections.abc import Mapping

from ge_core.errors import GraphError
from ge_core.graph.types import Array, describe
from ge_core.onnx.external import load_from_memory
from ge_core.onnx.messages import GraphProto, ModelProto, TensorProto
from ge_core.onnx.protos import code_of
from ge_core.onnx.settings import SessionOptions


def _fix_sizes(graph: GraphProto, options: SessionOptions) -> None:
    by_name, by_denotation = options._sizes_by_name, options._sizes_by_denotation
    for info in (*graph.input, *graph.output):
        for dim in info.type.tensor_type.shape.dim:
            size = by_name.get(dim.dim_param, by_denotation.get(dim.denotation.lower()))
            if size is None:
                continue
            if size < 0 or (dim.HasField("dim_value") and 0 <= dim.dim_value != size):
                raise GraphError(f"an axis of {info.name!r} can't be given size {size}")
            dim.dim_value = size


def _replace_initializers(graph: GraphProto, arrays: Mapping[str, Array]) -> None:
    """Gives initializers these arrays. One set of options may serve several models, so a name that
    the graph lacks is no error."""
    for tensor in graph.initializer:
        if (array := arrays.get(name := tensor.name)) is None:
            continue
        code = code_of(array.dtype)
        if (code, array.shape) != (tensor.data_type, (*tensor.dims,)):
            got = describe(array.dtype, array.shape)
            raise GraphError(f"initializer {name!r} differs in type or shape from the given {got}")
        tensor.CopyFrom(TensorProto(name=name, data_type=code, dims=array.shape))
        if array.dtype.hasobject:
            tensor.string_data.extend(text.encode() for text in array.flat)
        else:
            tensor.raw_data = array.tobytes()


def has_overrides(options: object) -> bool:
    return isinstance(options, SessionOptions) and any(
        (
            options._sizes_by_name,
            options._sizes_by_denotation,
            options._initializers,
            options._files,
        )
    )


def apply_overrides(options: SessionOptions, model: ModelProto) -> None:
    _fix_sizes(model.graph, options)
    arrays = {name: value.numpy() for name, value in options._initializers.items()}
    _replace_initializers(model.graph, arrays)
    load_from_memory(model, options._files)
