"""Checks a plan's memory from its tasks alone, with none of the planner's reasoning."""

import contextlib
import itertools
import random
from unittest import mock

import numpy as np

from ge_core._sched import Schedule
from ge_core.compiler import planner
from ge_core.graph.sizes import example
from ge_core.graph.view import Storage, View
from tests.support import compile_function, sample


def _in_arena(operands):
    return [v for v in operands if type(v) is View and v.storage.in_arena and v.size]


def _bytes_of(view, memory):
    """The view over `memory`, which has an element for each byte of the arena."""
    strides = [stride * memory.itemsize for stride in (*view.strides, 1)]
    offset = (view.storage.offset + view.offset) * memory.itemsize
    return np.ndarray((*view.shape, view.dtype.itemsize), memory.dtype, memory, offset, strides)


def _check_reads(tasks, arena_bytes):
    """In firing order, each read finds what was written to its own tensor."""
    owners, numbers = np.zeros(arena_bytes, np.int32), {}
    for task in tasks:
        reads, writes = _in_arena(task.inputs), _in_arena([*task.outputs, *task.workspace])
        for view in writes:
            numbers.setdefault(view.storage, len(numbers) + 1)
        for view in reads:
            if view.storage not in [written.storage for written in writes]:
                assert (_bytes_of(view, owners) == numbers[view.storage]).all(), "overwritten"
        for view, written in itertools.product(reads + writes, writes):
            a, b = _bytes_of(view, owners), _bytes_of(written, owners)
            if view.storage is not written.storage and np.shares_memory(a, b):
                assert task.in_place and a.__array_interface__ == b.__array_interface__
        for view in writes:
            _bytes_of(view, owners)[...] = numbers[view.storage]


def _check_races(tasks, topology, arena_bytes):
    """Two tasks that touch one byte, which either writes, have a path between them."""
    memory, (starts, watchers) = np.zeros(arena_bytes, np.uint8), topology
    ancestors = [set() for _ in tasks]
    for task in range(len(tasks)):
        for watcher in watchers[starts[task] : starts[task + 1]]:
            ancestors[watcher] |= ancestors[task] | {task}
    writes = [[_bytes_of(v, memory) for v in _in_arena([*t.outputs, *t.workspace])] for t in tasks]
    reads = [[_bytes_of(v, memory) for v in _in_arena(t.inputs)] for t in tasks]
    for first, second in itertools.permutations(range(len(tasks)), 2):
        if first not in ancestors[second] and second not in ancestors[first]:
            for a, b in itertools.product(writes[first], reads[second] + writes[second]):
                assert not np.shares_memory(a, b), f"tasks {first} and {second} race"


def _at(value_of, tasks):
    """The tasks as they are in one call."""
    storages = {}

    def sized(view):
        if type(view) is not View:
            return view
        if (storage := view.storage) not in storages:
            storages[storage] = Storage(value_of(storage.nbytes), storage.data, storage.external)
            storages[storage].offset = value_of(storage.offset)
        return view.with_sizes(value_of)._replace(storage=storages[storage])

    fields = "inputs", "outputs", "workspace"
    return [t._replace(**{f: [*map(sized, getattr(t, f))] for f in fields}) for t in tasks]


def verify(scheduled, arena_bytes, value_of=example):
    """Any open sizes are those of the call that was planned, unless `value_of` gives others."""
    tasks, arena_bytes = _at(value_of, scheduled.lowered.tasks), value_of(arena_bytes)
    _check_reads(tasks, arena_bytes)
    if scheduled.schedule >= Schedule.PARALLEL:
        _check_races(tasks, scheduled.topology, arena_bytes)


def peak_live_bytes(tasks):
    """A result that is written over its own input counts once."""
    users = {}
    for index, task in enumerate(tasks):
        for view in _in_arena([*task.inputs, *task.outputs, *task.workspace]):
            users.setdefault(view.storage, []).append(index)
    peak = 0
    for index in range(len(tasks)):
        live = [storage for storage, found in users.items() if found[0] <= index <= found[-1]]
        peak = max(peak, sum({storage.offset: storage.nbytes for storage in live}.values()))
    return peak


@contextlib.contextmanager
def recorded_plans():
    """Collects (scheduled tasks, arena bytes) of each plan that is made inside."""
    plans, tabulate = [], planner.tabulate

    def record(dag, scheduled, kernels, layout, *others):
        plans.append((scheduled, layout.arena_bytes))
        return tabulate(dag, scheduled, kernels, layout, *others)

    with mock.patch.object(planner, "tabulate", record):
        yield plans


def arena_over_peak(make_plan):
    with recorded_plans() as plans:
        make_plan()
    scheduled, arena_bytes = plans[-1]
    return example(arena_bytes) / peak_live_bytes(_at(example, scheduled.lowered.tasks))


def random_tensor_dag(seed, nodes=60, **options):
    """An Executor of products, joins and arithmetic on tensors of many sizes."""
    rng = random.Random(seed)

    def program(x):
        values, unread = [x], set()
        for _ in range(nodes):
            i, j = (rng.randrange(max(len(values) - 8, 0), len(values)) for _ in "ij")
            a, b = values[i], values[j]
            kind = rng.choice(["product", "product", "join", "add", "tanh"])
            if kind == "join" and a.shape[1] + b.shape[1] <= 256:
                new, read = np.concatenate([a, b], 1), {i, j}
            elif kind == "add":
                new, read = a + b[:, :1], {i, j}
            elif kind == "tanh":
                new, read = np.tanh(a), {i}
            else:
                new, read = a @ sample((a.shape[1], rng.randint(1, 200)), seed=len(values)), {i}
            unread = unread - read | {len(values)}
            values.append(new)
        return sum(values[i].sum(1) for i in sorted(unread))

    return compile_function(program, sample((16, 32)), **options)
