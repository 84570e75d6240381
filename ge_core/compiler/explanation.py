"""A plan, as `Executor.explain` shows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ge_core import tuning
from ge_core._sched import Schedule
from ge_core.compiler.opening import pins_of
from ge_core.core._plan import Plan
from ge_core.graph import drawing
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Node
from ge_core.graph.memory import UNBOUND
from ge_core.graph.types import DType, Shape, describe
from ge_core.ops.control import Control
from ge_core.ops.fused import FUSED, FusedGroup, workers_of
from ge_core.ops.region import REGION, Region
from ge_core.ops.segment import SegmentCall
from ge_core.text import cell, counted, printable, table

Evaluator = Callable[[Any], Any]  # from a Size to its value in the call


class Tensor(NamedTuple):
    """A node's result, and where it lives.

    `place` is "arena", "output", "tile", "heap", "registers", or a container such as "TBuf 3".
    `offset` counts bytes from the start of the arena, if it is there.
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
    bodies: tuple[Explanation | None, ...]  # None for a body that can't take these shapes


def _shape(edge: Edge, value_of: Evaluator) -> Shape | None:
    return edge.shape and tuple(map(value_of, edge.shape))


def _place(edge: Edge, value_of: Evaluator, region: Region | None) -> tuple[str, int | None]:
    if not edge.is_fixed:
        return "heap", None
    if not edge.is_placed:
        return "tile", None
    storage = edge.view.storage
    if region is not None and storage in region.held and storage.in_arena:
        return "registers", None
    if not storage.in_arena:
        return "output", None
    place = "arena" if storage._binding is UNBOUND else storage._binding.container
    return place, value_of(storage.offset) + value_of(edge.view.offset)


def _regions(plan: Plan | Exception) -> Sequence[Region]:
    return plan.heat.regions if isinstance(plan, Plan) and plan.heat is not None else ()


def _region_of(node: Node, around: Region | None) -> Region | None:
    """The region of machine code that does the node's work, if any. `around` is the region, if
    there is one, into which the node's whole plan is inlined."""
    if isinstance(node, Region):
        return node
    if around is not None and node not in around.called:
        return around
    if isinstance(node, Control):
        return next((r for body in node.plans for r in _regions(body) if r.span is None), None)
    tiles = node.tile_plans if isinstance(node, FusedGroup) else ()
    return next((region for tile in tiles for region in _regions(tile)), None)


def _tasks(plan: Plan, value_of: Evaluator, around: Region | None) -> Iterator[tuple[Node, Task]]:
    """Yields each node that has work in the plan, with the Task that describes it to users."""
    owners: list[Node] = [*plan.report.nodes]
    for region in () if around else _regions(plan):
        for position in region.span or ():
            owners[position] = region
    kernels_of: dict[Node, list[str]] = {}
    workers: dict[Node, dict[Node, None]] = {}
    rows = zip(owners, plan.report.kernels, workers_of(plan.report.nodes), strict=True)
    for node, kernel, worker in rows:
        kernels_of.setdefault(node, []).append(kernel.name)
        workers.setdefault(node, {}).update(dict.fromkeys(worker.members or [worker]))
    for node, kernels in kernels_of.items():
        code = _region_of(node, around)
        is_split = len(kernels) < plan.report.task_counts[node]  # a region has its other tasks
        members = [*workers[node]] if is_split else node.members or [node]
        names = tuple({name: None for m in members for name in m.absorbed or [m.name]})
        bodies = node.plans if isinstance(node, Control) else ()
        task = Task(
            node.name,
            node.op.name,
            (code or node).engine or "",
            tuple(kernels),
            tuple((edge.dtype, _shape(edge, value_of)) for edge in node.outputs),
            names if len(names) > 1 else (),
            tuple(
                Tensor(
                    member.name, edge.dtype, _shape(edge, value_of), *_place(edge, value_of, code)
                )
                for member in members
                for edge in member.outputs
            ),
            tuple(
                Explanation(body, value_of, code) if isinstance(body, Plan) else None
                for body in bodies
            ),
        )
        yield node, task


def _kernels(task: Task) -> str:
    runs = ((name, len([*run])) for name, run in groupby(task.kernels))
    return " ".join(name if count == 1 else f"{name}*{count}" for name, count in runs)


