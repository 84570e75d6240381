"""A plan, as `Executor.explain` shows it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ge_core._plan import Plan
from ge_core._sched import Schedule
from ge_core.graph.ir import Edge, Node
from ge_core.graph.memory import UNBOUND
from ge_core.graph.types import DType, Shape, describe
from ge_core.ops.elementwise import FUSED

_WIDEST_CELL = 60


class Tensor(NamedTuple):
    """A node's result, and where it lives.

    `place` is "arena", "output", "tile", "heap", or a container such as "TBuf 3". `offset` counts
    bytes from the start of the arena, if it is there.
    """

    name: str
    dtype: DType
    shape: Shape | None
    place: str
    offset: int | None

    def __str__(self) -> str:
        at = "" if self.offset is None else f" at {self.offset}"
        return f"{describe(self.dtype, self.shape)} in {self.place}{at}"


class Task(NamedTuple):
    """The work of one node, or of the several in `fused`."""

    name: str
    op: str
    engine: str
    kernels: tuple[str, ...]
    outputs: tuple[tuple[DType, Shape | None], ...]
    fused: tuple[str, ...]
    tensors: tuple[Tensor, ...]  # those inside a fused group too


def _place(edge: Edge) -> tuple[str, int | None]:
    if edge.is_owned:
        return "heap", None
    if not hasattr(edge, "view"):
        return "tile", None
    storage = edge.view.storage
    if not storage.in_arena:
        return "output", None
    place = "arena" if storage._binding is UNBOUND else storage._binding.container
    return place, storage.offset + edge.view.offset


def _parts(node: Node) -> Sequence[str]:
    return node.attrs.get("parts", [node.name]) if not node.op.from_user else [node.name]


def _tasks(plan: Plan) -> Iterator[Task]:
    report = plan.report
    grouped: dict[Node, tuple[str, list[str]]] = {}
    for node, engine, kernel in zip(report.nodes, report.engines, report.kernels, strict=True):
        grouped.setdefault(node, (engine, []))[1].append(kernel.name)
    for node, (engine, kernels) in grouped.items():
        members = node.attrs["members"] if node.op is FUSED else [node]
        names = tuple(dict.fromkeys(name for member in members for name in _parts(member)))
        yield Task(
            node.name,
            node.op.name,
            engine,
            tuple(kernels),
            tuple((edge.dtype, edge.shape) for edge in node.outputs),
            names if len(names) > 1 else (),
            tuple(
                Tensor(member.name, edge.dtype, edge.shape, *_place(edge))
                for member in members
                for edge in member.outputs
            ),
        )


def _cell(text: str) -> str:
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def _counted(kernels: Sequence[str]) -> str:
    runs = ((name, len([*run])) for name, run in groupby(kernels))
    return " ".join(name if count == 1 else f"{name}*{count}" for name, count in runs)


class Explanation:
    def __init__(self, plan: Plan) -> None:
        blueprint = plan.blueprint
        self.tasks = [*_tasks(plan)]
        self.tensors = [tensor for task in self.tasks for tensor in task.tensors]
        self.scheduler = min(blueprint.schedule, Schedule.PARALLEL).name.lower()
        self.threads = plan.threads
        self.isa: str = plan.report.isa
        self.arena_bytes = blueprint.arena_bytes
        self.execution_data_bytes = blueprint.block_bytes

    def __repr__(self) -> str:
        rows = [("task", "engine", "kernels", "results")]
        for task in self.tasks:
            head = _cell(task.name), task.engine, _cell(_counted(task.kernels))
            if task.op == FUSED.name:
                rows.append((*head, "fused:"))
                rows += [
                    (f"  {_cell(tensor.name)}", "", "", str(tensor)) for tensor in task.tensors
                ]
            else:
                rows.append((*head, ", ".join(map(str, task.tensors))))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        threads = f" on {self.threads} threads" if self.threads > 1 else ""
        return "\n".join(
            [
                f"{len(self.tasks)} tasks, {self.scheduler} scheduler{threads}, "
                f"{self.isa} kernels, arena of {self.arena_bytes} bytes",
                *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            ]
        )
