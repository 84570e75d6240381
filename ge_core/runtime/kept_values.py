"""Reads and writes the values that a staged run keeps, where its chains point."""

from __future__ import annotations

from typing import Any

from ge_core.core._staged import StagedRun
from ge_core.errors import InputError, StateError
from ge_core.graph.edge import Edge
from ge_core.graph.types import Array, describe, shapes_agree


def _array(run: StagedRun, edge: Edge) -> Array:
    storage = edge.view.storage
    if storage.in_arena:
        return edge.view.over(run.memory()[storage.offset :])
    return edge.view.over(run.inputs[storage.external] if storage.data is None else storage.data)


def read(run: StagedRun, key: Edge) -> Any:
    """A tensor is copied."""
    edge, chain = run.plan.report.kept[key]
    return _array(run, edge).copy() if chain is None else run.read(chain, edge.dtype)


def write(run: StagedRun, key: Edge, value: Any, label: str) -> None:
    edge, chain = run.plan.report.kept[key]
    if edge.data is not None:
        raise StateError(f"{label} can't be set, since it was folded into a constant")
    if not (edge.dtype.hasobject or edge.shape is None or shapes_agree(edge.shape, value.shape)):
        wanted, got = describe(edge.dtype, edge.shape), describe(value.dtype, value.shape)
        raise InputError(f"{label} must be {wanted}, got {got}")
    if chain is None:
        _array(run, edge)[...] = value
    else:
        run.write(chain, edge.dtype, value)


def is_computed(run: StagedRun, key: Edge) -> bool:
    return run.plan.report.kept[key][0].data is None
