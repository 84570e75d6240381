"""A fused group: its members' own kernels, run on one tile after another.

The members are planned as a small graph for a tile's shape, whose arena is a TBuf. Tiles depend on
shapes and layouts alone, so the bits are the same however the tiles are shared among threads.
A group small enough to be one tile needs no loop, and is just its members' tasks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ge_core import tuning
from ge_core._chain import MAX_RANK
from ge_core.core._plan import Plan
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.control import FrameMaker
from ge_core.engines.driver import size_node
from ge_core.engines.numpy.loops import division_loop
from ge_core.engines.numpy.reduce import reduce_into
from ge_core.engines.recipes import Recipe, axes_like_inputs
from ge_core.engines.registry import engine_for
from ge_core.engines.slices import cut
from ge_core.engines.steps import Steps, scalar
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.memory import MemUtils, Position
from ge_core.graph.types import INT64, UINT8, Sizes, Strides
from ge_core.graph.view import View, iteration_space
from ge_core.kernels import _control, _tiles
from ge_core.ops.reduce import numpy_reduction, reduced_axes

# Plans a graph whose inputs, then outputs, have these strides.
PlanTile = Callable[[Dag, Strides], Plan]


class _Run(NamedTuple):
    """Equal tiles, one after another along an axis."""

    first: int  # counted in whole tiles
    tiles: int
    extent: int


def _closing(node: Node) -> Node | None:
    last: Node = node.attrs["members"][-1]
    return last if last.op.family in ("reduce", "mean") else None


def _shape(node: Node) -> Sizes:
    first: Node = node.attrs["members"][0]
    return first.outputs[0].sizes


def _widest(node: Node) -> int:
    members = node.attrs["members"]
    edges = (edge for member in members for edge in (member.inputs[0], *member.outputs))
    return int(max(edge.dtype.itemsize for edge in edges))


def is_tiled(node: Node) -> bool:
    shape = _shape(node)
    return math.prod(shape) * _widest(node) > tuning.UNTILED_BYTES and 2 * len(shape) <= MAX_RANK


def _is_streamed(node: Node) -> bool:
    """Whether its operands are too large to be in any cache."""
    return sum(edge.nbytes for edge in (*node.inputs, *node.outputs)) > tuning.STREAMED_BYTES


def _tile_shape(shape: Sizes, reduced: Sequence[int], room: int) -> list[int]:
    tile: list[int] = []
    folded = 1
    for axis, size in reversed([*enumerate(shape)]):
        limit = max(room, tuning.TILE_REDUCTION // folded) if axis in reduced else room
        # Nearly equal tiles, so that the odd ones at the end are worth their own pass.
        extent = -(-size // max(round(size / limit), 1))
        if not tile:
            extent = min(extent + -extent % 16, size)  # whole vectors
        # Alone, an element would be a scalar to NumPy, which has other loops for those.
        extent += size % extent == 1
        tile.append(extent)
        room, folded = max(room // extent, 1), folded * extent if axis in reduced else folded
    return tile[::-1]


def _runs(size: int, extent: int) -> list[_Run]:
    count, rest = divmod(size, extent)
    return [_Run(0, count, extent)] + [_Run(count, 1, rest)] * bool(rest)


def _tiled(view: View, steps: Sequence[int], region: Sequence[_Run]) -> View:
    """[tiles..., elements of one...]. `steps` are its elements in a whole tile, along each axis."""
    between = [stride * step for stride, step in zip(view.strides, steps, strict=True)]
    inside = [
        min(run.extent, step) if stride else 1
        for run, step, stride in zip(region, steps, view.strides, strict=True)
    ]
    shift = sum(run.first * stride for run, stride in zip(region, between, strict=True))
    counts = [run.tiles for run in region]
    return view.restrided([*counts, *inside], [*between, *view.strides], shift)


def _body(node: Node, views: Sequence[View], tile: Sizes, reduced: Sequence[int]) -> Dag:
    """The members, for one tile. `views` are the node's inputs and outputs in it."""
    dag, closing = Dag(), _closing(node)
    ends = zip((*node.inputs, *node.outputs), views, strict=True)
    copies = {edge: Edge(edge.dtype, view.shape) for edge, view in ends}
    dag.inputs = {str(position): copies[edge] for position, edge in enumerate(node.inputs)}
    dag.outputs = [("", copies[edge]) for edge in node.outputs]
    for member in node.attrs["members"]:
        copy = member.rewired([*map(copies.get, member.inputs)], (), member.name)
        copy.outputs = [copies.setdefault(edge, Edge(edge.dtype, tile)) for edge in member.outputs]
        if closing is not None and member is closing:
            copy.op, copy.attrs = (
                numpy_reduction(member.op.ufunc),
                {**member.attrs, "keepdims": True},
            )
            copy.inputs = [copy.inputs[0], dag.constant(np.array(reduced, INT64))]
        dag.nodes.append(copy)
    return dag


