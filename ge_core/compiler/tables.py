"""Flattens scheduled tasks into the arrays that _sched.Blueprint reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ge_core import tuning
from ge_core._sched import ADDRESS, ALIGNMENT, WORDS, Schedule
from ge_core.compiler._operands import number_operands
from ge_core.compiler.memory import Layout, Ring
from ge_core.compiler.schedule import Indices, Scheduled
from ge_core.engines.base import Kernel, OpenParams, TaskDef
from ge_core.engines.control import FrameMaker
from ge_core.engines.native.attributes import Record, encode, node_spans
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag, Node, rejection
from ge_core.graph.sizes import Size, any_open
from ge_core.graph.types import OBJECT, Array
from ge_core.graph.view import SizeStorage, Storage, aligned_zeros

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
    chain_keys: list[Any]  # a storage and an offset, or the Edge of a value that the chain owns
    chain_bases: Indices  # ARENA, ADDRESS, WORDS, or the position of an input, an output or a ring
    chain_offsets: Array
    descs: list[
        tuple[Any, ...]
    ]  # (dtype, shape, strides, size, whether it is an object's last use)
    # These fields hold open sizes. So may the descs, the rings, the arena's bytes and the frame
    # makers.
    has_symbols: bool
    open_offsets: dict[int, int]  # by chain, in place of chain_offsets
    words: list[int]  # which each run has a copy of
    open_params: dict[int, int]  # by task: the first of its words, in place of params
    watcher_starts: Indices
    watchers: Indices
    stage_starts: Indices
    rings: list[Ring]
    input_count: int
    external_count: int
    owned_outputs: dict[int, int]  # position -> chain, of objects and Boxes
    kept_chains: dict[Edge, int]  # likewise
    frame_makers: dict[int, FrameMaker]  # by task
    constants: list[object]  # what the ADDRESS chains point into

    def sizes(self) -> Iterator[object]:
        """All the numbers that may be open."""
        for _, shape, strides, size, _ in self.descs:
            yield from (*shape, *strides, size) if shape else ()
        yield from (self.arena_bytes, *self.open_offsets.values(), *self.words)
        yield from (number for ring in self.rings for number in ring)
        yield from (size for maker in self.frame_makers.values() for size in maker.sizes())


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


class _Places(NamedTuple):
    bases: Indices
    offsets: Array
    open_offsets: dict[int, int]
    releasable: Array  # a mask of the chains whose values a run releases
    constants: list[object]


def _locate(ids: dict[Any, int], dag: Dag, words: list[int]) -> _Places:
    """Finds the base and the offset of each chain, and adds the constants that hold open sizes to
    `words`."""
    bases, offsets = np.full(len(ids), ADDRESS, np.int32), np.zeros(len(ids), np.int64)
    releasable = np.ones(len(ids), np.bool_)
    tensors = {key: chain for key, chain in ids.items() if type(key) is tuple}
    starts, constants = _place_constants([s for s, _ in tensors if s.data is not None])
    for storage, _ in tensors:
        if type(storage) is SizeStorage and storage not in starts:
            starts[storage] = 8 * len(words)
            words += storage.sizes
    chains = [*tensors.values()]
    bases[chains] = [ADDRESS if s.data is not None else s.external for s, _ in tensors]
    places = [offset + starts.get(s, s.offset) for s, offset in tensors]
    open_offsets: dict[int, int] = {}
    if any_open(places):
        open_offsets = {
            chain: place
            for chain, place in zip(chains, places, strict=True)
            if type(place) is Size and bases[chain] != WORDS
        }
        places = [
            0 if c in open_offsets else place for c, place in zip(chains, places, strict=True)
        ]
    offsets[chains] = places

    objects = {chain: key.value for key, chain in ids.items() if type(key) is ObjectConstant}
    offsets[[*objects]] = [*map(id, objects.values())]
    for position, edge in enumerate(dag.inputs.values()):
        if edge in ids:
            bases[ids[edge]] = position
    outputs = [ids[edge] for edge in dag.results() if not edge.is_fixed]
    releasable[[*chains, *objects, *outputs]] = False
    return _Places(bases, offsets, open_offsets, releasable, [*constants, *objects.values()])


def _is_python(task: TaskDef) -> bool:
    return task.kernel.then_release is not None


def _box_desc(descs: dict[tuple[Any, ...], int], edge: Any) -> int:
    first = descs.setdefault((edge.dtype, None, None), len(descs))
    descs.setdefault((edge.dtype, None, _LAST_USE), len(descs))
    return first


def tabulate(
    dag: Dag,
    scheduled: Scheduled,
    kernels: list[Kernel],
    layout: Layout,
    threads: int,
    has_symbols: bool,
) -> Tables:
    """Numbers the chains and descriptors of the scheduled tasks, and gathers the plan's tables."""
    lowered, is_parallel = scheduled.lowered, scheduled.schedule >= Schedule.PARALLEL
    ids: dict[Any, int] = {}  # of chains, by (storage, offset) or by an object's Edge
    descs: dict[tuple[Any, ...], int] = {(OBJECT, (), ()): 0, (OBJECT, (), _LAST_USE): 1}
    # Equal parameters become one object, so a long plan reads few cache lines of them.
    shared: dict[bytes, bytes] = {}
    all_params = [
        shared.setdefault(params, params) if type(params) is bytes else params
        for params in map(attrgetter("params"), lowered.tasks)
    ]
    box_desc = partial(_box_desc, descs)
    counts, used_chains, used_descs = number_operands(lowered.tasks, ids, descs, box_desc)
    kept_chains = {e: ids.setdefault(e, len(ids)) for e in dag.kept.values() if not e.is_fixed}
    owned_outputs = {
        position: ids.setdefault(edge, len(ids))
        for position, (_, edge) in enumerate(dag.outputs)
        if not edge.is_fixed
    }

    words: list[int] = []
    first_words: dict[OpenParams, int] = {}
    open_params = {}
    for task, params in enumerate(all_params) if OpenParams in map(type, all_params) else ():
        if type(params) is OpenParams:
            open_params[task] = first_words.setdefault(params, len(words))
            words += params.words if open_params[task] == len(words) else ()
    bases, offsets, open_offsets, releasable, constants = _locate(ids, dag, words)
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
        [*ids],
        bases,
        offsets,
        [(*desc, math.prod(desc[1] or ()), desc[2] is _LAST_USE) for desc in descs],
        has_symbols,
        open_offsets,
        words,
        open_params,
        *scheduled.topology,
        np.array(scheduled.stage_starts, np.int32),
        layout.rings,
        len(dag.inputs),
        len(dag.inputs) + len(dag.outputs) + len(layout.rings),
        owned_outputs,
        kept_chains,
        {task: params for task, params in enumerate(all_params) if type(params) is FrameMaker},
        constants,
    )
