"""The records in which a session describes its model."""

from typing import NamedTuple


class NodeArg(NamedTuple):
    """An input or output."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
