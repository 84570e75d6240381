"""The node that runs a part of a graph whose sizes depend on data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.operator import NO_ATTRS, Kind, Operator, carried_by_node

# `from_user` has its members' exceptions keep their types.
SEGMENT = Operator(
    "segment",
    ("inputs*",),
    carried_by_node,
    carried_by_node,
    ("segment",),
    kind=Kind.CALL,
    from_user=True,
    has_effects=True,
    takes_objects=True,
)


class SegmentCall(Node):
    """Its first `value_count` inputs decide shapes, and the rest are the segment's inputs.

    It is made only in a graph that is specialised, and is never copied.
    """

    __slots__ = ("segment", "value_count")

    def __init__(
        self, segment: Any, values: Sequence[Edge], inputs: Sequence[Edge], name: str
    ) -> None:
        super().__init__(SEGMENT, [*values, *inputs], NO_ATTRS, name)
        self.segment, self.value_count = segment, len(values)