def _can_overwrite_inputs(node: Node) -> bool:
    """Whether, in each tile, only the last kernel writes a result."""
    last = node.attrs["members"][-1]
    is_one_loop = last.op.ufunc is None or len(last.inputs) == last.op.ufunc.nin
    return len(node.outputs) == 1 and _closing(node) is None and is_one_loop


def _tile_tasks(
    node: Node, steps: Steps, operands: Sequence[tuple[View, Sequence[int]]], reduced: Sequence[int]
) -> Iterator[TaskDef]:
    """Each operand comes with its steps. The first has the whole shape and a whole tile's."""
    (whole, tile), count = operands[0], len(node.inputs)
    rank, address = len(tile), _tiles.KERNELS["streamed_tiles" if _is_streamed(node) else "tiles"]
    for region in itertools.product(*map(_runs, whole.shape, tile)):
        views = [_tiled(*operand, region) for operand in operands]
        inside = [view.restrided(view.shape[rank:], view.strides[rank:]) for view in views]
        extents = tuple(run.extent for run in region)
        plan = node.kernel(_body(node, inside, extents, reduced), tuple(v.strides for v in inside))
        task = TaskDef(
            Kernel("tiles", address, plan.can_fail),
            views[:count],
            views[count:],
            FrameMaker(_control.Frame, [plan], 0),
            cost=plan.report.cost * math.prod(run.tiles for run in region),
            in_place=_can_overwrite_inputs(node) and not plan.can_fail,
        )
        for piece in cut(task, range(rank), steps.slice_count(task.cost)):
            scratch = View.workspace(plan.blueprint.arena_bytes)
            MemUtils.create_tbuf_config(Position.VEC_CALC).bind_tensors(scratch.storage)
            yield piece._replace(workspace=[scratch])


def _in_tiles(node: Node, steps: Steps) -> None:
    shape, closing = _shape(node), _closing(node)
    views = [edge.view for edge in (*node.inputs, *node.outputs)]
    if closing is not None:
        axes = reduced_axes(closing.inputs, closing.attrs)
        views[-1] = views[-1].flattened(*(1 if i in axes else n for i, n in enumerate(shape)))
    order = axes_like_inputs(node, shape)
    views = iteration_space(
        [view.broadcast(shape) for view in views], View.allocate(UINT8, shape, order)
    )
    total, shape = views[-1], views[-1].shape
    reduced = [axis for axis, stride in enumerate(total.strides) if not stride]
    tile_bytes = tuning.STREAMED_TILE_BYTES if _is_streamed(node) else tuning.TILE_BYTES
    tile = _tile_shape(shape, reduced, tile_bytes // _widest(node))
    operands = [(view, tile) for view in views]

    # A reduction that spans tiles leaves a result for each, and those are reduced in their turn.
    counts = [-(-n // tile[axis]) if axis in reduced else n for axis, n in enumerate(shape)]
    spans_tiles = any(counts[axis] > 1 for axis in reduced)
    if spans_tiles:
        partial = View.allocate(total.dtype, tuple(counts))
        operands[-1] = partial, [1 if axis in reduced else n for axis, n in enumerate(tile)]
    steps.add_concurrent(_tile_tasks(node, steps, operands, reduced))
    if closing is not None:
        assert closing.op.ufunc is not None
        out = node.outputs[-1].view
        if spans_tiles:
            stretched = total.restrided(counts, total.strides)
            reduce_into(steps, closing.op.ufunc, partial, out, stretched)
        if closing.op.family == "mean":
            count = scalar(math.prod(shape) // out.size, out.dtype)
            steps.map(division_loop(out.dtype), [out, count], [out])


def _size(node: Node) -> None:
    if not is_tiled(node):
        engines = {}
        for member in node.attrs["members"]:
            engines[member] = engine_for(member)[1]
            size_node(member, engines[member])
        node.attrs = {**node.attrs, "engines": engines}
        return
    order, closing = axes_like_inputs(node, _shape(node)), _closing(node)
    for edge in node.outputs:
        is_reduced = closing is not None and edge in closing.outputs
        edge.view = View.allocate(edge.dtype, edge.sizes, None if is_reduced else order)


def _emit(node: Node, steps: Steps) -> None:
    if is_tiled(node):
        return _in_tiles(node, steps)
    task_members: list[Node] = []
    for member, engine in node.attrs["engines"].items():
        tasks = engine.generate_task(member, steps.context, steps.mode)
        steps.tasks += tasks
        task_members += [member] * len(tasks)
    node.attrs = {**node.attrs, "task_members": task_members}
    return None


RECIPES = {"fused": Recipe(_emit, size=_size)}
