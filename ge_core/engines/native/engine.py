"""The engine, which gives each kernel one task."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core.engines.base import BuiltInEngine, Mode, RunContext, TaskDef
from ge_core.engines.native.kernel import NativeCall
from ge_core.graph.ir import Node


class NativeEngine(BuiltInEngine):
    def calc_op_running_param(self, node: Node) -> None:
        assert isinstance(node, NativeCall)
        node.workspace_bytes = node.kernel._workspace_bytes(node.inputs)

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        assert isinstance(node, NativeCall)
        return [TaskDef(node.kernel)]
