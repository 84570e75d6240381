"""A run that can be watched, awaited, staged and cancelled."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ge_core import forks
from ge_core.core._staged import StagedRun
from ge_core.errors import Cancelled, InputError, StateError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node, Traced
from ge_core.graph.types import TensorInfo, is_static
from ge_core.ops.control import LOOP
from ge_core.runtime import arguments, kept_values
from ge_core.runtime.executor import Executor
from ge_core.runtime.subscribers import Observer
from ge_core.runtime.watching import WatchedGraph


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


def _in_range(index: int, count: int, what: str) -> int:
    if not 0 <= operator.index(index) < count:
        raise IndexError(f"there are {count} {what}s, so no {what} {index}")
    return index


def _snapshot(info: TensorInfo, value: Any) -> Any:
    if info.dtype.hasobject:
        return value
    array = arguments.as_input(info, value).copy()
    arguments.check_shape(info, array.shape)
    array.flags.writeable = False
    return array


class SubgraphContext:
    """One run of an Executor's graph, on execution data that it keeps between steps.

    A node is a name or a Value. Those in `watch` (None: all) stay visible; the rest may be fused.
    One thread runs it, and any may wait, read or cancel.
    """

    def __init__(self, executor: Executor, watch: Iterable[Any] | None = None) -> None:
        if not isinstance(executor, Executor):
            raise TypeError(f"expected an Executor, got {type(executor).__name__}")
        self._executor = executor
        self._watch = (
            [watch] if isinstance(watch, str | Traced) else None if watch is None else [*watch]
        )
        self._changed = threading.Condition(forks.new_lock())
        self._inputs: dict[int, Any] | None = None
        self._watched: WatchedGraph | None = None
        self._variants: dict[Any, Executor] = {}
        self._run: StagedRun | None = None
        self._is_running = False
        self._group = -1
        self._errors: list[BaseException] = []  # replaced by reset; waiters keep theirs
        self.execution_context = ExecutionContext()

    def init(self) -> None:
        """Makes the context ready, with no input set and no node done."""
        with self._changed:
            self._check_idle()
            if self._run is not None:
                self._run.give_back()
            self._run, self._inputs, self._errors = None, {}, []
            self._done: set[Node] = set()
            self._firings: dict[Node, int] = {}
            self._present: set[Edge] = set()  # values that were computed or supplied
            self._unwritten: dict[Edge, tuple[Any, str]] = {}  # supplied, and not yet in the run
            self._replaced: dict[tuple[Node, int], Any] = {}
            self._is_stale = self._has_run = False
            self.execution_context.error, self.execution_context.end_of_sequence = None, False

    def reset(self) -> None:
        """Forgets all values, latches and errors, but not the group. It is ready again."""
        self._given()
        self.init()
        self.execution_context.iteration += 1

    # Values

    def set_input(self, index: int, value: Any) -> None:
        """Checks a tensor and takes a copy of it. An object is kept as it is."""
        given, infos = self._given(), self._executor._stage_inputs()
        value = _snapshot(infos[_in_range(index, len(infos), "input")], value)
        with self._changed:
            self._check_idle()
            given[index], self._is_stale = value, True

    def get_input(self, index: int) -> Any:
        """The input as it was set, read-only, or None."""
        return self._given().get(_in_range(index, len(self._executor._stage_inputs()), "input"))

    def set_node_input(self, node: Any, index: int, value: Any) -> None:
        """Makes this node alone read `value`."""
        found = self._graph().find_watched(node)
        edge = found.inputs[_in_range(index, len(found.inputs), "input")]
        if edge is None:
            raise IndexError(f"input {index} of {found} is absent")
        value = _snapshot(TensorInfo(f"{found.name}[{index}]", edge.dtype, edge.shape), value)
        with self._changed:
            self._check_idle()
            self._replaced[found, index], self._is_stale = value, True

    def set_output(self, node: Any, index: int, value: Any) -> None:
        """Stores it. Unless the node is then marked done, running it overwrites this."""
        found = self._graph().find_watched(node)
        edge = found.outputs[_in_range(index, len(found.outputs), "output")]
        label = f"output {index} of {found}"
        value = _snapshot(TensorInfo(label, edge.dtype, edge.shape), value)
        with self._changed:
            self._check_idle()
            if self._run is None or self._is_stale:
                self._unwritten[edge] = value, label
            else:
                kept_values.write(self._run, edge, value, label)
            self._present.add(edge)

    def get_output(self, node: Any, index: int = 0) -> Any:
        """A copy of what the node gave, or None if it hasn't yet."""
        found = self._graph().find_watched(node)
        with self._changed:
            return self._read(found.outputs[_in_range(index, len(found.outputs), "output")])

    def get_outputs(self) -> list[Any]:
        graph = self._graph()
        with self._changed:
            outputs = [edge for _, edge in graph.dag.outputs]
            awaited = (edge for edge in outputs if edge in graph.producers)
            if not self._has_run or not self._present.issuperset(awaited):
                raise StateError("there are no outputs until run() has made them")
            return [*map(self._read, outputs)]

    def get_node_state(self, node: Any) -> NodeState:
        graph = self._graph()
        found = graph.find_watched(node)
        with self._changed:
            inputs = [
                self._replaced.get((found, i), self._read(e)) for i, e in enumerate(found.inputs)
            ]
            counts = self._firings.get(found, 0), 0
            if self._run is not None:
                for task, worker in enumerate(self._run.plan.report.nodes):
                    if worker.origin is found and worker.op is LOOP:
                        counts = self._run.frame_counts(task) or counts
            outputs = [*map(self._read, found.outputs)]
            return NodeState(
                found.name, graph.group_of(found), found in self._done, inputs, outputs, *counts
            )

    # Latches

    def node_done(self, node: Any) -> None:
        """Wakes those that wait for it, and makes `run` skip it. Ignored after an error."""
        found = self._graph().find_watched(node)
        with self._changed:
            if not self._errors:
                self._done.add(found)
                self._changed.notify_all()

    def reset_context(self, node: Any) -> None:
        """Undoes its being done, and no other node's."""
        found = self._graph().find_watched(node)
        with self._changed:
            self._done.discard(found)

    def await_node(self, node: Any, timeout: float | None = None) -> None:
        """Blocks until the node is done. Raises TimeoutError, or Cancelled after an error."""
        found = self._graph().find_watched(node)
        timeout = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
        with self._changed:
            # A reset right after the wake-up must not hide what caused it.
            errors, done = self._errors, self._done
            if not self._changed.wait_for(
                lambda: errors or found in done or found in self._done or self._errors, timeout
            ):
                raise TimeoutError(f"{found} wasn't done within {timeout} s")
            if errors or (found not in done and self._errors):
                raise self._cancelled((errors or self._errors)[0])

    def on_error(self, exception: BaseException) -> None:
        """Stops the run and wakes every waiter, until `reset`. The first error is the cause."""
        if not isinstance(exception, BaseException):
            raise TypeError(f"expected an exception, got {exception!r}")
        self._given()
        with self._changed:
            self._errors.append(exception)
            self.execution_context.error = self._errors[0]
            if self._run is not None:
                self._run.cancel()
            self._changed.notify_all()

    # Groups

    def set_group(self, group: int) -> None:
        self._group = operator.index(group)

    def schedule_group(self, node: Any) -> int:
        """-1 until `set_group` says that the run is staged, and then the node's group."""
        graph = self._graph()
        found = graph.find(node)
        return -1 if self._group == -1 else graph.group_of(found)

    def run(self, group: int | None = None) -> None:
        """Runs the nodes of one group, numbered from 0, or of all, but for those that are done."""
        graph = self._graph()
        if group is not None:
            _in_range(group, graph.group_count, "group")
        with self._changed:
            self._check_idle()
            if self._errors:
                raise self._cancelled(self._errors[0])
            chosen = [
                n
                for n in graph.dag.nodes
                if n not in self._done and group in (None, graph.group_of(n))
            ]
            self._check_ready(graph, chosen)
            run = self._staged(graph)
            self._is_running = self._has_run = True
        try:
            self._advance(graph, run, chosen)
        except BaseException as error:
            was_cancelled = isinstance(error, Cancelled) and self._errors
            self.on_error(error)
            if was_cancelled:
                raise self._cancelled(self._errors[0]) from self._errors[0]
            raise
        finally:
            self._is_running = False

    def _advance(self, graph: WatchedGraph, run: StagedRun, chosen: list[Node]) -> None:
        report, wanted = run.plan.report, {*chosen}
        origins = [worker.origin for worker in report.nodes]
        last_tasks = {node: task for task, node in enumerate(origins)}
        subscribers = Observer(self._executor._subscribers, report)
        started: set[Node] = set()
        current: int | None = None  # the task under way

        def finish(nodes: Iterable[Node]) -> None:
            with self._changed:
                for node in nodes:
                    self._done.add(node)
                    self._present.update(node.outputs)
                    self._firings[node] = self._firings.get(node, 0) + 1
                self._changed.notify_all()

        def may_start(node: Node) -> bool:
            with self._changed:
                if self._errors:
                    raise Cancelled
                if node in wanted and node not in started and node in self._done:
                    # It was marked during the run.
                    wanted.remove(node)
                    self._check_ready(graph, [n for n in chosen if n not in self._done])
                if node in wanted:
                    started.add(node)
                    self._present.difference_update(node.outputs)  # nobody reads them half made
                return node in wanted

        def observe(task: int, finished: bool) -> bool:
            nonlocal current
            node = origins[task]
            if not finished and not may_start(node):
                return True
            current = None if finished else task
            subscribers.task_event(task, finished)
            if finished and task == last_tasks[node]:
                finish([node])
            return False

        # These have nothing to compute: they are constant, empty, or part of another's task.
        finish(node for node in chosen if node not in last_tasks and node in graph.watched)
        subscribers.run_started()
        try:
            run.advance(observe)
        except BaseException as error:
            subscribers.error = error if current is None else None
            raise subscribers.run_failed(current or 0, error) from error.__cause__
        finish(
            [
                node
                for node in chosen
                if node in wanted and node not in self._done and node not in started
            ]
        )
        subscribers.run_ended()

    def _check_ready(self, graph: WatchedGraph, chosen: list[Node]) -> None:
        wanted, given = {*chosen}, self._executor._stage_graph(self._given())[1]
        unset = {
            edge: name for i, (name, edge) in enumerate(graph.dag.inputs.items()) if i not in given
        }
        needed = [edge for edge in unset if not is_static(edge.shape)]
        needed += [edge for _, edge in graph.dag.outputs]
        for node in chosen:
            inputs = [e for i, e in enumerate(node.inputs) if (node, i) not in self._replaced]
            needed += inputs
            for edge in (*inputs, *node.after):
                producer = graph.producers.get(edge)
                if producer is None or producer in wanted:
                    continue
                if producer not in self._done:
                    raise StateError(f"{node} waits for {producer}, whose group hasn't run")
                if edge in inputs and edge not in self._present:
                    raise StateError(f"{producer} is marked done, but its output was not set")
        for edge in needed:
            if edge in unset:
                raise InputError(f"input {unset[edge]!r} is not set")

    def _staged(self, graph: WatchedGraph) -> StagedRun:
        """The native run. New inputs may need another plan, to which the values then move."""
        if self._run is not None and not self._is_stale:
            return self._run
        given = self._executor._stage_graph(self._given())[1]
        inputs = [
            given[i]
            if i in given
            else None
            if edge.dtype.hasobject
            else np.zeros(edge.sizes, edge.dtype)
            for i, edge in enumerate(graph.dag.inputs.values())
        ]
        key = graph, *self._replaced
        if key not in self._variants:
            edges = {(n, i): Edge(n.inputs[i].dtype, n.inputs[i].shape) for n, i in self._replaced}
            self._variants = {key: Executor(graph.variant(edges), self._executor._options)}
        variant = self._variants[key]
        prepared = variant._inputs((*inputs, *self._replaced.values()), {})
        run = StagedRun(variant._plan_for(prepared), prepared)
        values = {}
        if self._run is not None:
            self._present = {
                e for e in self._present if graph.producers[e] in self._done or e in self._unwritten
            }
            for edge in self._present & self._run.plan.report.kept.keys():
                if kept_values.is_computed(run, edge):
                    values[edge] = self._read(edge), f"the result of {graph.producers[edge]}"
        for edge, (value, label) in (values | self._unwritten).items():
            kept_values.write(run, edge, value, label)
        if self._run is not None:
            self._run.give_back()
        self._run, self._is_stale, self._unwritten = run, False, {}
        return run

    def _read(self, edge: Edge | None) -> Any:
        graph = self._graph()
        if edge in self._unwritten:
            return self._unwritten[edge][0]
        if (
            edge is None
            or self._run is None
            or (edge in graph.producers and edge not in self._present)
        ):
            return None
        return kept_values.read(self._run, edge)

    def _graph(self) -> WatchedGraph:
        with self._changed:
            dag = self._executor._stage_graph(self._given())[0]
            if self._watched is None or self._watched.dag is not dag:
                if self._has_run or self._done or self._present or self._replaced:
                    raise StateError("these inputs give the function other nodes; reset() first")
                self._watched = WatchedGraph(dag, self._watch)
            return self._watched

    def _given(self) -> dict[int, Any]:
        if self._inputs is None:
            raise StateError("call init() first")
        return self._inputs

    def _check_idle(self) -> None:
        if self._is_running:
            raise StateError("this SubgraphContext is running")

    def _cancelled(self, cause: BaseException) -> Cancelled:
        at_end = self.execution_context.end_of_sequence
        error = Cancelled("end of sequence" if at_end else f"the run was stopped by {cause!r}")
        error.__cause__ = cause
        return error
