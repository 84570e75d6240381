"""Flattens scheduled tasks into the arrays that _sched.Blueprint reads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge_core._sched import ADDRESS, ARENA, Schedule
from ge_core.compiler.lowering import Lowered
from ge_core.compiler.schedule import Indices, Topology
from ge_core.graph.view import Storage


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
    constants: list[Storage]  # what the ADDRESS chains point into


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

    bases, offsets, constants = [], [], []
    for storage, offset in chains:
        if storage.data is not None:
            base, start = ADDRESS, storage.data.ctypes.data
            constants.append(storage)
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
