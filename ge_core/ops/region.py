"""The node that stands for those whose work machine code does."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

from ge_core.graph.ir import Node
from ge_core.graph.operator import NO_ATTRS, Kind, Operator, carried_by_node
from ge_core.graph.view import Storage

REGION = Operator("region", (), carried_by_node, carried_by_node, ("llvm",), kind=Kind.FUSED)


class Region(Node):
    """Consecutive tasks of a finished plan, or all the trips of a loop that has such a plan as its
    body. It lies in no graph, since the plan keeps its own nodes and tasks."""

    __slots__ = ("called", "held", "listing", "members", "needs_passes", "span", "text")

    def __init__(self, listing: Any, span: range | None, nodes: Sequence[Node]) -> None:
        members = [*dict.fromkeys(member for node in nodes for member in node.members or [node])]
        super().__init__(REGION, (), NO_ATTRS, "+".join({node.name: None for node in members}))
        self.listing = listing  # of the plan, until the engine has translated it
        self.text = ""  # its LLVM source, from then until the engine has made the code
        self.needs_passes = False  # whether LLVM's optimiser would make that source much faster
        self.span = span  # None for a loop's trips
        self.members, self.source = members, members[-1].source if members else None
        self.outputs = nodes[-1].outputs if nodes else ()
        # Its engine records the nodes that keep their kernels, and the tensors in registers.
        self.called: Set[Node] = frozenset()
        self.held: Set[Storage] = frozenset()
