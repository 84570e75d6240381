"""The form in which an operator is defined."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ge_core.graph.types import Array, DType, Shape
from ge_core.graph.view import View

if TYPE_CHECKING:
    from ge_core.graph.ir import Edge, Node

Attrs = Mapping[str, Any]
# An absent optional input is None. Rules unpack the inputs that they know to be there.
Inputs = Sequence[Any]
DTypeRule = Callable[[Inputs, Attrs], Sequence[DType]]
ShapeRule = Callable[[Inputs, Attrs], Sequence[Shape | None]]

REQUIRED: Any = object()


class NotKnownYet(Exception):
    """A shape rule needs a rank, size or value that only a later stage has."""


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    # "x" is required, "x?" optional, "x+" one or more, and "x*" any number.
    inputs: tuple[str, ...]
    dtypes: DTypeRule
    shapes: ShapeRule
    # Asked in this order; the first that supports a node takes it.
    engines: tuple[str, ...]
    # name -> (conversion, default or REQUIRED). None takes whatever is given.
    attributes: Mapping[str, tuple[Callable[[Any], Any], Any]] | None = field(default_factory=dict)
    # Operators of one family are lowered by the same code. Empty: a family of its own.
    family: str = ""
    ufunc: np.ufunc | None = None
    # The outputs as views of the first input's, or None where that takes a copy.
    views: Callable[[Node, View], list[View] | None] | None = None
    # The result when it follows from the input's type alone.
    from_type: Callable[[Edge, Attrs], Array | None] | None = None
    # Adds the nodes that stand for it with an ops.composite.Builder, and gives their results. None
    # leaves it as it is.
    expand: Callable[[Any, Node], Sequence[Edge] | None] | None = None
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
    takes_objects: bool = False
    # Whether NumPy could raise in this node, which then runs even if nothing reads it.
    can_raise: Callable[[Node], bool] | None = None
    # OBJECT or TOKEN, if that is its one result. Its rules are then not asked.
    object_result: DType | None = None
    # Of one that a function makes: that function and its arguments, for pickle.
    made_by: tuple[Callable[..., Operator], tuple[Any, ...]] | None = None
