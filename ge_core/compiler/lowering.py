"""Has the engines turn a specialised graph into tasks."""

from __future__ import annotations

from typing import NamedTuple

from ge_core.engines.base import Mode, RunContext, TaskDef
from ge_core.engines.driver import complete_tasks, size_node
from ge_core.engines.registry import ENGINES, engine_for
from ge_core.engines.steps import copy_task
from ge_core.errors import GraphError
from ge_core.graph.ir import Dag, Edge, Node, rejection
from ge_core.graph.view import View
from ge_core.ops.layout import IDENTITY

_COPY_ENGINE = "vector"


class Lowered(NamedTuple):
    tasks: list[TaskDef]
    # For each task:
    nodes: list[Node]
    engines: list[str]


def _external(edge: Edge, position: int) -> View:
    view = View.allocate(edge.dtype, edge.sizes)
    view.storage.external = position
    return view


def lower(dag: Dag, context: RunContext, may_alias: bool) -> Lowered:
    """The tasks are in the order of the nodes, to which it adds those that copy outputs."""
    lowered = tasks, nodes, engines = Lowered([], [], [])
    for position, edge in enumerate(dag.inputs.values()):
        if not edge.is_owned:
            edge.view = _external(edge, position)
    mode, kept = Mode.NORMAL, {*dag.kept.values()}
    for node in dag.nodes:
        node.may_alias = may_alias and (not kept or kept.isdisjoint(node.outputs))
        name, engine = engine_for(node)
        try:
            size_node(node, engine)
            made = complete_tasks(node, engine.generate_task(node, context, mode), context)
        except GraphError as error:
            raise rejection(node, error) from error.__cause__
        for task in made:
            tasks.append(task)
            nodes.append(node)
            engines.append(name)

    for position, (name, edge) in enumerate(dag.outputs, len(dag.inputs)):
        if edge.is_owned:
            continue
        view = edge.view
        whole = view.offset == 0 and view.size * view.dtype.itemsize == view.storage.nbytes
        if view.storage.in_arena and whole and view.is_contiguous:
            view.storage.external = position  # its producer writes the caller's array
        elif view.size:
            node = Node(IDENTITY, [edge], {}, f"output {name}")
            node.outputs = [Edge(edge.dtype, edge.shape)]
            dag.nodes.append(node)
            copy = ENGINES[_COPY_ENGINE].gen_mem_copy_task(1)
            tasks.append(copy_task([(view, _external(edge, position))], copy))
            nodes.append(node)
            engines.append(_COPY_ENGINE)
    return lowered
