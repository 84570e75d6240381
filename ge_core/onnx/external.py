"""Reads the tensors that a model keeps in other files.

The `onnx` package refuses every link, but download caches are made of them. Here a file counts by
its real path, which must lie under the model's folder, or under that of the model's own real path.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from onnx import AttributeProto, GraphProto, ModelProto, TensorProto

from ge_core.errors import GraphError


def _tensors_of_attribute(attribute: AttributeProto) -> Iterator[TensorProto]:
    if attribute.HasField("t"):
        yield attribute.t
    if attribute.HasField("sparse_tensor"):
        yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
    if attribute.HasField("g"):
        yield from _tensors_of_graph(attribute.g)
    yield from attribute.tensors


def _tensors_of_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        for attribute in node.attribute:
            yield from _tensors_of_attribute(attribute)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _tensors_of_graph(model.graph)
    for function in model.functions:
        of_nodes = (attribute for node in function.node for attribute in node.attribute)
        for attribute in (*function.attribute_proto, *of_nodes):
            yield from _tensors_of_attribute(attribute)


def _find(folders: Sequence[Path], location: str) -> Path:
    """The real path of the file at `location`, in the first of the folders that has one."""
    relative = Path(os.path.normpath(location))
    if relative.anchor or os.pardir in relative.parts:
        raise ValueError(f"{location!r} is not a path within the model's folder")
    for folder in folders:
        if os.path.lexists(folder / relative):
            real = Path(os.path.realpath(folder / relative))
            if not any(map(real.is_relative_to, folders)):
                raise ValueError(f"{location!r} links to {str(real)!r}, outside the model's folder")
            if not real.is_file():  # to open a pipe might take for ever
                raise ValueError(f"{location!r} is not a regular file, or is a broken link")
            return real
    raise ValueError(f"there is no {location!r} in {str(folders[0])!r}")


def _read(path: Path, offset: str | None, length: str | None) -> bytes:
    with path.open("rb") as file:
        start, size = int(offset or 0), os.fstat(file.fileno()).st_size
        end = start + int(length) if length else size
        if not 0 <= start <= end <= size:
            raise ValueError(f"it needs bytes {start} to {end} of {str(path)!r}, which has {size}")
        file.seek(start)
        return file.read(end - start)


def load_external_data(model: ModelProto, path: str) -> None:
    """Puts the data into the tensors of the model that was read from `path`."""
    folders = Path(os.path.realpath(os.path.dirname(path))), Path(os.path.realpath(path)).parent
    find = cache(partial(_find, folders))
    for tensor in _tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            source = find(entries.get("location", ""))
            tensor.raw_data = _read(source, entries.get("offset"), entries.get("length"))
        except (OSError, ValueError, TypeError) as error:
            what = f"tensor {tensor.name!r} of {path!r}"
            raise GraphError(f"can't read the external data of {what}: {error}") from None
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
