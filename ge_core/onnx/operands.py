"""Checks of what an Expansion is given."""

from __future__ import annotations

from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import format_shape
from ge_core.ops import rules


def unpacked(inputs: list[Any], ports: str) -> list[Any]:
    """An edge for each of the ports, or None for an absent one, whose name must end in "?"."""
    names = ports.split()
    if any(inputs[len(names) :]):
        raise GraphError(f"it takes {len(names)} inputs at most, and got {len(inputs)}")
    edges = [*inputs, *[None] * len(names)][: len(names)]
    for name, edge in zip(names, edges, strict=True):
        if edge is None and not name.endswith("?"):
            raise GraphError(f"input {name!r} is missing")
    return edges


def positive(attrs: dict[str, Any], key: str, default: int | None = None) -> int:
    value = attrs.pop(key, default)
    if not isinstance(value, int) or value < 1:
        raise GraphError(f"{key} must be a positive integer, not {value!r}")
    return value


def number(attrs: dict[str, Any], key: str, default: float) -> float:
    try:
        return rules.real(attrs.pop(key, default))
    except TypeError:
        raise GraphError(f"{key} must be a number") from None


def check_rank(edge: Edge, name: str, *ranks: int) -> int:
    """Checks and returns the edge's rank. Call it in a deferred definition, since the rank may not
    be known yet."""
    if len(edge.dims) not in ranks:
        listed = " or ".join(map(str, ranks))
        raise GraphError(f"{name} must have rank {listed}, not the shape {format_shape(edge.dims)}")
    return len(edge.dims)
