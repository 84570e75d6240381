"""Reads the tensors that a model keeps in other files.

The `onnx` package refuses every link, but download caches are made of them. Here a file counts by
its real path, which must lie under the model's folder, or under that of the model's own real path.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from ge_core.errors import GraphError
from ge_core.onnx.messages import AttributeProto, GraphProto, ModelProto, TensorProto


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


def _extent(entries: Mapping[str, str], name: str, size: int) -> tuple[int, int]:
    """Where a tensor's data starts and ends, in a file of this name and size."""
    start, length = int(entries.get("offset") or 0), entries.get("length")
    end = start + int(length) if length else size
    if not 0 <= start <= end <= size:
        raise ValueError(f"it needs bytes {start} to {end} of {name!r}, which has {size}")
    return start, end


def _load(model: ModelProto, name: str, read: Callable[[Mapping[str, str]], bytes | None]) -> None:
    """Fills each external tensor for whose entries `read` has data."""
    for tensor in _tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        try:
            data = read({entry.key: entry.value for entry in tensor.external_data})
        except (OSError, ValueError, TypeError) as error:
            what = f"tensor {tensor.name!r} of {name}"
            raise GraphError(f"can't read the external data of {what}: {error}") from None
        if data is not None:
            tensor.raw_data, tensor.data_location = data, TensorProto.DEFAULT
            del tensor.external_data[:]


def load_external_data(model: ModelProto, path: str) -> None:
    """Puts the data into the tensors of the model that was read from `path`."""
    folders = Path(os.path.realpath(os.path.dirname(path))), Path(os.path.realpath(path)).parent
    find = cache(partial(_find, folders))

    def read(entries: Mapping[str, str]) -> bytes:
        with (source := find(entries.get("location", ""))).open("rb") as file:
            start, end = _extent(entries, str(source), os.fstat(file.fileno()).st_size)
            file.seek(start)
            return file.read(end - start)

    _load(model, repr(path), read)


def load_from_memory(model: ModelProto, files: Mapping[str, bytes]) -> None:
    """Fills the tensors whose locations are among the files' names."""
    contents = {os.path.normpath(name): content for name, content in files.items()}

    def read(entries: Mapping[str, str]) -> bytes | None:
        if (name := os.path.normpath(entries.get("location", ""))) not in contents:
            return None
        start, end = _extent(entries, name, len(contents[name]))
        return contents[name][start:end]

    _load(model, "the model", read)
