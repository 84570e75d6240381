"""Lets a node that changes a part of a tensor write where that tensor lies, and not copy it.

Such a node is a write, or a branch or loop whose body writes one of its operands. It may overwrite
the operand if nothing reads that, or a view of it, afterwards.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set

from ge_core import tuning
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import example, is_surely
from ge_core.ops.control import Control, Loop, must_run
from ge_core.ops.memory import PUT, UPDATE, WINDOW, starts_from_whole


def _are_alike(a: Edge, b: Edge) -> bool:
    is_same = a.is_fixed and b.is_fixed and a.dtype == b.dtype and len(a.sizes) == len(b.sizes)
    return is_same and all(map(is_surely, a.sizes, b.sizes)) and example(a.nbytes) > 0


def updates_of(node: Node) -> Mapping[int, int]:
    """For each output that is an input with some changes, that input's position."""
    if isinstance(node, Control):
        return node.updates
    is_write = node.op is PUT or (node.op is UPDATE and starts_from_whole(node))
    return {0: 0} if is_write and node.has_fixed_operands else {}


def _has_effects(node: Node) -> bool:
    return node.op.has_effects or any(_has_effects(n) for body in node.bodies for n in body.nodes)


def _ancestors(body: Dag) -> list[int | None]:
    """For each output of a body, the position of the input that it is an update of, if any."""
    found: dict[Edge | None, int] = {edge: i for i, edge in enumerate(body.inputs.values())}
    for node in body.nodes:
        if isinstance(node, Control):
            pair_operands(node)
        is_reshape = node.op.views is not None and node.has_fixed_operands
        is_reshape = is_reshape and is_surely(node.input(0).nbytes, node.outputs[0].nbytes)
        for output, position in ({0: 0} if is_reshape else updates_of(node)).items():
            if node.inputs[position] in found:
                found[node.outputs[output]] = found[node.inputs[position]]
    return [found.get(edge) for _, edge in body.outputs]


def pair_operands(node: Control) -> None:
    """Sets `node.updates`, which pairs outputs with the inputs that they are updates of. Any
    pairing is correct, but only a good one saves copies."""
    pairs: dict[int, int] = {}
    for body in node.bodies:
        ancestors = _ancestors(body)[node.first_result :] if body.failure is None else ()
        for output, ancestor in enumerate(ancestors):
            # A body's inputs are its node's, less the first.
            position = None if ancestor is None else ancestor + 1
            if isinstance(node, Loop) and (output >= node.state_count or position != output + 2):
                continue
            is_free = position is not None and position not in pairs.values()
            if position and is_free and _are_alike(node.input(position), node.outputs[output]):
                pairs.setdefault(output, position)
    node.updates = pairs


class _Overwriting:
    def __init__(self, dag: Dag, writable: Set[Edge]) -> None:
        self._nodes, self._results = dag.nodes, {*dag.results()}
        self._places = {node: place for place, node in enumerate(dag.nodes)}
        self._writable = {*writable}
        self._sources: dict[Edge, Edge] = {}  # of views
        self._readers: dict[Edge | None, list[Node]] = defaultdict(list)
        for node in dag.nodes:
            for edge in node.inputs:
                self._readers[edge].append(node)
            if node.op.views is None:
                self._writable.update(node.outputs)
            else:
                self._sources.update(dict.fromkeys(node.outputs, node.input(0)))

    def _aliases(self, edge: Edge) -> list[Edge]:
        """The edge that owns the bytes, and all its views."""
        while edge in self._sources:
            edge = self._sources[edge]
        found = [edge]
        for known in found:
            for reader in dict.fromkeys(self._readers[known]):
                found += (e for e in reader.outputs if self._sources.get(e) is known)
        return found

    def _is_needed_after(self, edge: Edge, writer: Node) -> bool:
        readers = self._readers[edge]
        return edge in self._results or any(
            self._places[reader] >= self._places[writer] for reader in readers
        )

    def _copy_parts(self, whole: Edge, writer: Node, spares_views: bool) -> None:
        """Turns the small views of `whole` that are read after the write into copies. With
        `spares_views`, it turns only the results of gathers, casts and reductions, which are seldom
        views anyway."""
        for alias in self._aliases(whole):
            for maker in self._readers[alias] if alias.is_fixed else ():
                is_spared = spares_views and (maker.op.kind is Kind.VIEW or maker.op is WINDOW)
                if is_spared or maker.op.views is None or not maker.has_fixed_operands:
                    continue
                parts = [edge for edge in maker.outputs if edge in self._sources]
                is_small = 2 * sum(example(e.nbytes) for e in parts) <= example(whole.nbytes)
                if is_small and any(self._is_needed_after(edge, writer) for edge in parts):
                    maker.may_alias = False
                    for edge in parts:
                        del self._sources[edge]

    def _put_after(self, writer: Node, readers: list[Node]) -> bool:
        """Moves the writer, and the nodes that need it, past the readers. Returns whether it
        could."""
        first, last = self._places[writer], max(map(self._places.__getitem__, readers), default=0)
        if last < first:
            return True
        if last - first > tuning.FURTHEST_WRITE_MOVE:
            return False
        staying, moving, made = [], [writer], set[Edge | None](writer.outputs)
        for node in self._nodes[first + 1 : last + 1]:
            if node.group != writer.group:
                return False
            if made.isdisjoint((*node.inputs, *node.after)):
                staying.append(node)
            else:
                moving.append(node)
                made.update(node.outputs)
        # Effects keep their order, and none may pass a write that fails.
        is_felt = any(map(_has_effects, (writer, *staying)))
        if is_felt or any(map(must_run, moving[1:])) or not {*readers}.isdisjoint(moving):
            return False
        self._nodes[first : last + 1] = order = [*staying, *moving]
        self._places.update(zip(order, range(first, last + 1), strict=True))
        return True

    def _overwrite(self, writer: Node, position: int) -> bool:
        aliases = self._aliases(writer.input(position))
        readers = [reader for edge in aliases for reader in self._readers[edge]]
        readers.remove(writer)
        is_free = writer not in readers and self._results.isdisjoint(aliases)
        can_wait = all(reader.outputs for reader in readers)
        if is_free := is_free and can_wait and self._put_after(writer, readers):
            writer.overwrites = (*writer.overwrites, position)
            writer.after = (*writer.after, *(reader.outputs[0] for reader in readers))
        return is_free

    def try_to_overwrite(self, writer: Node, position: int) -> None:
        target = writer.input(position)
        for spares_views in (True, False) if self._aliases(target)[0] in self._writable else ():
            self._copy_parts(target, writer, spares_views)
            if self._overwrite(writer, position):
                return


def allow_overwrites(dag: Dag, writable: Set[Edge]) -> None:
    """Sets each node's `overwrites`. A graph input may be overwritten only if it is `writable`."""
    writers = [
        n for n in dag.nodes if (n.op is PUT or n.op is UPDATE or n.bodies) and updates_of(n)
    ]
    if writers and not dag.kept and not dag.bound:
        overwriting = _Overwriting(dag, writable)
        for writer in writers:
            for position in updates_of(writer).values():
                overwriting.try_to_overwrite(writer, position)
