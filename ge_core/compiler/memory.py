"""Plans a run's memory: blocks, their places in the arena, and the rings between stages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ge_core import tuning
from ge_core.compiler.arena import place
from ge_core.compiler.bindings import overwrite_error
from ge_core.compiler.blocks import Block, Uses, bound_block, find_uses, form_blocks, runs_in_place
from ge_core.compiler.schedule import Scheduled
from ge_core.errors import GraphError
from ge_core.graph.ir import Dag
from ge_core.graph.memory import UNSET, MemUtils, Position
from ge_core.graph.types import MAX_TENSOR_BYTES
from ge_core.graph.view import Storage


class Ring(NamedTuple):
    """A TQue in a pipeline. Item i has block i % buf_num from its first stage to its last."""

    offset: int
    block_bytes: int
    buf_num: int
    depth: int
    first_stage: int
    last_stage: int


class Layout(NamedTuple):
    arena_bytes: int
    rings: list[Ring]


def _check_overwritten_inputs(dag: Dag, uses: Uses) -> None:
    """Refuses a node that writes the bound block that it reads, unless it works in place."""
    makers = {edge: node for node in dag.nodes for edge in node.outputs if edge in dag.bound}
    for edge, node in makers.items():
        target = edge.view.storage
        new = target._binding  # a pipeline may have bound it to a queue since
        for read in filter(makers.__contains__, node.operands):
            old, source = read.view.storage._binding, read.view.storage
            if old.container != new.container or old.lies_beside(new):
                continue
            if source not in uses.steps or target not in uses.steps:
                continue
            step = uses.steps[target][0]
            if step < uses.steps[source][-1] or (
                step == uses.steps[source][-1]
                and not (
                    source.offset == target.offset
                    and runs_in_place(uses.tasks[step], source, target)
                )
            ):
                labels = makers[read].label_of(read), node.label_of(edge)
                raise overwrite_error(new.container, *labels, node)


def _queues(uses: Uses, stage_of: Mapping[int, int], blocks: int) -> Iterable[list[Storage]]:
    """Gives the storages of each queue. A storage that crosses stages, and that the user didn't
    bind to a queue, is bound to a new one here."""
    crossing: dict[tuple[int, int], list[Storage]] = defaultdict(list)
    for storage, steps in uses.steps.items():
        stages = stage_of[steps[0]], stage_of[steps[-1]]
        if stages[0] != stages[1] and storage._binding.que.id == UNSET:
            crossing[stages].append(storage)
    for storages in crossing.values():
        MemUtils.create_tque_config(Position.VEC_OUT, blocks, blocks).bind_tensors(*storages)
        MemUtils.merge_scope(*storages)
    queues: dict[int, list[Storage]] = defaultdict(list)
    for storage in uses.steps:
        queues[storage._binding.que.id].append(storage)
    return (members for queue, members in queues.items() if queue != UNSET)


def _settle(blocks: Iterable[Block], start: int) -> None:
    for block in blocks:
        for storage, offset in block.members.items():
            storage.offset = start + block.offset + offset


def plan_memory(dag: Dag, scheduled: Scheduled, in_place: bool, ring_blocks: int) -> Layout:
    """Sets every storage's offset. `ring_blocks` is the most blocks that a ring between stages
    needs, or 0 if the plan isn't a pipeline."""
    tasks, nodes = scheduled.lowered
    touching: Sequence[int] = [
        index for index, node in enumerate(nodes) if not node.is_shared or tasks[index].workspace
    ]
    kept = (edge.view.storage for edge in dag.kept.values() if edge.is_fixed)
    uses = find_uses(((scheduled.steps[index], tasks[index]) for index in touching), kept)
    stage_of: dict[int, int] = defaultdict(int)
    rings: list[Ring] = []
    size = 0
    if ring_blocks:
        stage_of.update((scheduled.steps[index], scheduled.stage_of(index)) for index in touching)
        for members in _queues(uses, stage_of, ring_blocks):
            block, (_, depth, buf_num) = bound_block(members, uses), members[0]._binding.que
            _settle([block], 0)
            for storage in members:
                storage.external = len(dag.inputs) + len(dag.outputs) + len(rings)
            counts = min(buf_num, ring_blocks), min(depth, tuning.MOST_QUEUE_BLOCKS)
            stages = stage_of[block.first], stage_of[block.last]
            rings.append(Ring(size, block.size, *counts, *stages))
            size += block.size * rings[-1].buf_num

    # Stages run at once, on different items, so each has bytes of its own.
    by_stage: dict[int, list[Storage]] = defaultdict(list)
    for storage, steps in uses.steps.items():
        if storage.in_arena:
            by_stage[stage_of[steps[0]]].append(storage)
    for storages in by_stage.values():
        blocks = form_blocks(storages, uses, in_place, scheduled.precedes(uses.tasks))
        nbytes = place(blocks)
        _settle(blocks, size)
        size += nbytes
    if dag.bound:
        _check_overwritten_inputs(dag, uses)
    if size > MAX_TENSOR_BYTES:
        raise GraphError(
            f"the intermediates need {size} bytes, above the limit of {MAX_TENSOR_BYTES}"
        )
    return Layout(size, rings)
