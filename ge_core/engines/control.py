"""The `control` engine: branches and loops, whose bodies have been planned into `node.kernel`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from ge_core import tuning
from ge_core.core._plan import Plan
from ge_core.engines.base import BuiltInEngine, Kernel, Mode, RunContext, TaskDef
from ge_core.engines.steps import Steps, results_of
from ge_core.graph.ir import Edge, Node
from ge_core.graph.view import View, aligned_size
from ge_core.kernels import _control
from ge_core.ops.control import LOOP, loop_results


class FrameMaker(partial[_control.Frame]):
    """As a task's params: each run calls it for its own."""


def _plans(node: Node) -> list[Plan]:
    return [plan for plan in node.kernel if isinstance(plan, Plan)]


def _bytes(edge: Edge) -> int:
    return -1 if edge.is_owned else edge.nbytes


def _offsets(node: Node) -> list[int]:
    """In the workspace, after the bodies' arena: of each carried value's spare, then the end."""
    offsets = [max((plan.blueprint.arena_bytes for plan in _plans(node)), default=0)]
    for edge in node.outputs[: node.attrs.get("carried", 0)]:
        offsets.append(offsets[-1] + aligned_size(max(_bytes(edge), 0)))
    return offsets


def _loop_frame(node: Node, trip_cost: float) -> FrameMaker:
    attrs, count = node.attrs, node.attrs["carried"]
    slots: list[tuple[int, int, Sequence[int]]]
    slots = [
        (_bytes(edge), at, ())
        for edge, at in zip(node.outputs[:count], _offsets(node), strict=False)
    ]
    for row in loop_results(attrs)[count:]:
        slots.append((_bytes(row), 0, [0, *(n if type(n) is int else 0 for n in row.shape or ())]))
    counts = count, attrs["sequences"], attrs["has_condition"], attrs["reverse"]
    trips_per_poll = max(int(tuning.POLL_NS / (trip_cost + tuning.TASK_NS)), 1)
    return FrameMaker(_control.Frame, node.kernel, len(slots), slots, *counts, trips_per_poll)


class ControlEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        node.workspace_bytes = _offsets(node)[-1]

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        cost = max((plan.report.cost for plan in _plans(node)), default=0.0)
        if node.op is LOOP:
            frame, cost = _loop_frame(node, cost), math.inf
        else:
            frame = FrameMaker(_control.Frame, node.kernel, len(node.outputs))
        steps = Steps(context)
        kernel = Kernel(node.op.name, _control.KERNELS[node.op.name], can_fail=True)
        workspace = [View.workspace(node.workspace_bytes)]
        steps.add(
            TaskDef(kernel, steps.operands(node.inputs), results_of(node), frame, workspace, cost)
        )
        return steps.tasks
