"""Operators as they were before opset 7, in terms of that opset's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.onnx import recurrent
from ge_core.onnx.operands import unpacked
from ge_core.onnx.scope import Scope
from ge_core.ops import registry, rules
from ge_core.ops.composite import Builder

_BROADCASTING = frozenset({
    "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor",
})  # fmt: skip
# Their first versions have other attributes or inputs, and no exporter still writes them.
_REWRITTEN = frozenset({"Cast", "GlobalLpPool", "LpPool", "Pad", "Reshape", "Tile", "Upsample"})


def _aligned(b: Builder, x: Edge, other: Edge, axis: int) -> Any:
    """Appends unit axes to x, so that its first axis broadcasts along `axis` of the other
    operand."""
    first, rank = len(x.dims), len(other.dims)
    if not first or not rank:
        return x
    last = rank - rules.normalise_axis(axis, rank)
    return b.Unsqueeze(x, [*range(first, last)]) if first < last else x


def _by_channel(b: Builder, slope: Edge, x: Edge) -> Any:
    return _aligned(b, slope, x, 1) if len(slope.dims) == 1 < len(x.dims) else slope


def upgraded(
    kind: str, scope: Scope, name: str, inputs: list[Any], attrs: dict[str, Any]
) -> Sequence[Edge]:
    """Expands an operator that has changed between the model's opset and opset 7."""
    given = attrs.copy()
    attrs.clear()
    if kind in _REWRITTEN or (kind == "Dropout" and not given.get("is_test")):
        raise GraphError(
            f"this form of it, from before opset {registry.OLDEST_OPSET}, is not supported"
        )
    for hint in ("broadcast", "consumed_inputs", "is_test", "output_sequence"):
        given.pop(hint, None)
    if kind in recurrent.EXPANSIONS:
        attrs.update(given)
        return recurrent.EXPANSIONS[kind](scope, name, inputs, attrs)
    if kind in _BROADCASTING and "axis" in given:
        a, b = unpacked(inputs, "A B")
        inputs = [a, scope.defer(_aligned, b, a, axis=rules.integer(given.pop("axis")))]
    elif kind == "PRelu":
        x, slope = unpacked(inputs, "X slope")
        inputs = [x, scope.defer(_by_channel, slope, x)]
    elif kind == "Concat":
        given.setdefault("axis", 1)
    elif kind == "Dropout":
        given["num_outputs"] = 2
    elif kind == "BatchNormalization":
        given.pop("spatial", None)  # it only says how to gather statistics in training
    op = registry.built_in(kind)
    return registry.add_operation(scope.dag, op, inputs, given, registry.OLDEST_OPSET, name).outputs
