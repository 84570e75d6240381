"""A fused group: its members' own kernels, run on one tile after another.

The members are planned as a small graph for a tile's shape, whose arena is a TBuf. Tiles depend on
shapes and layouts alone, so the bits are the same however the tiles are shared among threads.
A group small enough to be one tile needs no loop, and is just its members' tasks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ge_core import tuning
from ge_core._chain import MAX_RANK
from ge_core.engines.base import Kernel, Mode, TaskDef
from ge_core.engines.control import FrameMaker
from ge_core.engines.costs import cost_of
from ge_core.engines.driver import choose_and_size
from ge_core.engines.numpy.loops import division_loop
from ge_core.engines.numpy.reduce import reduce_into, rounds
from ge_core.engines.recipes import Recipe, Recipes, axes_like_inputs
from ge_core.engines.registry import ENGINES
from ge_core.engines.slices import cut
from ge_core.engines.steps import Steps
from ge_core.engines.vector.tiles import Run, runs, tile_count, tile_shape
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.memory import MemUtils, Position
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import Size, highest, is_above
from ge_core.graph.types import INT64, UINT8, Sizes, Strides
from ge_core.graph.view import View, iteration_space
from ge_core.kernels import _control, _tiles
from ge_core.ops.fused import FUSED, FusedGroup
from ge_core.ops.reduce import numpy_reduction, reduced_axes

_WIDEST_ITEM = np.dtype(np.complex128).itemsize


class _Tiling(NamedTuple):
    """How a group's iteration space is cut."""

    # Each input and output over the whole space. If a reduction spans tiles, the last is a buffer
    # of partial results, one for each tile.
    operands: Sequence[View]
    tile: Sequence[int]
    reduced: Sequence[int]  # axes
    total: View  # the last output, over the whole space

    def regions(self) -> Iterator[tuple[Sequence[Run], list[View]]]:
        """Each set of equal tiles, and the operands there, as [tiles..., elements of one...]."""
        *others, last = self.operands
        spans = () if last is self.total else self.reduced
        last_steps = [1 if axis in spans else n for axis, n in enumerate(self.tile)]
        for region in itertools.product(*map(runs, self.total.shape, self.tile)):
            views = [_tiled(view, self.tile, region) for view in others]
            yield region, [*views, _tiled(last, last_steps, region)]


def _shape(group: FusedGroup) -> Sizes:
    return group.members[0].outputs[0].sizes


def _widest(group: FusedGroup) -> int:
    edges = [edge for member in group.members for edge in (member.input(0), *member.outputs)]
    return max([edge.dtype.itemsize for edge in edges])


def _rounds(group: FusedGroup) -> bool:
    """Whether the group ends in a reduction whose rounding depends on its tiles. Each choice of
    tiles must then be guarded exactly."""
    last = group.reduction
    return last is not None and rounds(last.op.ufunc, last.outputs[0].dtype)


def _is_large(group: FusedGroup) -> bool:
    shape = _shape(group)
    size = math.prod(shape)
    if highest(size) * _WIDEST_ITEM <= tuning.UNTILED_BYTES or 2 * len(shape) > MAX_RANK:
        return False
    nbytes = size * _widest(group)
    if type(size) is not Size or _rounds(group):
        return nbytes > tuning.UNTILED_BYTES
    # Tiles serve every size well, but take longer to plan.
    return is_above(nbytes, tuning.TILE_BYTES, tuning.UNTILED_GROWTH)


def _is_streamed(group: FusedGroup) -> bool:
    """Whether its operands are too large to be in any cache."""
    nbytes = sum(edge.nbytes for edge in (*group.operands, *group.outputs))
    if _rounds(group):
        return nbytes > tuning.STREAMED_BYTES
    return is_above(nbytes, tuning.STREAMED_BYTES, tuning.UNSTREAMED_GROWTH)


def _tiled(view: View, steps: Sequence[int], region: Sequence[Run]) -> View:
    """The view as [tiles..., elements of a tile...]. `steps` are the extents of a whole tile."""
    between = [stride * step for stride, step in zip(view.strides, steps, strict=True)]
    inside = [
        run.extent if stride and step > 1 else 1
        for run, step, stride in zip(region, steps, view.strides, strict=True)
    ]
    shift = sum(run.first * stride for run, stride in zip(region, between, strict=True))
    counts = [run.tiles for run in region]
    return view.restrided([*counts, *inside], [*between, *view.strides], shift)


def _tile_graph(
    group: FusedGroup, views: Sequence[View], tile: Sizes, reduced: Sequence[int]
) -> Dag:
    """The members, for one tile. `views` are the group's inputs and outputs in that tile."""
    dag, ends = Dag(), zip((*group.inputs, *group.outputs), views, strict=True)
    copies = {edge: Edge(view.dtype, view.shape) for edge, view in ends}
    dag.inputs = {str(position): copies[edge] for position, edge in enumerate(group.inputs)}
    dag.outputs = [("", copies[edge]) for edge in group.outputs]
    for member in group.members:
        copy = member.rewired([*map(copies.get, member.inputs)], (), member.name)
        copy.outputs = [copies.setdefault(edge, Edge(edge.dtype, tile)) for edge in member.outputs]
        if member is group.reduction:
            copy.op = numpy_reduction(member.op.ufunc)
            copy.attrs = {**member.attrs, "keepdims": True, "has_initial": False}
            copy.inputs = [copy.inputs[0], dag.constant(np.array(reduced, INT64))]
        dag.nodes.append(copy)
    return dag


