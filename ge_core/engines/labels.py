"""The `labels` engine: native kernels that make Python objects."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core.engines.base import BuiltInEngine, Mode, RunContext, TaskDef, gil_kernel
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.kernels import _labels


class LabelsEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        """Objects need no bytes."""

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        name, steps = node.op.name, Steps(context)
        kernel = gil_kernel(name, *_labels.KERNELS[name])
        steps.add(TaskDef(kernel, steps.operands(node.inputs), node.outputs, node.attrs["labels"]))
        return steps.tasks
