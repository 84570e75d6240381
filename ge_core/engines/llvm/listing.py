"""A finished plan's tasks, read back from its tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ge_core import tuning
from ge_core.core._plan import Plan
from ge_core.engines.base import Kernel
from ge_core.engines.control import FrameMaker
from ge_core.graph.ir import Node
from ge_core.graph.sizes import Size, any_open
from ge_core.graph.types import DType, Sizes
from ge_core.graph.view import Storage
from ge_core.kernels import _movement

_INDEXED_OPERANDS = {_movement.KERNELS["gather"]: 0, _movement.KERNELS["scatter"]: 2}


class Operand(NamedTuple):
    storage: Storage
    offset: int  # in the storage
    start: int  # from the arena, the call's array or the plan's words; for a constant, an address
    dtype: DType
    shape: Sizes
    strides: Sizes
    size: int
    chain: int

    @property
    def is_static(self) -> bool:
        return not any_open((self.offset, *self.shape, *self.strides))

    @property
    def is_small(self) -> bool:
        """Whether code can deal with each element by itself."""
        return not any_open((*self.shape, *self.strides)) and self.size <= tuning.MOST_UNROLLED

    @property
    def layout(self) -> tuple[object, ...]:
        """A key that is equal for two operands of one storage only if they are surely the same
        view."""
        numbers = self.offset, *self.shape, *self.strides
        return self.dtype.itemsize, *(id(n) if type(n) is Size else (n,) for n in numbers)


class Task(NamedTuple):
    number: int
    node: Node
    kernel: Kernel
    params: Any
    # All empty unless `is_fixed`, which says that no operand is an object or a Box.
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    workspace: Sequence[Operand]
    is_fixed: bool
    bodies: Sequence[Listing | None]  # of a branch or a loop; None for one that wasn't planned

    @property
    def operands(self) -> list[Operand]:
        return [*self.inputs, *self.outputs, *self.workspace]


def _operands(tables: Any) -> Iterator[Operand | None]:
    chains, descs = tables.operand_chains.tolist(), tables.operand_descs.tolist()
    starts = dict(enumerate(tables.chain_offsets.tolist())) | tables.open_offsets
    for chain, desc in zip(chains, descs, strict=True):
        key = tables.chain_keys[chain]
        if type(key) is tuple:
            yield Operand._make((*key, starts[chain], *tables.descs[desc][:4], chain))
        else:
            yield None


def _bodies(node: Node, params: Any) -> list[Listing | None]:
    plans = params.args[0] if node.bodies and type(params) is FrameMaker else ()
    return [
        Listing(plan.tables, plan.heat and plan.heat.loop) if isinstance(plan, Plan) else None
        for plan in plans
    ]


class Listing:
    """A plan's tasks, with their operands. `loop` is a control.LoopForm if the plan is the body of
    a loop that can be compiled."""

    def __init__(self, tables: Any, loop: Any) -> None:
        self.schedule, self.input_count, self.loop = tables.schedule, tables.input_count, loop
        self.tasks: list[Task] = []
        self.lives: dict[Storage, tuple[int, int]] = {}  # the first and last task to use each
        operands, counts = _operands(tables), iter(tables.operand_counts.tolist())
        rows = zip(tables.nodes, tables.kernels, tables.params, strict=True)
        for number, (node, kernel, params) in enumerate(rows):
            groups: Any = [[next(operands) for _ in range(next(counts))] for _ in range(3)]
            is_fixed = all(operand is not None for group in groups for operand in group)
            inputs, outputs, workspace = groups if is_fixed else ((), (), ())
            bodies = _bodies(node, params)
            self.tasks.append(
                Task(number, node, kernel, params, inputs, outputs, workspace, is_fixed, bodies)
            )
            for operand in (x for group in groups for x in group if x is not None):
                self.lives[operand.storage] = self.lives.get(operand.storage, (number,))[0], number

    @property
    def always_fails(self) -> bool:
        return any(task.node.op.never_returns for task in self.tasks)


def holdable(tasks: Iterable[Task]) -> dict[Storage, DType]:
    """The storages that these tasks could keep in registers: small, and used in plain ways."""
    dtypes: dict[Storage, DType] = {}
    refused = set[Storage]()
    for task in tasks:
        refused.update(operand.storage for operand in task.workspace)
        if (position := _INDEXED_OPERANDS.get(task.kernel.address)) is not None and task.is_fixed:
            refused.add(task.operands[position].storage)
        for operand in (*task.inputs, *task.outputs):
            storage, dtype = operand.storage, dtypes.setdefault(operand.storage, operand.dtype)
            nbytes = math.inf if type(storage.nbytes) is Size else storage.nbytes
            is_small = 0 < nbytes <= tuning.MOST_HELD * dtype.itemsize
            if not (is_small and operand.is_static and operand.dtype == dtype):
                refused.add(storage)
    return {storage: dtype for storage, dtype in dtypes.items() if storage not in refused}
