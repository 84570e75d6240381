"""What a SubgraphContext knows of a graph: its nodes, its groups, and what stays visible."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.groups import number_groups
from ge_core.graph.ir import Dag, Node, Traced


class WatchedGraph:
    def __init__(self, dag: Dag, watch: Iterable[Any] | None) -> None:
        self.dag = dag
        self.producers = {edge: node for node in dag.nodes for edge in node.outputs}
        self._named = {node.name: node for node in reversed(dag.nodes)}
        self._numbers = number_groups(dag.nodes)
        self.group_count = max(len(self._numbers), 1)
        self.watched = {*dag.nodes} if watch is None else {*map(self.find, watch)}

    def find(self, key: Any) -> Node:
        """A node by its name, or by a Value that it gives."""
        value = key[0] if type(key) is tuple and key else key
        if isinstance(value, Traced):
            node = self.producers.get(value._current())
        elif isinstance(key, str):
            # `explain` names a fused task after its nodes, and it ends with the last.
            parts = [*map(self._named.get, key.split("+"))]
            node = self._named.get(key) or (parts[-1] if all(parts) else None)
        else:
            node = None
        if node is None:
            raise GraphError(f"{key!r} is not a node of this graph")
        return node

    def find_watched(self, key: Any) -> Node:
        node = self.find(key)
        if node not in self.watched:
            raise GraphError(f"{node} may have been fused away; list it in watch=")
        return node

    def group_of(self, node: Node) -> int:
        return self._numbers[node.group]

    def variant(self, replaced: Mapping[tuple[Node, int], Edge]) -> Dag:
        """The graph to plan. It keeps its outputs, watched values and those that cross groups.

        `replaced` gives a new input of the graph for a node's input.
        """
        dag = self.dag.copy()
        kept = [edge for _, edge in dag.outputs]
        for position, node in enumerate(dag.nodes):
            inputs = [replaced.get((node, i), edge) for i, edge in enumerate(node.inputs)]
            if inputs != [*node.inputs]:
                dag.nodes[position] = node.rewired(inputs, node.after, node.name)
                dag.nodes[position].outputs = node.outputs
            if node in self.watched:
                kept += [*node.operands, *node.outputs]
            kept += [
                e for e in inputs if e in self.producers and self.producers[e].group != node.group
            ]
        for edge in replaced.values():
            dag.inputs[f"\0{len(dag.inputs)}"] = edge
        dag.outputs, dag.kept = [], {edge: edge for edge in kept if edge is not None}
        dag.bound = {edge: binding for edge, binding in dag.bound.items() if edge not in dag.kept}
        return dag
