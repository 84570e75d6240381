"""What a SubgraphContext knows of a graph: its nodes, its groups, and what stays visible."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ge_core import tuning
from ge_core.compiler.report import Report
from ge_core.core._call import Dispatcher
from ge_core.core._kept import Layout, Place
from ge_core.core._plan import Plan
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, constant_of_sizes
from ge_core.graph.groups import number_groups
from ge_core.graph.ir import Dag, Node, Traced
from ge_core.graph.types import Sizes
from ge_core.graph.view import Storage, View
from ge_core.ops.control import LOOP
from ge_core.ops.custom import TensorCall

T = TypeVar("T")
Port = tuple[Node, int]  # one input of a node


def cached(cache: dict[Any, T], key: object, make: Callable[[], T]) -> T:
    """Threads that ask at once get the same entry. At the limit, the oldest goes."""
    if (found := cache.get(key)) is None:
        found = cache.setdefault(key, make())
        for old in [*cache][: -tuning.MOST_WATCHED_GRAPHS]:
            cache.pop(old, None)
    return found


class SharedGraphs:
    """The ways in which contexts watch one graph."""

    def __init__(self, dag: Dag) -> None:
        self._whole = WatchedGraph(dag, dag.nodes)
        self._partial: dict[frozenset[Node], WatchedGraph] = {}

    def watching(self, watch: Iterable[Any] | None) -> WatchedGraph:
        """The same object, and so the same plans, for all contexts that watch the same nodes."""
        if watch is None:
            return self._whole
        nodes = frozenset(map(self._whole.find, watch))
        return cached(self._partial, nodes, lambda: WatchedGraph(self._whole.dag, nodes))


def inputs_of(node: Node) -> Sequence[Edge | None]:
    """Without the values of a call's `like=`, which only lend their types."""
    return node.inputs[: node.argument_count] if isinstance(node, TensorCall) else node.inputs


def _view_in_call(edge: Edge, value_of: Callable[[int], int]) -> View:
    """With plain ints, and a storage of its own to say where it lies."""
    if edge.items is not None:
        return constant_of_sizes([*map(value_of, edge.values())], edge.sizes, edge.dtype).view
    view = edge.view.with_sizes(value_of)
    storage = Storage(value_of(view.storage.nbytes), view.storage.data, view.storage.external)
    storage.offset = value_of(view.storage.offset)
    return view._replace(storage=storage)


class WatchedGraph:
    """It keeps its outputs, the operands of watched nodes, and the values that cross groups.

    The first latches are the groups'. A node has its own if it is watched or makes a kept value.
    """

    def __init__(self, dag: Dag, watched: Iterable[Node]) -> None:
        self.dag, self.watched = dag, {*watched}
        self.outputs = tuple(edge for _, edge in dag.outputs)
        self.producers = {edge: node for node in dag.nodes for edge in node.outputs}
        self._named = {node.name: node for node in reversed(dag.nodes)}
        self._numbers = number_groups(dag.nodes)
        self.group_count = max(len(self._numbers), 1)
        kept = [*self.outputs]
        for node in dag.nodes:
            if node in self.watched:
                kept += [*node.operands, *node.outputs]
            kept += [e for e in node.operands if self.producers.get(e, node).group != node.group]
        self._kept = {edge: edge for edge in kept}
        visible = self.watched.union(map(self.producers.get, self._kept))
        nodes = [node for node in dag.nodes if node in visible]
        self._latches = {node: latch for latch, node in enumerate(nodes, self.group_count)}
        groups = [*range(self.group_count), *map(self.group_of, nodes)]
        self.latch_groups = np.array(groups, np.int32)
        self._dispatchers: dict[tuple[Port, ...], Dispatcher] = {}
        self._layouts: weakref.WeakKeyDictionary[Report, tuple[Sizes, Layout]] = (
            weakref.WeakKeyDictionary()
        )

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

    def latch_of(self, node: Node) -> int:
        # The compiler's own nodes may have a label that the user never gave.
        return self._latches.get(node) or self._numbers.get(node.group, self.group_count - 1)

    def dispatcher_for(
        self, replaced: tuple[Port, ...], make: Callable[[Dag, int], Dispatcher]
    ) -> Dispatcher:
        """Its inputs are the graph's, and then a value for each port in `replaced`."""
        count = len(self.latch_groups)
        return cached(self._dispatchers, replaced, lambda: make(self._dag_to_plan(replaced), count))

    def layout_of(self, plan: Plan) -> Layout:
        """It is kept for the plan's latest sizes."""
        known = self._layouts.get(plan.report)
        if known is None or known[0] != plan.sizes:
            known = self._layouts[plan.report] = plan.sizes, self._layout(plan.report, plan.sizes)
        return known[1]

    def _dag_to_plan(self, replaced: Sequence[Port]) -> Dag:
        """A copy that keeps values in place of giving outputs, with an input for each port."""
        dag = self.dag.copy()
        edges = {(n, i): Edge(n.input(i).dtype, n.input(i).shape) for n, i in replaced}
        for edge in edges.values():
            dag.inputs[f"\0{len(dag.inputs)}"] = edge
        for position, node in enumerate(dag.nodes):
            inputs = [edges.get((node, i), edge) for i, edge in enumerate(node.inputs)]
            if inputs != [*node.inputs]:
                dag.nodes[position] = node.rewired(inputs, node.after, node.name)
                dag.nodes[position].outputs = node.outputs
        dag.outputs, dag.kept = [], {**self._kept}
        dag.bound = {edge: binding for edge, binding in dag.bound.items() if edge not in dag.kept}
        return dag

    def _layout(self, report: Report, sizes: Sequence[int]) -> Layout:
        latches = [self.latch_of(node.origin) for node in report.nodes]
        loops = {latches[task]: task for task, node in enumerate(report.nodes) if node.op is LOOP}
        places, value_of = {}, report.evaluator(sizes)
        for key, (edge, chain) in report.kept.items():
            latch = self.latch_of(self.producers[key]) if key in self.producers else -1
            places[key] = Place(
                latch, edge.dtype, chain, _view_in_call(edge, value_of) if chain is None else None
            )
        return Layout(latches, len(self.latch_groups), places, loops)
