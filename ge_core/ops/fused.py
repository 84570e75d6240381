"""The node that does the work of a group of elementwise nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ge_core.core._plan import Plan
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import NO_ATTRS, Kind, Operator, carried_by_node
from ge_core.graph.types import Strides

FUSED = Operator(
    "fused",
    ("inputs+",),
    carried_by_node,
    carried_by_node,
    ("vector",),
    kind=Kind.FUSED,
    follows_numpy=True,
)


class FusedGroup(Node):
    """Its members are elementwise nodes of one shape, and maybe a reduction at the end.

    It is made only in a graph that is specialised, and is never copied.
    """

    __slots__ = ("members", "task_members", "tile_graphs", "tile_plans")

    def __init__(
        self, members: Sequence[Node], inputs: Sequence[Edge], outputs: Sequence[Edge]
    ) -> None:
        super().__init__(FUSED, inputs, NO_ATTRS, "+".join({m.name: None for m in members}))
        self.stand_for(members[-1])
        self.members, self.outputs = members, outputs
        # A large group runs on one tile after another. Its engine gives a graph for each shape of
        # tile, with the strides of that graph's inputs and outputs, and the compiler plans those.
        self.tile_graphs: Sequence[tuple[Dag, Strides]] = ()
        self.tile_plans: Sequence[Plan] = ()
        # The member that each of its tasks is for. Empty if every task runs the whole group.
        self.task_members: Sequence[Node] = ()

    @property
    def reduction(self) -> Node | None:
        last = self.members[-1]
        return last if last.op.kind in (Kind.REDUCTION, Kind.MEAN) else None


def workers_of(nodes: Iterable[Node]) -> Iterator[Node]:
    """From each task's node, the one that it works for. In a group of one tile, a member."""
    members: dict[Node, Iterator[Node]] = {}
    for node in nodes:
        if isinstance(node, FusedGroup) and node not in members:
            members[node] = iter(node.task_members)
        yield next(members[node], node) if node.op is FUSED else node
