"""The form in which an operator is defined."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge
from ge_core.graph.types import DType, Shape
from ge_core.graph.view import View

Attrs = Mapping[str, Any]
# An operator's own rules know which of its inputs are required, and unpack those as Edges.
Inputs = Sequence[Any]
DTypeRule = Callable[[Inputs, Attrs], Sequence[DType]]
ShapeRule = Callable[[Inputs, Attrs], Sequence[Shape | None]]

REQUIRED: Any = object()
NO_ATTRS: Attrs = {}  # shared, and never written


class Kind(enum.Enum):
    """A family of operators that passes and engines treat alike."""

    ELEMENTWISE = enum.auto()  # with broadcasting
    REDUCTION = enum.auto()  # combines the elements along axes by its ufunc
    MEAN = enum.auto()
    ARG_EXTREME = enum.auto()  # the position of the largest or smallest element
    ACCUMULATION = enum.auto()  # the running results of its ufunc
    GUFUNC = enum.auto()
    VIEW = enum.auto()  # its outputs are its first input's elements, seen another way
    COMPOSITE = enum.auto()  # has no kernel, only a definition in terms of other operators
    CALL = enum.auto()  # runs the kernel that its node carries
    CONTROL = enum.auto()  # runs the bodies that its node carries
    FUSED = enum.auto()  # does the work of the members that its node carries
    UNIQUE = enum.auto()  # shares no code with another operator

    __hash__ = object.__hash__  # Enum's own is slow, and planning looks up every node's kind


def carried_by_node(inputs: Inputs, attrs: Attrs) -> Any:
    """In place of a rule, for an operator whose nodes work out their own outputs."""
    raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Operator:
    """Operators are told apart by identity. The name is only for people, and for `g.op`."""

    name: str
    # "x" is required, "x?" optional, "x+" one or more, and "x*" any number.
    inputs: tuple[str, ...]
    dtypes: DTypeRule
    shapes: ShapeRule
    # Asked in this order; the first that supports a node takes it.
    engines: tuple[str, ...]
    # name -> (conversion, default or REQUIRED). None takes whatever is given.
    attributes: Mapping[str, tuple[Callable[[Any], Any], Any]] | None = field(default_factory=dict)
    kind: Kind = Kind.UNIQUE
    ufunc: np.ufunc | None = None
    # The outputs as views of the first input's, or None where that takes a copy.
    views: Callable[[Operation, View], list[View] | None] | None = None
    # The result when it follows from the input's type alone.
    from_type: Callable[[Edge, Attrs], Edge | None] | None = None
    # Adds the nodes that stand for it with an ops.composite.Builder, and gives their results. None
    # leaves it as it is.
    expand: Callable[[Any, Operation], Sequence[Edge] | None] | None = None
    # Does the node's work for many rows at once: see ops/batching.py. Without it, a loop does.
    batch: Callable[[Any, Operation], Edge | Sequence[Edge] | None] | None = None
    # attribute -> the opset from which it is the input of that name
    became_inputs: Mapping[str, int] = field(default_factory=dict)
    # Rewrites the attributes of an older opset.
    upgrade: Callable[[int, dict[str, Any]], None] | None = None
    since: int = 1
    # Whether it means what NumPy means, down to the exceptions it raises; otherwise ONNX's.
    follows_numpy: bool = False
    # Whether users wrote its kernels, whose exceptions then keep their type.
    from_user: bool = False
    # A node with effects is never dropped, merged or folded.
    has_effects: bool = False
    never_returns: bool = False  # whether its kernel always raises
    takes_objects: bool = False
    # Whether NumPy could raise on these inputs. The node then runs even if nothing reads it.
    can_raise: Callable[[Inputs], bool] | None = None
    # Whether its kernel might refuse this node's data. Without this, `can_raise` answers.
    can_fail: Callable[[Operation], bool] | None = None
    # OBJECT or TOKEN, if that is its one result. Its rules are then not asked.
    object_result: DType | None = None
    # For an operator that a function makes: that function and its arguments, for pickle.
    made_by: tuple[Callable[..., Operator], tuple[Any, ...]] | None = None


class Operation:
    """An operator with its operands: the part of a Node that the operator's definition sees."""

    __slots__ = ("attrs", "inputs", "op", "outputs")

    op: Operator
    inputs: Sequence[Edge | None]  # None for an optional input that is absent
    attrs: Attrs
    outputs: Sequence[Edge]

    def input(self, position: int) -> Edge:
        """An input that the operator requires."""
        edge = self.inputs[position]
        assert edge is not None
        return edge

    @property
    def operands(self) -> list[Edge]:
        """The inputs that are present."""
        return [*filter(None, self.inputs)]
