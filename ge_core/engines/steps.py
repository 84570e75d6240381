"""Collects the tasks of one node, and makes the ones that every recipe needs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ge_core import tuning
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, Mode, RunContext, TaskDef
from ge_core.engines.costs import cost_of
from ge_core.engines.slices import cut
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.sizes import Size, cached_while_planning, example, highest, is_surely
from ge_core.graph.types import INT64, DType, Sizes
from ge_core.graph.view import View, iteration_space
from ge_core.kernels import _loops, _movement
from ge_core.ops.elementwise import CAST

COPY = TaskDef(Kernel("copy", _movement.KERNELS["copy"]))
_WORD_COPY = Kernel("copy", _movement.KERNELS["copy_words"])
COPY_KERNELS = COPY.kernel, _WORD_COPY
_strides_of = attrgetter("strides")
_FLAT_DRIVERS = {2: _loops.KERNELS["map_flat_unary"], 3: _loops.KERNELS["map_flat_binary"]}


@dataclass(frozen=True, eq=False)
class Loop:
    """An elementwise inner loop with NumPy's signature."""

    name: str
    function: object  # the ufunc or the Operator whose results it gives, if any
    params: bytes
    element_ns: float
    may_raise: bool = False
    # Kernels that have the loop built in, for operands of rank 1 with these strides.
    flat_kernels: Mapping[tuple[int, ...], int] = field(default_factory=dict)
    single_kernel: int | None = None  # likewise, for operands of one element


class _LoopRun(NamedTuple):
    """How a loop runs over operands of one shape and layout."""

    kernel: Kernel
    cost: float
    written_axes: Sequence[int]
    in_place: bool


@cached_while_planning
def _loop_run(loop: Loop, shape: Sizes, input_count: int, *strides: Sizes) -> _LoopRun:
    address = _loops.KERNELS["map_checked" if loop.may_raise else "map_strided"]
    if len(shape) == 1 and loop.may_raise and len(strides) in _FLAT_DRIVERS:
        address = _loops.KERNELS["map_flat_checked"]
    elif len(shape) == 1 and loop.single_kernel and is_surely(shape[0], 1):
        address = loop.single_kernel
    elif len(shape) == 1 and not loop.may_raise:
        steps = tuple(step for (step,) in strides)
        address = loop.flat_kernels.get(steps) or _FLAT_DRIVERS.get(len(strides), address)
    axes = _written_axes(strides[input_count])
    # A loop that checks its data may read it again after writing.
    in_place = len(axes) == len(shape) and len(strides) == input_count + 1 and not loop.may_raise
    kernel = Kernel(loop.name, address, loop.may_raise, loop=loop)
    return _LoopRun(kernel, cost_of(loop.element_ns, math.prod(shape)), axes, in_place)


def cast_loop(source: DType, target: DType) -> Loop:
    return _cast_loop(tiers.active.address("cast", source, target))


@cache
def _cast_loop(address: int) -> Loop:
    return Loop("cast", CAST, _loops.loop_params(address, 0), tuning.ELEMENT_NS)


def results_of(node: Node) -> list[View | Edge]:
    return [edge.view if edge.is_fixed else edge for edge in node.outputs]


def scalar(value: object, dtype: DType) -> View:
    return View.of_constant(np.array(value, dtype))


def with_long_rows(views: list[View], is_exact: bool = False) -> list[View]:
    """Swaps the last two axes of an iteration space, if only the last is short. An open size counts
    as long, unless the choice `is_exact` because it changes the order of a sum."""
    *outer, inner = views[0].shape if is_exact else map(highest, views[0].shape)
    if not outer or highest(outer[-1]) <= tuning.SHORT_ROW:
        return views
    if not inner <= tuning.SHORT_ROW < outer[-1]:
        return views
    order = [*range(len(outer) - 1), len(outer), len(outer) - 1]
    return [view.transposed(order) for view in views]


def _plane_stays_cached(view: View) -> bool:
    if len(view.shape) < 2:
        return False
    return example(view.shape[-2]) * abs(example(view.strides[-2])) <= tuning.REVISITED_BYTES


def _is_few_words(view: View) -> bool:
    is_row = len(view.shape) == 1 and view.dtype.itemsize in (4, 8)
    return is_row and highest(view.shape[0]) <= tuning.MOST_COPIED_WORDS


