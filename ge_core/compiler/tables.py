"""Flattens scheduled tasks into the arrays that _sched.Blueprint reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge_core import tuning
from ge_core._sched import ADDRESS, ALIGNMENT, ARENA, Schedule
from ge_core.compiler.memory import Layout
from ge_core.compiler.schedule import Indices, Scheduled
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.control import FrameMaker
from ge_core.engines.native.attributes import Record, encode, node_spans
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag, Node, rejection
from ge_core.graph.types import OBJECT
from ge_core.graph.view import Storage, View, aligned_zeros

# A value that its chain owns has a second descriptor, for its last use. That one has this mark in
# place of strides.
_LAST_USE = True


class Tables(NamedTuple):
    schedule: Schedule
    threads: int
    arena_bytes: int
    # One for each task.
    kernels: list[Kernel]
    params: list[Any]
    nodes: list[Node]
    attributes: list[list[Record] | None]  # None unless the kernel is a user's native one
    takes_gil: bytes  # empty unless the schedule is parallel
    operand_counts: Indices  # inputs, outputs and workspaces
    # One for each operand of each task.
    operand_chains: Indices
    operand_descs: Indices
    # One for each chain.
    chain_bases: Indices  # ARENA, ADDRESS, or the position of an input, an output or a ring
    chain_offsets: NDArray[np.int64]
    descs: list[tuple[Any, ...]]  # (dtype, shape, strides, whether it is an object's last use)
    watcher_starts: Indices
    watchers: Indices
    stage_starts: Indices
    rings: NDArray[np.int64]  # a row for each memory.Ring
    external_count: int
    owned_outputs: dict[int, int]  # position -> chain, of objects and Boxes
    kept_chains: dict[Edge, int]  # likewise
    frame_makers: dict[int, FrameMaker]  # by task
    constants: list[object]  # what the ADDRESS chains point into


def _place_constants(storages: Iterable[Storage]) -> tuple[dict[Storage, int], list[object]]:
    """Each constant's address, and the objects that own those addresses.

    Small ones are copied side by side, in order of use, so that the processor fetches them ahead.
    """
    addresses, offsets, small = {}, {}, bytearray()
    for storage in dict.fromkeys(storages):
        assert storage.data is not None
        if storage.nbytes > tuning.SMALL_CONSTANT_BYTES:
            addresses[storage] = storage.data.ctypes.data
            continue
        # Aligned to its size, as a power of two, so it crosses no cache line needlessly.
        small += bytes(-len(small) % min(1 << (storage.nbytes - 1).bit_length(), ALIGNMENT))
        offsets[storage] = len(small)
        small += storage.data.tobytes()
    block = aligned_zeros(len(small))
    block[:] = np.frombuffer(small, np.uint8)
    owners, start = [block, *addresses], block.ctypes.data
    return addresses | {storage: start + offset for storage, offset in offsets.items()}, owners


def _attributes(node: Node) -> list[Record]:
    try:
        return encode(node.attrs, node_spans(node))
    except GraphError as error:
        raise rejection(node, error) from None


def _locate(
    ids: dict[Any, int], dag: Dag
) -> tuple[Indices, NDArray[np.int64], NDArray[np.bool_], list[object]]:
    """Gives the chains' bases and offsets, a mask of the chains whose values a run releases, and
    the objects that own the constants."""
    bases, offsets = np.full(len(ids), ADDRESS, np.int32), np.zeros(len(ids), np.int64)
    releasable = np.ones(len(ids), np.bool_)
    tensors = {key: chain for key, chain in ids.items() if type(key) is tuple}
    addresses, constants = _place_constants([s for s, _ in tensors if s.data is not None])
    chains = [*tensors.values()]
    bases[chains] = [
        ADDRESS if s.data is not None else ARENA if s.external < 0 else s.external
        for s, _ in tensors
    ]
    offsets[chains] = [offset + addresses.get(s, s.offset) for s, offset in tensors]

    objects = {chain: key.value for key, chain in ids.items() if type(key) is ObjectConstant}
    offsets[[*objects]] = [*map(id, objects.values())]
    for position, edge in enumerate(dag.inputs.values()):
        if edge in ids:
            bases[ids[edge]] = position
    outputs = [ids[edge] for edge in dag.results() if not edge.is_fixed]
    releasable[[*chains, *objects, *outputs]] = False
    return bases, offsets, releasable, [*constants, *objects.values()]


def _is_python(task: TaskDef) -> bool:
    return task.kernel.then_release is not None


def _box_desc(descs: dict[tuple[Any, ...], int], edge: Any) -> int:
    first = descs.setdefault((edge.dtype, None, None), len(descs))
    descs.setdefault((edge.dtype, None, _LAST_USE), len(descs))
    return first


def tabulate(
    dag: Dag, scheduled: Scheduled, kernels: list[Kernel], layout: Layout, threads: int
) -> Tables:
    lowered, is_parallel = scheduled.lowered, scheduled.schedule >= Schedule.PARALLEL
    ids: dict[Any, int] = {}  # of chains, by (storage, offset) or by an object's Edge
    descs: dict[tuple[Any, ...], int] = {(OBJECT, (), ()): 0, (OBJECT, (), _LAST_USE): 1}
    # Equal parameters become one object, so a long plan reads few cache lines of them.
    shared: dict[bytes, bytes] = {}
    counts: list[int] = []
    used_chains, used_descs, all_params = [], [], []
    chain_id, desc_id = ids.setdefault, descs.setdefault
    for _, inputs, outputs, params, workspace, _, _, _ in lowered.tasks:
        counts += len(inputs), len(outputs), len(workspace)
        all_params.append(shared.setdefault(params, params) if type(params) is bytes else params)
        for operand in (*inputs, *outputs, *workspace):
            if type(operand) is View:
                storage, offset, dtype, shape, strides = operand
                used_chains.append(chain_id((storage, offset), len(ids)))
                used_descs.append(desc_id((dtype, shape, strides), len(descs)))
            else:
                used_chains.append(chain_id(operand, len(ids)))
                used_descs.append(0 if operand.dtype.hasobject else _box_desc(descs, operand))
    kept_chains = {e: ids.setdefault(e, len(ids)) for e in dag.kept.values() if not e.is_fixed}
    owned_outputs = {
        position: ids.setdefault(edge, len(ids))
        for position, (_, edge) in enumerate(dag.outputs)
        if not edge.is_fixed
    }

    bases, offsets, releasable, constants = _locate(ids, dag)
    operand_chains, operand_descs = np.array(used_chains, np.int32), np.array(used_descs, np.int32)
    last_use = np.zeros(len(ids), np.intp)
    np.maximum.at(last_use, operand_chains, np.arange(len(operand_chains)))
    operand_descs[last_use[releasable]] += 1
    return Tables(
        scheduled.schedule,
        threads,
        layout.arena_bytes,
        kernels,
        all_params,
        lowered.nodes,
        [
            None if kernel.owner is None else _attributes(node)
            for kernel, node in zip(kernels, lowered.nodes, strict=True)
        ],
        bytes(map(_is_python, lowered.tasks)) if is_parallel else b"",
        np.array(counts, np.int32),
        operand_chains,
        operand_descs,
        bases,
        offsets,
        [(*desc, desc[2] is _LAST_USE) for desc in descs],
        *scheduled.topology,
        np.array(scheduled.stage_starts, np.int32),
        np.array(layout.rings, np.int64),
        len(dag.inputs) + len(dag.outputs) + len(layout.rings),
        owned_outputs,
        kept_chains,
        {task: params for task, params in enumerate(all_params) if type(params) is FrameMaker},
        constants,
    )
