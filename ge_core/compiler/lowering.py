"""Has the engines turn a specialised graph into tasks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ge_core.core._plan import Plan
from ge_core.engines.base import Mode, RunContext, TaskDef
from ge_core.engines.driver import Drafts, choose_and_size, tasks_of, updated_tasks
from ge_core.engines.registry import ENGINES
from ge_core.engines.steps import copy_task
from ge_core.graph import verifier
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.operator import NO_ATTRS
from ge_core.graph.symbols import Symbols
from ge_core.graph.types import BOOL, DType, Strides
from ge_core.graph.view import View
from ge_core.ops.fused import FusedGroup
from ge_core.ops.layout import IDENTITY

_COPY_ENGINE = "vector"
NO_HOMES: Mapping[int, Edge] = {}

# Plans the graph for one tile of a fused group. The strides are as `lower` takes them.
PlanTile = Callable[[Dag, Strides], Plan]


class Lowered(NamedTuple):
    tasks: list[TaskDef]
    nodes: list[Node]  # the node that each task is for


def _external(edge: Edge, position: int, strides: Strides) -> View:
    """The view of a call's input or output."""
    view = View.allocate(edge.dtype, edge.sizes)
    view.storage.external = position
    own = strides[position] if position < len(strides) else None
    return view if own is None else view.restrided(view.shape, own)


def _update(lowered: Lowered, drafts: Drafts, context: RunContext) -> None:
    updated = {node: iter(updated_tasks(node, draft, context)) for node, draft in drafts.items()}
    for index, node in enumerate(lowered.nodes):
        if node in updated:
            lowered.tasks[index] = next(updated[node])


def lower(
    dag: Dag,
    context: RunContext,
    mode: Mode,
    may_alias: bool,
    plan_tile: PlanTile,
    strides: Strides = (),
    symbols: Symbols | None = None,
    homes: Mapping[int, Edge] = NO_HOMES,
) -> Lowered:
    """Turns each node into tasks, in order, and adds the nodes that copy outputs to the graph.

    `strides` lists those of the inputs, then of the outputs. Any that it leaves out are in C order.
    `homes` maps the position of each output that shares an input's memory to that input.
    """
    lowered = tasks, nodes = Lowered([], [])
    for position, edge in enumerate(dag.inputs.values()):
        if edge.is_fixed:
            edge.view = _external(edge, position, strides)
    own_bytes, bound = {*dag.kept.values(), *dag.bound}, dag.bound.keys()
    drafts: Drafts = {}
    for node in dag.nodes:
        if symbols is not None:
            symbols.reader = node
        # A view of a bound value would still be read after another value had taken its block.
        node.may_alias &= may_alias and (
            not own_bytes or (own_bytes.isdisjoint(node.outputs) and bound.isdisjoint(node.inputs))
        )
        engine, asked = choose_and_size(node), mode
        if type(node) is FusedGroup and node.tile_graphs:
            node.tile_plans = [plan_tile(*tile) for tile in node.tile_graphs]
            asked = Mode.FFTS_PLUS if mode is Mode.FFTS else mode
        for task in tasks_of(node, engine, context, asked, drafts):
            tasks.append(task)
            nodes.append(node)
    if symbols is not None:
        symbols.reader = None
    if drafts:
        _update(lowered, drafts, context)
    for edge, binding in dag.bound.items():
        edge.view.storage._binding = binding
    _deliver_outputs(dag, lowered, strides, homes)
    return lowered


def _copy_out(dag: Dag, lowered: Lowered, output: int, edge: Edge, target: View) -> Node:
    node = Node(IDENTITY, [edge], NO_ATTRS, f"output {dag.outputs[output][0] or output}")
    node.outputs, node.engine = [Edge(edge.dtype, edge.shape)], _COPY_ENGINE
    node.outputs[0].view, node.group = target, dag.nodes[-1].group if dag.nodes else 0
    dag.nodes.append(node)
    copy = ENGINES[_COPY_ENGINE].gen_mem_copy_task(1)
    lowered.tasks.append(copy_task([(edge.view, target)], copy))
    lowered.nodes.append(node)
    return node


def empty_edge(dtype: DType) -> Edge:
    edge = Edge(dtype, (0,))
    edge.view = View.allocate(dtype, (0,))
    return edge


def _completion(node: Node) -> Edge:
    """An edge by which to wait for a lowered node. A node with no outputs is given an empty one."""
    node.outputs = node.outputs or [empty_edge(BOOL)]
    return node.outputs[0]


def _deliver_outputs(
    dag: Dag, lowered: Lowered, strides: Strides, homes: Mapping[int, Edge]
) -> None:
    """Has each output's producer write the caller's array if it can, and else adds a copy."""
    homeward, home_storages = {}, {edge.view.storage for edge in homes.values()}
    for output, (_, edge) in enumerate(dag.outputs):
        if not edge.is_fixed:
            continue
        view, target = edge.view, _external(edge, len(dag.inputs) + output, strides)
        if output in homes:
            if not (view.storage is homes[output].view.storage and view.is_whole):
                homeward[output] = edge
        elif (
            view.storage.in_arena
            and edge not in dag.bound
            and view.is_whole
            and target.is_contiguous
        ):
            view.storage.external = target.storage.external
        elif view.size:
            _copy_out(dag, lowered, output, edge, target)
    for output, edge in homeward.items():
        if edge.view.storage in home_storages:  # which is about to be overwritten
            staged = View.allocate(edge.dtype, edge.sizes)
            homeward[output] = _copy_out(dag, lowered, output, edge, staged).outputs[0]
    # The inputs are overwritten only when every other node has read them.
    everything = [*map(_completion, dag.nodes)] if homeward else []
    for output, edge in homeward.items():
        _copy_out(dag, lowered, output, edge, homes[output].view).after = everything


def verify_tasks(dag: Dag, lowered: Lowered) -> None:
    """As `verify`, for a lowered graph and its tasks. It does nothing outside the tests."""
    verifier.verify(dag, verifier.Level.LOWERED, "lowering")
    for task, node in zip(*lowered, strict=True) if verifier.is_enabled else ():
        for operand in (*task.inputs, *task.outputs, *task.workspace):
            if type(operand) is View:
                verifier.check_bounds(operand, node)
        writes = (operand.storage for operand in task.outputs if type(operand) is View)
        verifier.require(all(s.data is None for s in writes), node, "writes a constant")
