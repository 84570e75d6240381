"""Flattens scheduled tasks into the arrays that _sched.Blueprint reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge_core import tuning
from ge_core._sched import ADDRESS, ALIGNMENT, ARENA, Schedule
from ge_core.compiler.lowering import Lowered
from ge_core.compiler.schedule import Indices, Topology
from ge_core.graph.view import Storage, aligned_zeros


class Tables(NamedTuple):
    schedule: Schedule
    arena_bytes: int
    # One for each task.
    kernels: list[int]
    params: list[bytes | int | None]
    names: list[str]
    types: list[str]
    operand_counts: Indices  # inputs, outputs and workspaces
    # One for each operand of each task.
    operand_chains: Indices
    operand_descs: Indices
    # One for each chain.
    chain_bases: Indices  # ARENA, ADDRESS, or the position of an input or output
    chain_offsets: NDArray[np.int64]
    descs: list[tuple[Any, ...]]  # (dtype, shape, strides)
    watcher_starts: Indices
    watchers: Indices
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


def tabulate(lowered: Lowered, schedule: Schedule, topology: Topology, arena_bytes: int) -> Tables:
    chains: dict[tuple[Storage, int], int] = {}
    descs: dict[tuple[Any, ...], int] = {}
    counts: list[int] = []
    operand_chains, operand_descs = [], []
    for task in lowered.tasks:
        counts += len(task.inputs), len(task.outputs), len(task.workspace)
        for view in (*task.inputs, *task.outputs, *task.workspace):
            operand_chains.append(chains.setdefault(view[:2], len(chains)))
            operand_descs.append(descs.setdefault(view[2:], len(descs)))

    addresses, constants = _place_constants(s for s, _ in chains if s.data is not None)
    bases, offsets = [], []
    for storage, offset in chains:
        if storage.data is not None:
            base, start = ADDRESS, addresses[storage]
        elif storage.external >= 0:
            base, start = storage.external, 0
        else:
            base, start = ARENA, storage.offset
        bases.append(base)
        offsets.append(start + offset)

    # Equal parameters become one object, so a long plan reads few cache lines of them.
    shared: dict[bytes | int | None, bytes | int | None] = {}
    return Tables(
        schedule,
        arena_bytes,
        [task.kernel.address for task in lowered.tasks],
        [shared.setdefault(task.params, task.params) for task in lowered.tasks],
        [node.name for node in lowered.nodes],
        [node.op.name for node in lowered.nodes],
        np.array(counts, np.int32),
        np.array(operand_chains, np.int32),
        np.array(operand_descs, np.int32),
        np.array(bases, np.int32),
        np.array(offsets, np.int64),
        list(descs),
        *topology,
        constants,
    )
