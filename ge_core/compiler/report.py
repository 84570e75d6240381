"""What a plan can tell people: its tasks, and why a run failed."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from ge_core import tuning
from ge_core._chain import BAD_INDEX, CANCELLED
from ge_core.compiler.lowering import Lowered
from ge_core.engines.base import Kernel
from ge_core.errors import Cancelled, GraphError, KernelError, KernelIndexError, add_note
from ge_core.graph.ir import Edge, Node
from ge_core.graph.source import located
from ge_core.graph.types import DType, Shape, describe


def kernel_failure(
    node: Node, status: int, message: str, cause: BaseException | None
) -> BaseException:
    """The exception for a kernel that returned `status`, or that left `cause` pending."""
    if status == CANCELLED:
        return Cancelled(f"{node} was cancelled")
    if isinstance(cause, GraphError) and node.op.follows_numpy:
        return located(cause, node.source)
    label = f"{node}" if node.source is None else f"{node} at {node.source}"
    if cause is not None and (node.op.follows_numpy or node.op.from_user):
        add_note(cause, f"{'inside' if node.op.family == 'control' else 'raised by'} {label}")
        return cause
    kind = KernelIndexError if status == BAD_INDEX else KernelError
    error = kind(f"{node}: {message or cause or f'its kernel returned status {status}'}")
    error.__cause__ = cause
    if node.source is not None:
        error.add_note(f"raised by {label}")
    return error


class Task(NamedTuple):
    """The work of one node, or of several that were fused."""

    name: str
    op: str
    engine: str
    kernels: tuple[str, ...]
    outputs: tuple[tuple[DType, Shape | None], ...]


class Explanation:
    """A plan, as `Executor.explain` shows it."""

    def __init__(
        self, tasks: list[Task], scheduler: str, isa: str, arena_bytes: int, data_bytes: int
    ) -> None:
        self.tasks = tasks
        self.scheduler = scheduler
        self.isa = isa
        self.arena_bytes = arena_bytes
        self.execution_data_bytes = data_bytes

    def __repr__(self) -> str:
        rows = [("task", "engine", "kernels", "outputs")]
        for task in self.tasks:
            name = task.name if task.name.isprintable() else repr(task.name)
            outputs = ", ".join(describe(*output) for output in task.outputs)
            rows.append((name, task.engine, " ".join(task.kernels), outputs))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(
            [
                f"{len(self.tasks)} tasks, {self.scheduler} scheduler, {self.isa} kernels, "
                f"arena of {self.arena_bytes} bytes",
                *lines,
            ]
        )


class Report:
    """Keeps, for each kernel call of a plan, the node and the engine that it came from."""

    def __init__(
        self,
        lowered: Lowered,
        kernels: list[Kernel],
        isa: str,
        kept: dict[Edge, tuple[Edge, int | None]],
    ) -> None:
        self.nodes, self._engines, self._kernels = lowered.nodes, lowered.engines, kernels
        self.cost = sum(task.cost for task in lowered.tasks) + tuning.TASK_NS * len(kernels)
        if any(kernel.name == "python" for kernel in kernels):
            self.cost += tuning.POLL_NS  # it may take any time, so a loop looks up after each trip
        self.isa = isa
        self.kept = kept  # the user's edge -> the plan's, and its chain if that owns it

    def failure(
        self, task: int, status: int, message: str, cause: BaseException | None
    ) -> BaseException:
        return kernel_failure(self.nodes[task], status, message, cause)

    @cached_property
    def node_bounds(self) -> list[tuple[str, bool, bool]]:
        """For each kernel call: its node's name, and whether it is that node's first and last."""
        indexed = list(enumerate(self.nodes))
        first = {node: index for index, node in reversed(indexed)}
        last = {node: index for index, node in indexed}
        return [(node.name, first[node] == index, last[node] == index) for index, node in indexed]

    def tasks(self) -> list[Task]:
        grouped: dict[Node, tuple[str, list[str]]] = {}
        for node, engine, kernel in zip(self.nodes, self._engines, self._kernels, strict=True):
            grouped.setdefault(node, (engine, []))[1].append(kernel.name)
        return [
            Task(
                node.name,
                node.op.name,
                engine,
                tuple(kernels),
                tuple((edge.dtype, edge.shape) for edge in node.outputs),
            )
            for node, (engine, kernels) in grouped.items()
        ]
