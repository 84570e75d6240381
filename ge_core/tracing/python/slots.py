"""The outputs of a branch or loop, while its bodies' values are still being merged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.types import BOOL
from ge_core.tracing.functions.operands import lift, tensor, zeros
from ge_core.tracing.python.state import Side
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import NumberValue


class Slot:
    """One value, with its edge on each side that has it."""

    def __init__(self, column: Mapping[int, Edge]) -> None:
        first = next(iter(column.values()))
        self.column, self.edge = column, Edge(first.dtype, first.shape)
        self._holders: list[Any] = []

    def held_by(self, holder: Any) -> Any:
        """Notes a Value or Buffer whose `_edge` is this one's."""
        self._holders.append(holder)
        return holder

    def become(self, edge: Edge) -> None:
        self.edge = edge
        for holder in self._holders:
            holder._edge = edge


class Slots:
    def __init__(
        self, graph: Recorder, sides: Sequence[Side], keeps_constants: bool = True
    ) -> None:
        self._graph, self.sides = graph, sides
        self.keeps_constants = keeps_constants  # whether a known array needs no slot
        self._slots: dict[tuple[Any, ...], Slot] = {}
        self._local = set[Edge]()
        self._seen = [0] * len(sides)  # how many nodes of each are in `_local`
        for side in sides:
            self._local.update(side.dag.inputs.values() if side.dag is not graph._dag else ())

    def all(self) -> list[Slot]:
        return [*self._slots.values()]

    def of(self, column: Mapping[int, Edge]) -> Slot:
        if (key := tuple(column.items())) not in self._slots:
            self._slots[key] = Slot(column)
        return self._slots[key]

    def is_local(self, edge: Edge) -> bool:
        """Whether it can't be used outside the sides."""
        for i, side in enumerate(self.sides):
            if side.dag is not self._graph._dag and self._seen[i] < len(side.dag.nodes):
                self._local.update(
                    e for node in side.dag.nodes[self._seen[i] :] for e in node.outputs
                )
                self._seen[i] = len(side.dag.nodes)
        return edge in self._local

    def common_edge(self, column: Mapping[int, Edge]) -> Edge | None:
        """The edge from outside that all sides have, if there is one."""
        edge, *others = set(column.values())
        return None if others or self.is_local(edge) else edge

    def on_side(self, side: int, function: Any, *args: Any) -> Any:
        """Calls the function, with any nodes that it adds going into that side."""
        dag = self.sides[side].dag
        if dag is self._graph._dag:
            return function(*args)
        with self._graph._scope(dag):
            return function(*args)

    def selector(self, answers: Mapping[int, tuple[Any, Sequence[int]]], count: int) -> Any:
        """The merged selector among `count` options. `answers` gives each side's own selector, or
        None, and the option for each of its answers."""
        column = {
            side: self.on_side(side, _renumbered, self._graph, selector, options, count)
            for side, (selector, options) in answers.items()
        }
        if (edge := self.common_edge(column)) is not None:
            return NumberValue(self._graph, edge)
        slot = self.of(column)
        return slot.held_by(NumberValue(self._graph, slot.edge))


def _renumbered(graph: Recorder, selector: Any, options: Sequence[int], count: int) -> Edge:
    values = [np.bool_(x == 0) if count == 2 else np.int64(x) for x in options]
    if len({*options}) == 1:
        return graph._constant(values[0])
    is_flag = selector._edge.dtype == BOOL
    if [*options] == [*range(len(options))] and is_flag == (count == 2):
        return selector._edge  # type: ignore[no-any-return]
    return lift(graph, select(selector, values))


def select(selector: Any, options: Sequence[Any]) -> Any:
    """The option that the selector chooses, of tensors that have one dtype and shape."""
    index, result = tensor(selector), options[-1]
    for position, option in enumerate(options[:-1]):
        result = np.where(index if index.dtype == BOOL else index == position, option, result)
    return result[()] if result.shape == () else result


def filler(graph: Recorder, like: Edge) -> Edge:
    """A placeholder of the same type as `like`, for a side on which no run would read the value."""
    if like.dtype.hasobject:
        return ObjectConstant(None)
    shape = [size if isinstance(size, int) else 0 for size in like.shape or ()]
    return lift(graph, zeros(graph, shape, like.dtype))