def copy_task(pairs: Iterable[tuple[View, View]], copy: TaskDef = COPY) -> TaskDef:
    """Copies each source, broadcast, to its target, one pair after another."""
    sources, targets = [], []
    for source, target in pairs:
        if target.size:
            pair = iteration_space([source.broadcast(target.shape), target], target)
            if all(map(_plane_stays_cached, pair)):
                pair = with_long_rows(pair)
            sources.append(pair[0])
            targets.append(pair[1])
    cost = cost_of(tuning.ELEMENT_NS, sum(target.size for target in targets))
    kernel = _WORD_COPY if copy is COPY and all(map(_is_few_words, targets)) else copy.kernel
    return TaskDef(kernel, sources, targets, copy.params, cost=cost)


def _written_axes(strides: Sizes) -> list[int]:
    """The axes along which an output with these strides is written, and so not reduced."""
    return [axis for axis, stride in enumerate(strides) if stride]


class Steps:
    """The tasks of one node, as its recipe adds them."""

    __slots__ = ("context", "mode", "tasks", "threads")

    def __init__(self, context: RunContext, mode: Mode = Mode.NORMAL) -> None:
        self.context, self.mode = context, mode
        self.threads = context.threads if mode else 1
        self.tasks: list[TaskDef] = []

    def add(self, task: TaskDef) -> None:
        self.tasks.append(task)

    def add_concurrent(self, tasks: Iterable[TaskDef]) -> None:
        first, *others = tasks
        self.tasks += [first, *(task._replace(concurrent=True) for task in others)]

    def slice_count(self, cost: float) -> int:
        if self.threads == 1:
            return 1
        most = min(tuning.SLICES_PER_THREAD * self.threads, tuning.MOST_SLICES)
        count = min(int(cost / tuning.SLICE_NS), most)
        return count - count % self.threads or max(count, 1)

    def add_sliced(self, task: TaskDef, axes: Sequence[int]) -> None:
        """Adds the task, cut into slices along `axes` if there are several threads. See
        slices.cut."""
        if self.threads == 1:
            self.tasks.append(task)
        else:
            self.add_concurrent(cut(task, axes, self.slice_count(task.cost)))

    def copy(self, *pairs: tuple[View, View]) -> None:
        task = copy_task(pairs)
        # Several pairs may overlap, and so go in order.
        is_one_pair = len(task.outputs) == 1
        self.add_sliced(task, _written_axes(task.outputs[0].strides) if is_one_pair else ())

    def contiguous(self, view: View) -> View:
        if view.is_contiguous:
            return view
        staged = View.allocate(view.dtype, view.shape)
        self.copy((view, staged))
        return staged

    def operands(self, edges: Iterable[Edge | None]) -> list[View | Edge]:
        """The operands as users' kernels get them: tensors contiguous, and absent ones left out."""
        return [self.contiguous(e.view) if e.is_fixed else e for e in filter(None, edges)]

    def cast(self, source: View, target: View) -> None:
        self.map(cast_loop(source.dtype, target.dtype), [source], [target])

    def converted(self, view: View, dtype: DType) -> View:
        if view.dtype == dtype:
            return view
        staged = View.allocate(dtype, view.shape)
        self.cast(view, staged)
        return staged

    def number(self, value: int, dtype: DType) -> View:
        """As `scalar`, for a size that may be open."""
        if type(value) is not Size:
            return scalar(value, dtype)
        return self.converted(View.of_sizes([value], (), INT64), dtype)

    def map(self, loop: Loop, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        """Runs the loop over every element of the outputs."""
        first, operands = outputs[0], []
        for view in inputs:
            operands.append(view if view.shape is first.shape else view.broadcast(first.shape))
        operands += outputs
        self.run_loop(loop, iteration_space(operands, first), len(inputs))

    def run_loop(
        self, loop: Loop, operands: Sequence[View], input_count: int, is_running: bool = False
    ) -> None:
        """Adds the task that runs the loop. `operands` are an iteration space: inputs, then
        outputs.

        `is_running` says that an input is an earlier part of the output, as in a running sum.
        """
        layouts = map(_strides_of, operands)
        kernel, cost, axes, in_place = _loop_run(loop, operands[0].shape, input_count, *layouts)
        inputs, outputs = operands[:input_count], operands[input_count:]
        fields = kernel, inputs, outputs, loop.params, (), cost, False, in_place and not is_running
        # TaskDef's own constructor would take twice as long.
        self.add_sliced(tuple.__new__(TaskDef, fields), () if is_running else axes)
