"""Finds operators by ONNX name, and brings a use of one up to the newest opset."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ge_core.errors import GraphError, Unsupported
from ge_core.graph.conversion import Mismatch, to_array
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.op_desc import is_variadic, port_name, snapshot
from ge_core.graph.operator import REQUIRED, Operator
from ge_core.graph.sizes import Size, holds_open_size
from ge_core.graph.types import BOOL, FLOAT32, FLOAT64, INT64, DType, frozen_array
from ge_core.ops.reserved import RESERVED_NAMES

DEFAULT_OPSET = 23
OLDEST_OPSET, NEWEST_OPSET = 7, 29

OPERATORS: dict[str, Operator] = {}  # the built-in ones
USERS_OPERATORS: dict[str, Operator] = {}

# The values of inputs of these names decide the outputs' shapes.
_INTEGER_PORTS = [
    "shape", "axes", "starts", "ends", "steps", "pads", "split", "k", "repeats", "axis", "depth",
    "sizes", "frame_step", "frame_length", "dft_length", "num_mel_bins", "sample_rate",
    "output_shape", "image_shape", "block_shape",
]  # fmt: skip
_FLOAT_PORTS = ["scales", "roi", "lower_edge_hertz", "upper_edge_hertz"]
SHAPE_PORTS = frozenset({*_INTEGER_PORTS, *_FLOAT_PORTS, "start", "limit", "delta"})
# Inputs of these names have a dtype of their own, whatever that of the data.
_OTHER_PORTS: dict[str, DType] = {"condition": BOOL, "training_mode": BOOL}
_OTHER_PORTS |= dict.fromkeys([*_INTEGER_PORTS, "indices", "diagonal"], INT64)
_OTHER_PORTS |= dict.fromkeys(_FLOAT_PORTS, FLOAT32)
_LITERALS = frozenset({bool, int, Size, float, complex, list, tuple, range})
_TYPED = (Edge, np.ndarray, np.generic)


def register(op: Operator) -> None:
    known = USERS_OPERATORS if op.from_user else OPERATORS
    if (op.from_user and op.name in RESERVED_NAMES) or known.setdefault(op.name, op) is not op:
        raise GraphError(f"operator {op.name!r} is already registered")


def built_in(name: str) -> Operator:
    try:
        return OPERATORS[name]
    except (KeyError, TypeError):
        raise GraphError(f"operator {name!r} is not supported") from None


def find_operator(name: str) -> Operator:
    """What a user means by a name: their own operator, or else the built-in one."""
    is_users = isinstance(name, str) and name in USERS_OPERATORS
    return USERS_OPERATORS[name] if is_users else built_in(name)


def shape_inputs(node: Node) -> list[Edge]:
    """The inputs whose values decide the shapes of the node's outputs."""
    ports = zip(() if node.op.from_user else node.op.inputs, node.inputs, strict=False)
    return [edge for port, edge in ports if edge is not None and port_name(port) in SHAPE_PORTS]


def check_opset(opset: int) -> None:
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise GraphError(f"opset {opset!r} is not supported, only {OLDEST_OPSET} to {NEWEST_OPSET}")


@lru_cache(maxsize=1024)
def _port_names(ports: tuple[str, ...], count: int) -> tuple[str, ...]:
    """The name of the port of each of `count` inputs. The last port takes any extra ones."""
    return tuple(port_name(ports[min(i, len(ports) - 1)]) for i in range(count))


