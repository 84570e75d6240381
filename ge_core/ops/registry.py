"""Finds operators by ONNX name, and brings a use of one up to the newest opset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.operator import REQUIRED, Operator
from ge_core.graph.types import frozen_array

DEFAULT_OPSET = 23
OLDEST_OPSET, NEWEST_OPSET = 7, 29

OPERATORS: dict[str, Operator] = {}


def register(op: Operator) -> None:
    if OPERATORS.setdefault(op.name, op) is not op:
        raise GraphError(f"operator {op.name!r} is already registered")


def find_operator(name: str) -> Operator:
    try:
        return OPERATORS[name]
    except (KeyError, TypeError):
        raise GraphError(f"operator {name!r} is not supported") from None


def check_opset(opset: int) -> None:
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise GraphError(f"opset {opset!r} is not supported, only {OLDEST_OPSET} to {NEWEST_OPSET}")


def add_operation(
    dag: Dag,
    op: Operator,
    inputs: Sequence[Edge | None],
    attrs: Mapping[str, Any],
    opset: int = DEFAULT_OPSET,
    name: str | None = None,
) -> Node:
    """Adds a node whose inputs and attributes have the meaning that they had in `opset`."""
    operands, given = list(inputs), dict(attrs)
    try:
        if opset < op.since:
            raise GraphError(f"it doesn't exist before opset {op.since}, and this is {opset}")
        for attribute, version in op.became_inputs.items():
            if opset < version and attribute in given:
                position = [port.rstrip("?") for port in op.inputs].index(attribute)
                operands += [None] * (position + 1 - len(operands))
                operands[position] = dag.constant(frozen_array(given.pop(attribute)))
        if op.upgrade is not None:
            op.upgrade(opset, given)
        operands, given = _complete_inputs(op, operands), _complete_attributes(op, given)
    except GraphError as error:
        label = f"node {name!r} ({op.name})" if name else op.name
        raise GraphError(f"{label}: {error}") from None
    return dag.add(op, operands, given, name)


def _complete_inputs(op: Operator, inputs: list[Edge | None]) -> list[Edge | None]:
    ports = op.inputs
    if ports and ports[-1].endswith("*"):
        ports += ports[-1:] * (len(inputs) - len(ports))
    if len(inputs) > len(ports):
        raise GraphError(f"it takes {len(ports)} inputs at most, and got {len(inputs)}")
    inputs = inputs + [None] * (len(ports) - len(inputs))
    for port, edge in zip(ports, inputs, strict=True):
        if edge is None and not port.endswith("?"):
            raise GraphError(f"input {port.rstrip('*')!r} is missing")
    return inputs


def _complete_attributes(op: Operator, given: dict[str, Any]) -> dict[str, Any]:
    attrs = {}
    for name, (convert, default) in op.attributes.items():
        if name not in given:
            if default is REQUIRED:
                raise GraphError(f"attribute {name!r} is missing")
            attrs[name] = default
            continue
        value = given.pop(name)
        try:
            attrs[name] = convert(value)
        except (TypeError, ValueError, OverflowError, GraphError) as error:
            raise GraphError(f"attribute {name!r} can't be {value!r}: {error}") from None
    for name in given:
        if name in op.became_inputs:
            raise GraphError(f"{name!r} is an input from opset {op.became_inputs[name]} on")
        known = ", ".join(op.attributes) or "none"
        raise GraphError(f"it has no attribute {name!r} (its attributes: {known})")
    return attrs
