"""The `labels` engine: native kernels that make Python objects, or read strings."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core.engines.base import BuiltInEngine, Mode, RunContext, TaskDef, gil_kernel
from ge_core.engines.steps import Steps, results_of
from ge_core.graph.ir import Node
from ge_core.kernels import _labels
from ge_core.ops.labels import DECODE, ENCODE, ZIP_MAP

_KERNELS = {op: gil_kernel(op.name, *_labels.KERNELS[op.name]) for op in (ZIP_MAP, DECODE, ENCODE)}


class LabelsEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        """Tensors need their own bytes, which is the default, and objects none."""

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        steps, kernel = Steps(context), _KERNELS[node.op]
        inputs = steps.operands(node.inputs)
        steps.add(TaskDef(kernel, inputs, results_of(node), node.attrs["labels"]))
        return steps.tasks