def typed_literals(
    op: Operator, inputs: Sequence[Any], of_sizes: Callable[[Any, DType], Edge] | None = None
) -> list[Any]:
    """Makes arrays of Python numbers and lists, with their port's dtype or else the data's.

    `of_sizes` makes the edge of one that holds an open size.
    """
    operands = list(inputs)
    if op.from_user or not op.inputs or _LITERALS.isdisjoint(map(type, inputs)):
        return operands
    ports, data_dtype = _port_names(op.inputs, len(inputs)), None
    for position, item in enumerate(inputs):
        if isinstance(item, _TYPED) and ports[position] not in _OTHER_PORTS:
            data_dtype = item.dtype
            break
    for position, item in enumerate(inputs):
        dtype = _OTHER_PORTS.get(port := ports[position], data_dtype)
        if type(item) not in _LITERALS or dtype is None:
            continue
        # Pow's exponent may have another dtype than its base.
        if op.ufunc is np.power and port == "B" and type(item) is float and dtype.kind != "f":
            dtype = FLOAT64
        if of_sizes is not None and holds_open_size(item):
            operands[position] = of_sizes(item, dtype)
        elif not dtype.hasobject:
            try:
                operands[position] = to_array(item, dtype)
            except Mismatch as got:
                raise GraphError(f"{op.name}: input {port!r} must be {dtype}, got {got}") from None
    return operands


def add_operation(
    dag: Dag,
    op: Operator,
    inputs: Sequence[Edge | None],
    attrs: Mapping[str, Any],
    opset: int = DEFAULT_OPSET,
    name: str | None = None,
    after: Sequence[Edge] = (),
    priority: float | None = None,
) -> Node:
    """Adds a node whose inputs and attributes have the meaning that they had in `opset`."""
    operands, given = list(inputs), snapshot(attrs) if op.from_user else dict(attrs)
    try:
        if opset < op.since:
            raise GraphError(f"it doesn't exist before opset {op.since}, and this is {opset}")
        for attribute, version in op.became_inputs.items():
            if opset < version and attribute in given:
                position = [*map(port_name, op.inputs)].index(attribute)
                operands += [None] * (position + 1 - len(operands))
                data = frozen_array(given.pop(attribute))
                if data.size:
                    operands[position] = dag.constant(data)
                elif not op.inputs[position].endswith("?"):  # else an empty list is the default
                    data = frozen_array(data, _OTHER_PORTS.get(attribute))  # not NumPy's floats
                    operands[position] = dag.constant(data)
        if op.upgrade is not None:
            op.upgrade(opset, given)
        operands, given = _complete_inputs(op, operands), _complete_attributes(op, given)
    except GraphError as error:
        label = f"node {name!r} ({op.name})" if name else op.name
        raise type(error)(f"{label}: {error}") from None
    return dag.add(Node(op, operands, given, name or dag.name_for(op), after, priority))


def _complete_inputs(op: Operator, inputs: list[Edge | None]) -> list[Edge | None]:
    """Checks the inputs against the operator's ports, and adds None for absent optional ones."""
    ports = op.inputs
    if len(inputs) == len(ports) and None not in inputs:
        return inputs
    if ports and is_variadic(ports[-1]):
        least = int(ports[-1].endswith("+"))
        ports = ports[:-1] + ports[-1:] * max(len(inputs) - len(ports) + 1, least)
    if len(inputs) > len(ports):
        raise GraphError(f"it takes {len(ports)} inputs at most, and got {len(inputs)}")
    inputs = inputs + [None] * (len(ports) - len(inputs))
    for port, edge in zip(ports, inputs, strict=True):
        if edge is None and not port.endswith("?"):
            raise GraphError(f"input {port_name(port)!r} is missing")
    return inputs


def _complete_attributes(op: Operator, given: dict[str, Any]) -> dict[str, Any]:
    if op.attributes is None:
        return given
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
        except (TypeError, ValueError, OverflowError, AttributeError, GraphError) as error:
            kind = Unsupported if isinstance(error, Unsupported) else GraphError
            raise kind(f"attribute {name!r} can't be {value!r}: {error}") from None
    for name in given:
        if name in op.became_inputs:
            raise GraphError(f"{name!r} is an input from opset {op.became_inputs[name]} on")
        known = ", ".join(op.attributes) or "none"
        raise GraphError(f"it has no attribute {name!r} (its attributes: {known})")
    return attrs
