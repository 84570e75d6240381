"""Has the engines turn a specialised graph into tasks."""

from __future__ import annotations

from typing import Any, NamedTuple

from ge_core.engines.base import Mode, RunContext, TaskDef
from ge_core.engines.driver import lower_node, updated_tasks
from ge_core.engines.registry import ENGINES
from ge_core.engines.steps import copy_task
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.types import Strides
from ge_core.graph.view import View
from ge_core.ops.elementwise import FUSED
from ge_core.ops.layout import IDENTITY

_COPY_ENGINE = "vector"


class Lowered(NamedTuple):
    tasks: list[TaskDef]
    # For each task:
    nodes: list[Node]
    engines: list[str]


def _external(edge: Edge, position: int, strides: Strides) -> View:
    view = View.allocate(edge.dtype, edge.sizes)
    view.storage.external = position
    own = strides[position] if position < len(strides) else None
    return view if own is None else view.restrided(view.shape, own)


def _update(lowered: Lowered, drafts: dict[Node, Any], context: RunContext) -> None:
    updated = {node: iter(updated_tasks(node, draft, context)) for node, draft in drafts.items()}
    for index, node in enumerate(lowered.nodes):
        if node in updated:
            lowered.tasks[index] = next(updated[node])


def lower(
    dag: Dag, context: RunContext, mode: Mode, may_alias: bool, strides: Strides = ()
) -> Lowered:
    """The tasks are in the order of the nodes, to which it adds those that copy outputs.

    `strides` lists those of the inputs, then of the outputs. Any that it leaves out are in C order.
    """
    lowered = tasks, nodes, engines = Lowered([], [], [])
    for position, edge in enumerate(dag.inputs.values()):
        if not edge.is_owned:
            edge.view = _external(edge, position, strides)
    own, bound = {*dag.kept.values(), *dag.bound}, dag.bound
    drafts: dict[Node, Any] = {}
    for node in dag.nodes:
        # A view of a bound value would outlast its turn in the block.
        node.may_alias = may_alias and (
            not own or (own.isdisjoint(node.outputs) and bound.keys().isdisjoint(node.inputs))
        )
        asked = Mode.FFTS_PLUS if node.op is FUSED and mode else mode
        name, made = lower_node(node, context, asked, drafts)
        for task in made:
            tasks.append(task)
            nodes.append(node)
            engines.append(name)
    if drafts:
        _update(lowered, drafts, context)
    for edge, binding in bound.items():
        edge.view.storage._binding = binding

    for position, (name, edge) in enumerate(dag.outputs, len(dag.inputs)):
        if edge.is_owned:
            continue
        view, target = edge.view, _external(edge, position, strides)
        whole = view.offset == 0 and view.size * view.dtype.itemsize == view.storage.nbytes
        is_free = view.storage.in_arena and edge not in bound
        if is_free and whole and view.is_contiguous and target.is_contiguous:
            view.storage.external = position  # its producer writes the caller's array
        elif view.size:
            node = Node(IDENTITY, [edge], {}, f"output {name or position - len(dag.inputs)}")
            node.outputs, node.group = [Edge(edge.dtype, edge.shape)], _last_group(dag)
            node.outputs[0].view = target
            dag.nodes.append(node)
            copy = ENGINES[_COPY_ENGINE].gen_mem_copy_task(1)
            tasks.append(copy_task([(view, target)], copy))
            nodes.append(node)
            engines.append(_COPY_ENGINE)
    return lowered


def _last_group(dag: Dag) -> int:
    return dag.nodes[-1].group if dag.nodes else 0
