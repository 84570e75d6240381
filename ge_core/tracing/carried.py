"""The nested values that pass through branches and loops, and the types that they must share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge_core.core._parts import Part, part_of
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.types import DType, Shape, describe, widest
from ge_core.tracing.functions.numbers import is_number
from ge_core.tracing.functions.operands import lift, packed, tensor
from ge_core.tracing.nesting import sequence_like
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, Value, array_of

_CLASSES = [NumberValue, ScalarValue, ArrayValue]  # where two meet, the later class wins


def _is_static(item: Any) -> bool:
    return part_of(item) == Part.STATIC and type(item) is not bool


def aligned(model: Any, item: Any, what: str) -> list[Any]:
    """The leaves of `item`, which must be nested as `model` is. None and strings aren't leaves."""
    part = part_of(model)
    if part == Part.MAPPING and type(item) is dict and item.keys() == model.keys():
        return [leaf for key in model for leaf in aligned(model[key], item[key], what)]
    if part == Part.SEQUENCE and part_of(item) == part and len(item) == len(model):
        return [leaf for pair in zip(model, item, strict=True) for leaf in aligned(*pair, what)]
    if _is_static(model) and _is_static(item) and model == item:
        return []
    if part in (Part.MAPPING, Part.SEQUENCE) or _is_static(model) or _is_static(item):
        raise GraphError(f"{what} must be nested alike, but {model!r} differs from {item!r}")
    return [item]


def leaves_of(item: Any) -> list[Any]:
    return aligned(item, item, "")


def rebuilt(model: Any, leaves: Iterator[Any]) -> Any:
    """The next leaves, nested as `model` is."""
    if part_of(model) == Part.MAPPING:
        return {key: rebuilt(item, leaves) for key, item in model.items()}
    if part_of(model) == Part.SEQUENCE:
        return sequence_like(model, [rebuilt(x, leaves) for x in model])
    return model if _is_static(model) else next(leaves)


class Type(NamedTuple):
    """The type of one leaf of a loop's state or a branch's result."""

    kind: type[Value]  # Value itself for an object
    dtype: DType
    shape: Shape | None

    @staticmethod
    def of(leaf: Any) -> Type:
        if type(leaf) is Value:
            return Type(Value, leaf._edge.dtype, ())
        if type(leaf) in (list, tuple, dict):
            raise GraphError(f"{leaf!r} is nested where an array or number was before")
        array = tensor(leaf)
        if is_number(leaf):
            return Type(NumberValue, array.dtype, array.shape)
        kind = ScalarValue if isinstance(leaf, np.generic) else ArrayValue
        return Type(kind, array.dtype, array.shape)

    def joined(self, other: Type, what: str) -> Type:
        """The type that covers both. A Python number takes the other dtype; unequal sizes open."""
        weak, strong = sorted((self, other), key=lambda side: side.kind is not NumberValue)
        dtype = strong.dtype
        if weak.kind is NumberValue and strong.kind is not Value:
            dtype = np.result_type(np.zeros((), weak.dtype).item(), strong.dtype)
        if dtype != (dtype if strong.kind is NumberValue else strong.dtype) or (
            weak.dtype != dtype and (weak.kind is not NumberValue or strong.kind is Value)
        ):
            first, second = (describe(side.dtype, side.shape) for side in (self, other))
            raise GraphError(
                f"{what} must keep its dtype, but is {first} and {second}; use .astype()"
            )
        kind = Value if dtype.hasobject else max(self.kind, other.kind, key=_CLASSES.index)
        return Type(kind, dtype, widest(self.shape, other.shape))

    def edge_of(self, graph: Recorder, leaf: Any) -> Edge:
        return lift(graph, packed(leaf, self.dtype) if is_number(leaf) else leaf)

    def value_of(self, graph: Recorder, edge: Edge, owner: str = "") -> Value:
        return (
            array_of(graph, edge, owner=owner)
            if self.kind is ArrayValue
            else self.kind(graph, edge)
        )


def joined(first: Sequence[Type], leaves: Sequence[Any], what: str) -> list[Type]:
    return [old.joined(Type.of(leaf), what) for old, leaf in zip(first, leaves, strict=True)]
