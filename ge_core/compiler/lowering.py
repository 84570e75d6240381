"""Has the engines turn a specialised graph into tasks, and finds what each task waits for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ge_core.engines.base import Mode, OpsKernelBuilder, RunContext, TaskDef
from ge_core.engines.registry import engine_for
from ge_core.engines.steps import copy_task
from ge_core.errors import GraphError
from ge_core.graph.ir import Dag, Edge, Node, rejection
from ge_core.graph.types import is_static
from ge_core.graph.view import View
from ge_core.ops.layout import IDENTITY


class Lowered(NamedTuple):
    tasks: list[TaskDef]
    # For each task:
    nodes: list[Node]
    engines: list[str]
    # Task `sources[i]` runs before task `targets[i]`.
    sources: list[int]
    targets: list[int]


def size_node(node: Node) -> tuple[str, OpsKernelBuilder]:
    """Picks the node's engine, which gives each output its view."""
    for edge in node.outputs:
        if not is_static(edge.shape):
            raise rejection(node, "its output's shape depends on values known only at run time")
    name, engine = engine_for(node)
    engine.calc_op_running_param(node)
    return name, engine


def _external(edge: Edge, position: int) -> View:
    view = View.allocate(edge.dtype, edge.sizes)
    view.storage.external = position
    return view


def lower(dag: Dag, context: RunContext, may_alias: bool) -> Lowered:
    lowered = Lowered([], [], [], [], [])
    ready_after: dict[Edge, Iterable[int]] = {}

    def append(node: Node, engine: str, tasks: Iterable[TaskDef]) -> None:
        awaited = [task for edge in node.inputs for task in ready_after.get(edge, ())]
        for task in tasks:
            index = len(lowered.tasks)
            lowered.sources.extend(awaited)
            lowered.targets.extend([index] * len(awaited))
            lowered.tasks.append(task)
            lowered.nodes.append(node)
            lowered.engines.append(engine)
            awaited = [index]
        for edge in node.outputs:
            ready_after[edge] = awaited if len(awaited) < 2 else set(awaited)

    for position, edge in enumerate(dag.inputs.values()):
        edge.view = _external(edge, position)
    for node in dag.nodes:
        node.may_alias = may_alias
        name, engine = size_node(node)
        try:
            append(node, name, engine.generate_task(node, context, Mode.NORMAL))
        except GraphError as error:
            raise rejection(node, error) from None

    for position, (name, edge) in enumerate(dag.outputs, len(dag.inputs)):
        view = edge.view
        whole = view.offset == 0 and view.size * view.dtype.itemsize == view.storage.nbytes
        if view.storage.in_arena and whole and view.is_contiguous:
            view.storage.external = position  # its producer writes the caller's array
        elif view.size:
            task = copy_task([(view, _external(edge, position))])
            result = Edge(edge.dtype, edge.shape)
            append(Node(IDENTITY, [edge], {}, [result], f"output {name}"), "vector", [task])
    return lowered
