"""The engine. It loads the rest of this package, and llvmlite, only when it makes code."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core import forks
from ge_core.engines.base import BuiltInEngine, Kernel, Mode, RunContext, TaskDef
from ge_core.graph.ir import Node
from ge_core.ops.region import Region


class LlvmEngine(BuiltInEngine):
    def supports(self, node: Node) -> bool:
        return isinstance(node, Region)

    def calc_op_running_param(self, node: Node) -> None:
        """Translates the region to LLVM text, whose length tells what compiling will cost. The code
        works in the memory that was planned for the tasks that it replaces."""
        assert isinstance(node, Region)
        node.text = forks.imported("ge_core.engines.llvm.translation").translated(node)
        node.output_bytes, node.workspace_bytes = [], 0

    def generate_task(self, node: Node, context: RunContext, mode: Mode) -> Sequence[TaskDef]:
        assert isinstance(node, Region)
        machine = forks.imported("ge_core.engines.llvm.machine")
        code, node.text = machine.MachineCode(node.text, node.needs_passes), ""
        return [TaskDef(Kernel("machine code", code.address, can_fail=True, owner=code))]
