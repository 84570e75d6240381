"""Lets a plan write a caller's array where it lies. Each write first saves what was there."""

from __future__ import annotations

from collections.abc import Mapping

from ge_core.compiler.in_place import updates_of
from ge_core.compiler.lowering import Lowered
from ge_core.core._undo import KERNELS, UndoLog
from ge_core.engines.base import Kernel, TaskDef
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.sizes import highest, is_surely, lowest
from ge_core.graph.view import Storage, View, iteration_space
from ge_core.kernels import _movement
from ge_core.ops.control import Control

Logs = Mapping[int, UndoLog]  # by the position of an input
NO_LOGS: Logs = {}
_SAVE_VIEWS, _SAVE_ROWS = (
    Kernel("save", KERNELS[name], can_fail=True) for name in ("save_views", "save_rows")
)


def _is_part(edge: Edge | None, whole: Edge) -> bool:
    return edge is not None and edge.is_fixed and highest(edge.nbytes) < lowest(whole.nbytes)


def logged_edges(dag: Dag, logs: Logs) -> dict[Edge | None, UndoLog]:
    """The edges that may turn out to be a caller's whole array, each with that array's log. Bodies
    are planned before it is known which do."""
    inputs = [*dag.inputs.values()] if logs else []
    homes: dict[Edge | None, int] = {inputs[position]: position for position in logs}
    for node in dag.nodes if logs else ():
        views = dict.fromkeys(range(len(node.outputs)), 0)
        for output, position in (updates_of(node) if node.op.views is None else views).items():
            if node.inputs[position] in homes:
                homes[node.outputs[output]] = homes[node.inputs[position]]
    return {edge: logs[home] for edge, home in homes.items() if not _is_part(edge, inputs[home])}


def logs_of_bodies(node: Control, logged: Mapping[Edge | None, UndoLog]) -> Logs:
    """The logs of a body's inputs, by position. Those inputs are its node's, less the first."""
    return {
        i - 1: logged[node.inputs[i]] for i in node.updates.values() if node.inputs[i] in logged
    }


def written_in_place(dag: Dag, logs: Mapping[int, UndoLog]) -> dict[int, Edge]:
    """Maps the position of each output that overwrites its log's input to that input."""
    inputs = [*dag.inputs.values()] if logs else []
    homes: dict[Edge | None, Edge] = {inputs[x.position]: inputs[x.position] for x in logs.values()}
    for node in dag.nodes if logs else ():
        pairs = {
            i: position for i, position in updates_of(node).items() if position in node.overwrites
        }
        if node.op.views is not None and node.has_fixed_operands:
            pairs = {0: 0} if is_surely(node.input(0).nbytes, node.outputs[0].nbytes) else {}
        for output, position in pairs.items():
            if node.inputs[position] in homes:
                homes[node.outputs[output]] = homes[node.inputs[position]]
    ends = ((output, dag.outputs[output][1], inputs[log.position]) for output, log in logs.items())
    return {output: home for output, edge, home in ends if homes.get(edge) is home}


def _saving(task: TaskDef, logs: Mapping[Storage, UndoLog]) -> list[TaskDef]:
    """A list with the task that saves what `task` overwrites, or an empty list if it overwrites no
    caller's array. All the outputs of a task that writes in place lie in one array."""
    views = [x for x in task.outputs if type(x) is View and x.storage in logs]
    if not views:
        return []
    address = logs[views[0].storage].address
    if task.kernel.address == _movement.KERNELS["scatter"]:
        return [TaskDef(_SAVE_ROWS, [task.inputs[0], *views], (), address, (), task.cost)]
    merged = [iteration_space([view], view)[0] for view in views]
    return [TaskDef(_SAVE_VIEWS, merged, (), address, (), task.cost)]


def save_before_writes(dag: Dag, lowered: Lowered, logs: Logs) -> Lowered:
    inputs = [*dag.inputs.values()]
    by_storage = {inputs[position].view.storage: log for position, log in logs.items()}
    tasks, nodes, step_start = list[TaskDef](), [], 0
    for task, node in zip(*lowered, strict=True):
        step_start = step_start if task.concurrent else len(tasks)
        # The bodies of a branch or a loop save for themselves.
        saves = [] if node.bodies else _saving(task, by_storage)
        tasks[step_start:step_start] = saves
        step_start += len(saves)
        tasks.append(task)
        nodes += [node] * (len(saves) + 1)
    return Lowered(tasks, nodes)
