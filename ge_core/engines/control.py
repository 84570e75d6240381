"""The `control` engine: branches and loops, whose bodies have already been planned."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from ge_core import tuning
from ge_core.core._plan import Plan
from ge_core.engines.base import BuiltInEngine, Kernel, Mode, RunContext, TaskDef
from ge_core.engines.costs import picoseconds_of
from ge_core.engines.recipes import place_update
from ge_core.engines.steps import Steps, results_of
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.sizes import greatest
from ge_core.graph.view import View, aligned_size
from ge_core.kernels import _control, _trips
from ge_core.ops.control import Control, Loop

_TASK_PICOSECONDS = picoseconds_of(tuning.TASK_NS)
KERNELS = _control.KERNELS | _trips.KERNELS
IN_PLACE = -1  # for a spare buffer, as in _control.pxd


class LoopForm(NamedTuple):
    """What machine code needs to know of a loop, besides its body."""

    operands: Sequence[View]  # of its task
    slots: Sequence[tuple[int, int, Sequence[int]]]  # the rest are as a Frame takes them
    state_count: int
    sequence_count: int
    has_condition: bool
    reverse: bool
    is_over_rows: bool


class FrameMaker(partial[Any]):
    """Stands in a task's params. Each run calls it to make its own Frame for the task."""

    def plans(self) -> list[Plan]:
        """Those of the bodies or the tile that a Frame runs."""
        bodies = self.args[0] if self.func is _control.Frame else ()
        return [plan for plan in bodies if isinstance(plan, Plan)]

    def sizes(self) -> Iterator[object]:
        """All the numbers that a Frame is given."""
        pending = [*self.args[1:]]
        for item in pending:
            if isinstance(item, tuple | list):
                pending += item
            else:
                yield item


def _plans(node: Control) -> list[Plan]:
    return [plan for plan in node.plans if isinstance(plan, Plan)]


def _bytes(edge: Edge) -> int:
    return edge.nbytes if edge.is_fixed else -1


def _offsets(node: Control) -> list[int]:
    """The workspace is the bodies' arena, then a second buffer for each value of a loop's state.

    Gives where each of those buffers starts, and then the end.
    """
    offsets = [reduce(greatest, (plan.tables.arena_bytes for plan in _plans(node)), 0)]
    for i, edge in enumerate(node.outputs[: node.state_count] if isinstance(node, Loop) else ()):
        offsets.append(offsets[-1] + aligned_size(0 if i in node.updates else max(_bytes(edge), 0)))
    return offsets


def _loop_frame(loop: Loop, operands: Sequence[Any], trip_cost: float) -> FrameMaker:
    count, spares = loop.state_count, _offsets(loop)
    slots: list[tuple[int, int, Sequence[int]]] = [
        (_bytes(edge), IN_PLACE if i in loop.updates else spares[i], ())
        for i, edge in enumerate(loop.outputs[:count])
    ]
    for row in loop.body_results[count:]:
        slots.append(
            (_bytes(row), 0, [0, *(n if isinstance(n, int) else 0 for n in row.shape or ())])
        )
    flags = loop.has_condition, loop.reverse, loop.is_over_rows
    form = LoopForm(operands, slots, count, loop.sequence_count, *flags)
    has_boxes = not loop.has_fixed_operands
    for body in () if has_boxes else _plans(loop):
        if body.heat is not None:
            body.heat.loop = form
    trips_per_poll = 1
    if trip_cost < math.inf:
        trips_per_poll += 1000 * tuning.POLL_NS // (picoseconds_of(trip_cost) + _TASK_PICOSECONDS)
    arguments = loop.plans, len(slots), has_boxes, *form[1:], trips_per_poll
    return FrameMaker(_control.Frame, *arguments)


class ControlEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        assert isinstance(node, Control)
        node.workspace_bytes = _offsets(node)[-1]
        for output, edge in enumerate(node.outputs):
            if output in node.updates:
                place_update(node, output, node.updates[output])
            elif edge.is_fixed:
                edge.view = View.allocate(edge.dtype, edge.sizes)

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        assert isinstance(node, Control)
        cost = max((plan.report.cost for plan in _plans(node)), default=0.0)
        steps, outputs, inputs = Steps(context), results_of(node), list[View | Edge]()
        homes = {position: node.outputs[output].view for output, position in node.updates.items()}
        for position, edge in enumerate(node.operands):
            if (home := homes.get(position)) and home.storage is not edge.view.storage:
                steps.copy((edge.view, home))
            inputs += [home] if home else steps.operands([edge])
        workspace = [View.workspace(node.workspace_bytes)]
        if isinstance(node, Loop):
            frame = _loop_frame(node, [*inputs, *outputs, *workspace], cost)
            name, cost = "loop", math.inf
        else:
            has_boxes = not node.has_fixed_operands
            catches = node.attrs.get("catches", ())
            name = "attempt" if catches else "switch"
            frame = FrameMaker(_control.Frame, node.plans, len(outputs), has_boxes, catches=catches)
        kernel = Kernel(name, KERNELS[name], can_fail=True)
        steps.add(TaskDef(kernel, inputs, outputs, frame, workspace, cost))
        return steps.tasks
