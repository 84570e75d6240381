"""A run that can be watched, awaited, staged and cancelled."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ge_core.core._call import Dispatcher
from ge_core.core._kept import KeptRun
from ge_core.core._staged import StagedRun, in_range
from ge_core.errors import Cancelled, InputError, StateError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node, Traced
from ge_core.graph.types import TensorInfo, describe, is_static, shapes_agree
from ge_core.runtime import arguments
from ge_core.runtime.executor import Executor
from ge_core.runtime.watching import SharedGraphs, WatchedGraph, inputs_of

_ABSENT = object()


@dataclass
class ExecutionContext:
    """What outlives one run."""

    iteration: int = 0  # resets so far
    error: BaseException | None = None  # what ended this run
    end_of_sequence: bool = False  # set it before on_error, and waiters are told so


class NodeState(NamedTuple):
    """A snapshot. A value that isn't there yet is None."""

    name: str
    group: int
    done: bool
    inputs: list[Any]
    outputs: list[Any]
    activation_count: int  # how often the node has run
    iteration_count: int  # of a loop: the trips of its latest activation


class SubgraphContext(StagedRun):
    """One run of an Executor's graph, on execution data that it keeps between steps.

    A node is a name or a Value. Those in `watch` (None: all) stay visible; the rest may be fused.
    One thread runs it, and any may wait, read or cancel.
    """

    def __init__(self, executor: Executor, watch: Iterable[Any] | None = None) -> None:
        if not isinstance(executor, Executor):
            raise TypeError(f"expected an Executor, got {type(executor).__name__}")
        self._watch = (
            [watch] if isinstance(watch, str | Traced) else None if watch is None else [*watch]
        )
        self._group = -1
        self.execution_context = ExecutionContext()
        super().__init__(executor, executor._is_traced)

    def _find(self, key: Any) -> tuple[Node, int]:
        """A watched node, and its latch."""
        graph = self._graph()
        node = graph.find_watched(key)
        return node, graph.latch_of(node)

    def set_node_input(self, node: Any, index: int, value: Any) -> None:
        """Makes this node alone read `value`."""
        found = self._find(node)[0]
        edges = inputs_of(found)
        edge = edges[position := in_range(index, len(edges), "input")]
        if edge is None:
            raise IndexError(f"input {index} of {found} is absent")
        info = TensorInfo(f"{found.name}[{index}]", edge.dtype, edge.shape)
        self._replace((found, position), self._snapshot(info, value))

    def set_output(self, node: Any, index: int, value: Any) -> None:
        """Stores it. Unless the node is then marked done, running it overwrites this."""
        found, latch = self._find(node)
        edge = found.outputs[in_range(index, len(found.outputs), "output")]
        label = f"output {index} of {found}"
        value = self._snapshot(TensorInfo(label, edge.dtype, edge.shape), value)
        self._supply(found, latch, edge, value, label)

    def get_output(self, node: Any, index: int = 0) -> Any:
        """A copy of what the node gave, or None if it hasn't yet."""
        edges = self._find(node)[0].outputs
        return self._read(edges[in_range(index, len(edges), "output")])

    def get_node_state(self, node: Any) -> NodeState:
        found, latch = self._find(node)
        is_done = self._progress(latch)[1]  # first, so that a node that is done has its outputs
        inputs = [
            self._replaced.get((found, i), self._read(e)) for i, e in enumerate(inputs_of(found))
        ]
        group, outputs = self._graph().group_of(found), [*map(self._read, found.outputs)]
        return NodeState(found.name, group, is_done, inputs, outputs, *self._counts(latch))

    def node_done(self, node: Any) -> None:
        """Wakes those that wait for it, and makes `run` skip it. Ignored after an error."""
        self._mark(self._find(node)[1], True)

    def reset_context(self, node: Any) -> None:
        """Undoes its being done, and no other node's."""
        self._mark(self._find(node)[1], False)

    def await_node(self, node: Any, timeout: float | None = None) -> None:
        """Blocks until the node is done. Raises TimeoutError, or Cancelled after an error."""
        found, latch = self._find(node)
        if not self._await(latch, math.inf if timeout is None else timeout):
            raise TimeoutError(f"{found} wasn't done within {timeout} s")

    def set_group(self, group: int) -> None:
        self._group = operator.index(group)

    def schedule_group(self, node: Any) -> int:
        """-1 until `set_group` says that the run is staged, and then the node's group."""
        graph: WatchedGraph = self._graph()
        found = graph.find(node)
        return -1 if self._group == -1 else graph.group_of(found)

    # The base class calls the rest, off the warm path.

    @staticmethod
    def _snapshot(info: TensorInfo, value: Any) -> Any:
        if info.dtype.hasobject:
            return value
        array = arguments.as_input(info, value).copy()
        arguments.check_shape(info, array.shape)
        array.flags.writeable = False
        return array

    def _arguments(self) -> tuple[Any, ...]:
        """Those of a jitted function, which may leave its last parameters to their defaults."""
        given = self._given()
        if gaps := [i for i in range(len(given)) if i not in given]:
            raise InputError(f"input {self._executor._stage_inputs()[gaps[0]].name!r} is not set")
        return (*given.values(),)

    def _find_graph(self, args: tuple[Any, ...]) -> WatchedGraph:
        graphs: SharedGraphs = self._executor._stage_graphs(args)
        return graphs.watching(self._watch)

    def _find_dispatcher(self) -> Dispatcher:
        graph: WatchedGraph = self._graph()
        return graph.dispatcher_for((*self._replaced,), self._executor._watching)

    def _filled_inputs(self) -> tuple[Any, ...]:
        """The plan's inputs. One that isn't set, and so isn't read, gets a placeholder."""
        inputs = self._graph_inputs()
        for i, edge in enumerate(self._graph().dag.inputs.values()):
            if i not in inputs:
                inputs[i] = None if edge.dtype.hasobject else np.zeros(edge.sizes, edge.dtype)
        return *map(inputs.get, sorted(inputs)), *self._replaced.values()

    def _check_ready(self) -> None:
        """Raises unless every node that is to run will have its inputs."""
        graph, given = self._graph(), self._graph_inputs()
        unset = {
            edge: name for i, (name, edge) in enumerate(graph.dag.inputs.items()) if i not in given
        }
        needed = [*(edge for edge in unset if not is_static(edge.shape)), *graph.outputs]
        for node in graph.dag.nodes:
            if not self._progress(graph.latch_of(node))[0]:
                continue
            inputs = [e for i, e in enumerate(node.inputs) if e and (node, i) not in self._replaced]
            needed += inputs
            for edge in filter(graph.producers.__contains__, (*inputs, *node.after)):
                producer = graph.producers[edge]
                is_pending, is_done, has_values = self._progress(graph.latch_of(producer))
                if not (is_pending or is_done):
                    raise StateError(f"{node} waits for {producer}, whose group hasn't run")
                if edge in inputs and not (is_pending or has_values or edge in self._supplied):
                    raise StateError(f"{producer} is marked done, but its output was not set")
        for edge in needed:
            if edge in unset:
                raise InputError(f"input {unset[edge]!r} is not set")

    def _forget_supplied(self) -> None:
        """After new inputs, an earlier supplied value lasts only if its node is done."""
        graph = self._graph()
        for edge in self._supplied - self._unwritten.keys():
            if not self._progress(graph.latch_of(graph.producers[edge]))[1]:
                self._supplied.remove(edge)

    def _carry_values(self, old: KeptRun | None, new: KeptRun, only_done: bool) -> None:
        """Writes into a run the values that were supplied, and those of the run before it."""
        graph, values = self._graph(), {}
        for key, (edge, _) in () if old is None else new.plan.report.kept.items():
            node = None if edge.is_constant else graph.producers.get(key)
            if node is None or (only_done and not self._progress(graph.latch_of(node))[1]):
                continue
            if (value := self._read(key, _ABSENT)) is not _ABSENT:
                values[key] = value, f"the result of {node}"
        for key, (value, label) in (values | self._unwritten).items():
            self._write(new, key, value, label)

    @staticmethod
    def _write(run: KeptRun, key: Edge, value: Any, label: str) -> None:
        edge = run.plan.report.kept[key][0]
        if edge.is_constant:
            raise StateError(f"{label} can't be set, since it was folded into a constant")
        shape = edge.shape and tuple(map(run.plan.report.evaluator(run.plan.sizes), edge.shape))
        if not (edge.dtype.hasobject or shape is None or shapes_agree(shape, value.shape)):
            wanted, got = describe(edge.dtype, shape), describe(value.dtype, value.shape)
            raise InputError(f"{label} must be {wanted}, got {got}")
        run.write(key, value)

    def _cancelled(self, cause: BaseException) -> Cancelled:
        at_end = self.execution_context.end_of_sequence
        error = Cancelled("end of sequence" if at_end else f"the run was stopped by {cause!r}")
        error.__cause__ = cause
        return error