class Explanation:
    """A plan, with the sizes of one call. It prints as a table, and Jupyter draws it.

    `open_sizes` has the value of each size that the plan leaves open, and `guards` what it assumes
    of those. `pins` are the guards that allow only one value, each with the node or line that needs
    it.
    """

    def __init__(
        self, plan: Plan, value_of: Evaluator | None = None, around: Region | None = None
    ) -> None:
        blueprint, symbols = plan.blueprint, plan.report.symbols
        value_of = value_of or plan.report.evaluator(plan.sizes)
        self._dag, self._tasks = plan.report.dag, dict(_tasks(plan, value_of, around))
        self.open_sizes: dict[str, int] = {}
        self.guards: list[str] = []
        self.pins: list[str] = []
        if plan.program is not None:
            self.open_sizes = {
                name: plan.sizes[position] for position, name in symbols.open_names()
            }
            self.guards, self.pins = symbols.guard_texts(), [*map(str, pins_of(symbols))]
        for node, task in self._tasks.items():
            self.pins += map(str, node.segment.pins) if isinstance(node, SegmentCall) else ()
            self.pins += (pin for body in task.bodies if body for pin in body.pins)
        self.tasks = [*self._tasks.values()]
        self.tensors = [tensor for task in self.tasks for tensor in task.tensors]
        self.scheduler = min(blueprint.schedule, Schedule.PARALLEL).name.lower()
        self.threads = plan.threads
        self.isa: str = plan.report.isa
        self.arena_bytes = value_of(plan.tables.arena_bytes)
        self.execution_data_bytes = blueprint.block_bytes

    def _rows(self, indent: str) -> Iterator[tuple[str, str, str, str]]:
        for node, task in self._tasks.items():
            name = f"{task.op}:" if node.op in (FUSED, REGION) else cell(task.name)
            head = indent + name, cell(task.engine), cell(_kernels(task))
            if node.op in (FUSED, REGION):
                yield *head, ""
                for tensor in task.tensors:
                    yield f"{indent}  {cell(tensor.name)}", "", "", str(tensor)
            else:
                yield *head, ", ".join(map(str, task.tensors))
            for position, body in enumerate(task.bodies):
                note = "fails on these shapes" if body is None else ""
                yield f"{indent}  {node.title_of_body(position)}:", "", "", note
                yield from () if body is None else body._rows(indent + "    ")

    def __repr__(self) -> str:
        threads = f" on {self.threads} threads" if self.threads > 1 else ""
        return (
            (
                f"{counted(len(self.tasks), 'task')}, {self.scheduler} scheduler{threads}, "
                f"{self.isa} kernels, arena of {self.arena_bytes} bytes\n"
            )
            + "".join(self._size_lines())
            + table([("task", "engine", "kernels", "results"), *self._rows("")])
        )

    def _size_lines(self) -> Iterator[str]:
        sizes = [f"{name} = {size}" for name, size in self.open_sizes.items()]
        hidden = len(self.guards) - tuning.MOST_PRINTED_GUARDS
        guards = self.guards[: tuning.MOST_PRINTED_GUARDS] + [f"and {hidden} more"] * (hidden > 0)
        for title, items in (("open sizes", sizes), ("guards", guards), ("pinned", self.pins)):
            if items:
                yield f"{title}: {printable('; '.join(items))}\n"

    def _all_tasks(self) -> Iterator[tuple[Node, Task]]:
        for node, task in self._tasks.items():
            yield node, task
            for body in filter(None, task.bodies):
                yield from body._all_tasks()

    def to_dot(self) -> str:
        """The plan in Graphviz's language."""
        tasks = dict(self._all_tasks())
        in_regions = {m for node in tasks if node.op is REGION for m in node.members}

        def caption(node: Node) -> list[str]:
            if node not in tasks:
                is_code = not in_regions.isdisjoint(node.members or [node])
                return [
                    *drawing.name_and_operator(node),
                    "llvm: a region" if is_code else "no task",
                ]
            task = tasks[node]
            work = f"{task.engine}: {_kernels(task)}"
            if node.op is FUSED:
                return ["fused", work, *(f"{x.name}: {x}" for x in task.tensors)]
            return [*drawing.name_and_operator(node), work, *map(str, task.tensors)]

        return drawing.to_dot(self._dag, caption)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return drawing.notebook_forms(self._dag, self.to_dot, repr(self))
