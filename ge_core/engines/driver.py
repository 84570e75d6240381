"""Takes one node through its engine's hooks, and checks and completes what they give."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from ge_core.engines.base import Kernel, Mode, OpsKernelBuilder, RunContext, TaskDef
from ge_core.engines.native.kernel import NativeCall, NativeKernel
from ge_core.engines.python import tensor_task
from ge_core.engines.registry import engine_for
from ge_core.engines.steps import Steps
from ge_core.errors import GraphError
from ge_core.graph.edge import ObjectConstant
from ge_core.graph.ir import Node, rejection
from ge_core.graph.operator import Kind
from ge_core.graph.types import byte_count
from ge_core.graph.view import View

Drafts = dict[Node, Sequence[TaskDef]]

_NO_UPDATE = OpsKernelBuilder.update_task


def _sliced(node: Node, engine: OpsKernelBuilder, context: RunContext, mode: Mode) -> Any:
    """Asks a user's engine for slices, and again for plain tasks if it gives none."""
    with contextlib.suppress(NotImplementedError):
        if tasks := engine.generate_task(node, context, mode):
            return tasks
    return engine.generate_task(node, context, Mode.NORMAL)


def choose_and_size(node: Node) -> OpsKernelBuilder:
    """Chooses the node's engine, has it give each fixed output a view, and returns it."""
    engine = engine_for(node)
    try:
        engine.calc_op_running_param(node)
        for edge in node.outputs:
            if edge.is_fixed and not edge.is_placed:
                _allocate_outputs(node)
    except GraphError as error:
        raise rejection(node, error) from error.__cause__
    return engine


def tasks_of(
    node: Node, engine: OpsKernelBuilder, context: RunContext, mode: Mode, drafts: Drafts
) -> Sequence[TaskDef]:
    """Asks the engine for the tasks of a node that it has sized. `drafts` collects the tasks that
    their engine may still update."""
    try:
        if mode and node.op.from_user and node.op.kind is not Kind.CALL:
            tasks = _sliced(node, engine, context, mode)
        else:
            tasks = engine.generate_task(node, context, mode)
        completed = complete_tasks(node, tasks, context)
    except GraphError as error:
        raise rejection(node, error) from error.__cause__
    if type(engine).update_task is not _NO_UPDATE and tasks:
        drafts[node] = tasks
    return completed


def updated_tasks(node: Node, draft: Sequence[TaskDef], context: RunContext) -> Sequence[TaskDef]:
    tasks = [*draft]
    try:
        engine_for(node).update_task(node, tasks)
        if len(tasks) != len(draft):
            raise GraphError(f"update_task changed its {len(draft)} tasks to {len(tasks)}")
        return complete_tasks(node, tasks, context)
    except GraphError as error:
        raise rejection(node, error) from error.__cause__


def _allocate_outputs(node: Node) -> None:
    """Gives the outputs their views, for an engine that recorded at most their byte counts."""
    edges = [edge for edge in node.outputs if edge.is_fixed]
    for edge in edges:
        edge.view = View.allocate(edge.dtype, edge.sizes)
    storages = [edge.view.storage for edge in edges]
    sizes: Any = node.output_bytes
    if sizes is not None:
        if not isinstance(sizes, list | tuple) or len(sizes) != len(storages):
            raise GraphError(f"output_bytes must list {len(storages)} sizes, not {sizes!r}")
        for storage, size in zip(storages, sizes, strict=True):
            if byte_count(size, "an output") < storage.nbytes:
                raise GraphError(f"its engine gave {size} bytes to an output of {storage.nbytes}")
            storage.nbytes = int(size)
    node.output_bytes = [storage.nbytes for storage in storages]


def complete_tasks(node: Node, tasks: Any, context: RunContext) -> Sequence[TaskDef]:
    """Gives users' kernels the node's operands and workspace."""
    if not isinstance(tasks, list | tuple):
        raise GraphError(f"its engine must give a list of TaskDefs, not {tasks!r}")
    if not tasks and node.op.from_user and any(node.output_bytes or ()):
        raise GraphError("its engine gave no task, so nothing would write its outputs")
    for task in tasks:
        if type(task) is not TaskDef or type(task.kernel) is not Kernel:
            return _with_operands(node, tasks, context)
    return tasks


def _with_operands(node: Node, tasks: Sequence[Any], context: RunContext) -> list[TaskDef]:
    """Turns the TaskDefs of a user's engine into complete tasks, with operands and workspace."""
    steps = Steps(context)
    inputs = steps.operands(node.inputs) if node.inputs else ()
    outputs = () if node.op.object_result is not None else [edge.view for edge in node.outputs]
    size = node.workspace_bytes and byte_count(node.workspace_bytes, "workspace_bytes")
    workspace = (View.workspace(size),) if size else ()
    for position, task in enumerate(tasks):
        if not isinstance(task, TaskDef) or task.inputs or task.outputs:
            raise GraphError(f"expected TaskDef(kernel) or TaskDef(kernel, params=), not {task!r}")
        kernel, params = task.kernel, task.params
        if isinstance(kernel, NativeKernel):
            is_own = isinstance(node, NativeCall) and kernel is node.kernel
            if not is_own and kernel._workspace_bytes(node.inputs) > size:
                raise GraphError(f"{kernel!r} needs more workspace than its engine recorded")
            params = kernel._user_data if params is None else _as_bytes(params)
            code = kernel._bind(node.inputs, outputs, bool(size), node.attrs)
            # The first task can't be concurrent, since it follows the copies of its inputs.
            concurrent = bool(task.concurrent) and position > 0
            steps.add(TaskDef(code, inputs, outputs, params, workspace, math.inf, concurrent))
        elif callable(kernel) and params is None:
            present = iter(inputs)
            given = [ObjectConstant(None) if x is None else next(present) for x in node.inputs]
            steps.add(tensor_task(node, kernel, given, several=len(outputs) > 1))
        else:
            raise GraphError(f"a task is a NativeKernel, or a function with no params: {task!r}")
    return steps.tasks


def _as_bytes(params: Any) -> bytes:
    try:
        return memoryview(params).tobytes()
    except TypeError:
        raise GraphError(f"a task's params are bytes, not {type(params).__name__}") from None
