"""The `control` engine: branches and loops, whose bodies have already been planned."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

from ge_core import tuning
from ge_core.core._plan import Plan
from ge_core.engines.base import BuiltInEngine, Kernel, Mode, RunContext, TaskDef
from ge_core.engines.costs import picoseconds_of
from ge_core.engines.steps import Steps, results_of
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.sizes import greatest
from ge_core.graph.view import View, aligned_size
from ge_core.kernels import _control
from ge_core.ops.control import Control, Loop

_TASK_PICOSECONDS = picoseconds_of(tuning.TASK_NS)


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
    for edge in node.outputs[: node.state_count] if isinstance(node, Loop) else ():
        offsets.append(offsets[-1] + aligned_size(max(_bytes(edge), 0)))
    return offsets


def _loop_frame(loop: Loop, trip_cost: float) -> FrameMaker:
    count = loop.state_count
    slots: list[tuple[int, int, Sequence[int]]] = [
        (_bytes(edge), offset, ())
        for edge, offset in zip(loop.outputs[:count], _offsets(loop), strict=False)
    ]
    for row in loop.body_results[count:]:
        slots.append(
            (_bytes(row), 0, [0, *(n if isinstance(n, int) else 0 for n in row.shape or ())])
        )
    form = count, loop.sequence_count, loop.has_condition, loop.reverse
    trips_per_poll = 1
    if trip_cost < math.inf:
        trips_per_poll += 1000 * tuning.POLL_NS // (picoseconds_of(trip_cost) + _TASK_PICOSECONDS)
    return FrameMaker(_control.Frame, loop.plans, len(slots), slots, *form, trips_per_poll)


class ControlEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        assert isinstance(node, Control)
        node.workspace_bytes = _offsets(node)[-1]

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        assert isinstance(node, Control)
        cost = max((plan.report.cost for plan in _plans(node)), default=0.0)
        if isinstance(node, Loop):
            name, frame, cost = "loop", _loop_frame(node, cost), math.inf
        else:
            name, frame = "switch", FrameMaker(_control.Frame, node.plans, len(node.outputs))
        steps, kernel = Steps(context), Kernel(name, _control.KERNELS[name], can_fail=True)
        workspace = [View.workspace(node.workspace_bytes)]
        steps.add(
            TaskDef(kernel, steps.operands(node.inputs), results_of(node), frame, workspace, cost)
        )
        return steps.tasks
