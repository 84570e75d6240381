"""Fused convolutions and matrix products. They are taken apart, and our optimiser fuses them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.onnx.microsoft.activations import PARAMETERS, activated, activation_name
from ge_core.onnx.operands import number, unpacked
from ge_core.onnx.scope import Expansion, Scope
from ge_core.ops.composite import Builder


def _taken(attrs: dict[str, Any]) -> dict[str, Any]:
    """All the attributes that are left, for the operator that checks them."""
    return {key: attrs.pop(key) for key in [*attrs]}


def _conv(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    *operands, addend = unpacked(inputs, "X W B? Z?")
    activation, values = activation_name(attrs), attrs.pop("activation_params", [])
    keys = PARAMETERS.get(activation, ())
    if len(values) < len(keys):
        raise GraphError(f"{activation} needs {len(keys)} activation_params, not {len(values)}")
    y = scope.Conv(*operands, **_taken(attrs))
    y = y if addend is None else scope.Add(y, addend)
    return [activated(scope, y, activation, dict(zip(keys, values, strict=False)))]


def _gemm(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    activation, keys = activation_name(attrs), ("alpha", "beta", "gamma")
    given = {key: attrs.pop(f"activation_{key}") for key in keys if f"activation_{key}" in attrs}
    used = {key: given[key] for key in PARAMETERS.get(activation, ()) if key in given}
    y = scope.Gemm(*unpacked(inputs, "A B C?"), **_taken(attrs))
    return [activated(scope, y, activation, used)]


def _transposed_factor(b: Builder, x: Edge, swaps: bool, moves_rows: bool) -> Any:
    """A factor of FusedMatMul, transposed as its attributes ask. `moves_rows` says that the rows'
    axis comes before those of the batch."""
    if (rank := len(x.dims)) < 2:
        return x
    *batch, rows, columns = [*range(1, rank - 1), 0, rank - 1] if moves_rows else range(rank)
    return b.Transpose(x, perm=[*batch, *((columns, rows) if swaps else (rows, columns))])


def _matmul(scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Edge]:
    factors = []
    for side, x in zip("AB", unpacked(inputs, "A B"), strict=True):
        swaps, moves_rows = (bool(attrs.pop(f"{key}{side}", 0)) for key in ("trans", "transBatch"))
        if swaps or moves_rows:
            x = scope.defer(_transposed_factor, x, swaps=swaps, moves_rows=moves_rows)
        factors.append(x)
    y, alpha = scope.MatMul(*factors), number(attrs, "alpha", 1)
    return [y if alpha == 1 else scope.Mul(y, alpha)]


EXPANSIONS: dict[str, Expansion] = {
    "FusedConv": _conv,
    "FusedGemm": _gemm,
    "FusedMatMul": _matmul,
    "TransposeMatMul": _matmul,
}
