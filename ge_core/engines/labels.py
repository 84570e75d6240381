"""The `labels` engine: native kernels that make Python objects."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core import _labels
from ge_core.engines.base import BuiltInEngine, Kernel, Mode, RunContext, TaskDef
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node


class LabelsEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        """Objects need no bytes."""

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        name, steps = node.op.name, Steps(context)
        keeping, releasing = (Kernel(name, address, True) for address in _labels.KERNELS[name])
        kernel = keeping._replace(then_release=releasing)
        steps.add(TaskDef(kernel, steps.operands(node.inputs), node.outputs, node.attrs["labels"]))
        return steps.tasks
