"""The `segment` engine: nodes whose sizes get their values in mid-run."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ge_core.engines.base import BuiltInEngine, Kernel, Mode, RunContext, TaskDef
from ge_core.engines.control import FrameMaker
from ge_core.engines.steps import Steps, results_of
from ge_core.graph.ir import Node
from ge_core.kernels import _segments
from ge_core.ops.segment import SegmentCall

_SEGMENT = Kernel("segment", _segments.KERNELS["segment"], can_fail=True)


class SegmentEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        """Outputs of fixed shape need their own bytes, which is the default."""

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        assert isinstance(node, SegmentCall)
        steps, frame = (
            Steps(context),
            FrameMaker(_segments.SegmentFrame, node.segment, node.value_count),
        )
        outputs = [result for result in results_of(node) if not result.dtype.hasobject]
        steps.add(TaskDef(_SEGMENT, steps.operands(node.inputs), outputs, frame, cost=math.inf))
        return steps.tasks