def _can_overwrite_inputs(group: FusedGroup) -> bool:
    """Whether, in each tile, only the last kernel writes a result."""
    last = group.members[-1]
    is_one_loop = last.op.ufunc is None or len(last.inputs) == last.op.ufunc.nin
    return len(group.outputs) == 1 and group.reduction is None and is_one_loop


def _tiling(group: FusedGroup) -> _Tiling:
    """Chooses the group's iteration space and tile, and adds a buffer for any partial results."""
    shape, reduction = _shape(group), group.reduction
    views = [edge.view for edge in (*group.operands, *group.outputs)]
    if reduction is not None:
        axes = reduced_axes(reduction.inputs, reduction.attrs)
        views[-1] = views[-1].flattened(*(1 if i in axes else n for i, n in enumerate(shape)))
    order = axes_like_inputs(group, shape)
    views = iteration_space(
        [view.broadcast(shape) for view in views],
        View.allocate(UINT8, shape, order),
        _rounds(group),
    )
    total, shape = views[-1], views[-1].shape
    reduced = [axis for axis, stride in enumerate(total.strides) if not stride]
    tile_bytes = tuning.STREAMED_TILE_BYTES if _is_streamed(group) else tuning.TILE_BYTES
    tile = tile_shape(shape, reduced, tile_bytes // _widest(group), _rounds(group))
    counts = [tile_count(n, tile[axis]) if axis in reduced else n for axis, n in enumerate(shape)]
    if any(counts[axis] > 1 for axis in reduced):
        views[-1] = View.allocate(total.dtype, tuple(counts))
    return _Tiling(views, tile, reduced, total)


def _tile_graphs(group: FusedGroup) -> Iterator[tuple[Dag, Strides]]:
    tiling = _tiling(group)
    for region, views in tiling.regions():
        rank, extents = len(region), tuple(run.extent for run in region)
        inside = [view.restrided(view.shape[rank:], view.strides[rank:]) for view in views]
        yield _tile_graph(group, inside, extents, tiling.reduced), tuple(v.strides for v in inside)


def _tile_tasks(group: FusedGroup, steps: Steps, tiling: _Tiling) -> Iterator[TaskDef]:
    """Yields the tasks that run the tile's plan over each set of equal tiles."""
    count = len(group.inputs)
    address = _tiles.KERNELS["streamed_tiles" if _is_streamed(group) else "tiles"]
    for (region, views), plan in zip(tiling.regions(), group.tile_plans, strict=True):
        task = TaskDef(
            Kernel("tiles", address, plan.can_fail),
            views[:count],
            views[count:],
            FrameMaker(_control.Frame, [plan], 0),
            cost=cost_of(plan.report.cost, math.prod(run.tiles for run in region)),
            in_place=_can_overwrite_inputs(group) and not plan.can_fail,
        )
        # A long task is cut even for one thread, since Ctrl-C is noticed only between tasks.
        for_polls = min(int(task.cost / tuning.UNPOLLED_NS), tuning.MOST_SLICES)
        for piece in cut(task, range(len(region)), max(steps.slice_count(task.cost), for_polls)):
            scratch = View.workspace(plan.tables.arena_bytes)
            MemUtils.create_tbuf_config(Position.VEC_CALC).bind_tensors(scratch.storage)
            yield piece._replace(workspace=[scratch])


def _tile_by_tile(group: FusedGroup, steps: Steps) -> None:
    tiling, reduction = _tiling(group), group.reduction
    steps.add_concurrent(_tile_tasks(group, steps, tiling))
    if reduction is None:
        return
    assert reduction.op.ufunc is not None
    out, total, partial = group.outputs[-1].view, tiling.total, tiling.operands[-1]
    if partial is not total:
        stretched = total.restrided(partial.shape, total.strides)
        reduce_into(steps, reduction.op.ufunc, partial, out, stretched)
    if reduction.op.kind is Kind.MEAN:
        count = steps.number(total.size // out.size, out.dtype)
        steps.map(division_loop(out.dtype), [out, count], [out])


def _member_by_member(group: FusedGroup, steps: Steps) -> None:
    group.task_members = task_members = list[Node]()
    for member in group.members:
        engine = ENGINES[member.engine] if member.engine else choose_and_size(member)
        for task in engine.generate_task(member, steps.context, steps.mode):
            steps.tasks.append(task)
            task_members.append(member)


def _size(group: Node) -> None:
    assert isinstance(group, FusedGroup)
    if not _is_large(group):
        for member in group.members:
            choose_and_size(member)
        return
    order, reduction = axes_like_inputs(group, _shape(group)), group.reduction
    for edge in group.outputs:
        is_reduced = reduction is not None and edge in reduction.outputs
        edge.view = View.allocate(edge.dtype, edge.sizes, None if is_reduced else order)
    group.tile_graphs = [*_tile_graphs(group)]


def _emit(group: Node, steps: Steps) -> None:
    """Adds the group's tasks. Mode.FFTS cuts each member into slices of its own. Mode.FFTS_PLUS
    shares out the tiles instead, so that each slice goes through the whole group."""
    assert isinstance(group, FusedGroup)
    if group.tile_plans and steps.mode is not Mode.FFTS:
        _tile_by_tile(group, steps)
    else:
        _member_by_member(group, steps)


RECIPES: Recipes = {FUSED: Recipe(_emit, size=_size)}
