"""The `labels` engine: native kernels that make Python objects."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core.engines.base import BuiltInEngine, Mode, RunContext, TaskDef, gil_kernel
from ge_core.engines.steps import Steps
from ge_core.graph.ir import Node
from ge_core.kernels import _labels
from ge_core.ops.labels import DECODE, ZIP_MAP

_KERNELS = {
    ZIP_MAP: gil_kernel("ZipMap", *_labels.KERNELS["ZipMap"]),
    DECODE: gil_kernel("decode", *_labels.KERNELS["decode"]),
}


class LabelsEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        """Objects need no bytes."""

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        steps, kernel = Steps(context), _KERNELS[node.op]
        steps.add(TaskDef(kernel, steps.operands(node.inputs), node.outputs, node.attrs["labels"]))
        return steps.tasks
