"""The stages from a graph to a plan, in order."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from ge_core import tuning
from ge_core._plan import Plan
from ge_core._sched import Blueprint
from ge_core.compiler.arena import plan_arena
from ge_core.compiler.gil import place_releases
from ge_core.compiler.lowering import lower
from ge_core.compiler.optimise import optimise
from ge_core.compiler.report import Report
from ge_core.compiler.schedule import SCHEDULERS, schedule
from ge_core.compiler.segments import SegmentPlans, box_carried_values, box_results, cut_segments
from ge_core.compiler.specialise import Evaluator, specialise
from ge_core.compiler.tables import Tables, tabulate
from ge_core.engines import tiers
from ge_core.engines.base import DerivedStorage, RunContext
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.types import Sizes


class Options(NamedTuple):
    threads: int | None
    scheduler: str
    optimize: bool

    def check(self) -> None:
        if self.threads is not None and not (isinstance(self.threads, int) and self.threads > 0):
            raise ValueError(f"threads is a positive integer or None, not {self.threads!r}")
        if self.scheduler not in SCHEDULERS:
            raise ValueError(f"scheduler is one of {', '.join(SCHEDULERS)}, not {self.scheduler!r}")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Planning makes many objects and no cycles. Scanning them would double its time."""
    was_enabled = gc.isenabled()
    if was_enabled:  # or another thread paused it, and may resume it at any moment
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Planner:
    """Makes the plans of one graph. What doesn't depend on input shapes is done once, here."""

    def __init__(
        self, dag: Dag, options: Options, evaluate: Evaluator, context: RunContext | None = None
    ) -> None:
        options.check()
        self.options = options
        with collector_paused():
            self.dag = specialise(dag, [*dag.inputs.values()], evaluate)
        self._evaluate = evaluate
        self._context = context or RunContext()

    def plan(self, shapes: Sequence[Sizes | None]) -> Plan:
        """The shape of an object is None."""
        pairs = zip(self.dag.inputs.values(), shapes, strict=True)
        return self._plan_for(self.dag, [Edge(edge.dtype, shape) for edge, shape in pairs])

    @collector_paused()
    def _plan_for(self, dag: Dag, given: Sequence[Edge]) -> Plan:
        return self._plan(specialise(dag, given, self._evaluate))

    def _segment_plans(self) -> SegmentPlans:
        plans: SegmentPlans = self._context.cache.setdefault(SegmentPlans, SegmentPlans())
        return plans

    def _plan(self, dag: Dag) -> Plan:
        """Uses up a specialised graph."""
        options = self.options
        if options.optimize:
            optimise(dag)
        box_carried_values(dag)
        cut_segments(dag, self._segment_plans, self._plan_for)
        nested = [
            plan
            for node in dag.nodes
            if node.op.family == "control"
            for plan in self._plan_bodies(node)
        ]
        lowered = lower(dag, self._context, may_alias=options.optimize)
        lowered, topology = schedule(dag.nodes, lowered, options.scheduler)
        kernels, starts_with_gil = place_releases(lowered.tasks)
        pairs = zip(lowered.tasks, lowered.nodes, strict=True)
        in_arena = [task for task, node in pairs if task.workspace or not node.is_shared]
        arena_bytes = plan_arena(in_arena, dag.kept.values())
        tables = tabulate(
            dag, lowered, kernels, SCHEDULERS[options.scheduler], topology, arena_bytes
        )
        blueprint = Blueprint(tables)
        kept = {key: (edge, tables.kept_chains.get(edge)) for key, edge in dag.kept.items()}
        return Plan(
            blueprint,
            [None if edge.is_owned else edge.sizes for edge in dag.inputs.values()],
            [(edge.dtype, None if edge.is_owned else edge.sizes) for _, edge in dag.outputs],
            starts_with_gil,
            can_fail=any(kernel.can_fail for kernel in kernels),
            nbytes=self._footprint(dag, tables, blueprint) + sum(plan.nbytes for plan in nested),
            report=Report(lowered, kernels, tiers.active.name, kept),
        )

    def _plan_bodies(self, node: Node) -> list[Plan]:
        """Leaves in `node.kernel` a plan for each, or the error that it raises if it runs."""
        node.kernel = []
        for body in node.attrs["bodies"]:
            if body.failure is None:
                box_results(node, body)
            node.kernel.append(body.failure or self._plan(body))
        return [plan for plan in node.kernel if isinstance(plan, Plan)]

    def _footprint(self, dag: Dag, tables: Tables, blueprint: Blueprint) -> int:
        """The bytes that a plan may come to hold and that no other plan shares."""
        nbytes = blueprint.block_bytes + tuning.PLAN_OVERHEAD_BYTES
        nbytes += tuning.TASK_OVERHEAD_BYTES * len(tables.kernels)
        # Outputs are staged for some calls with out=.
        fixed = (edge for _, edge in dag.outputs if not edge.is_owned)
        nbytes += sum(edge.nbytes for edge in fixed)
        own = {key: n for key, n in _constants(dag).items() if key not in self._shared_constants}
        derived = (storage for storage in tables.constants if isinstance(storage, DerivedStorage))
        return nbytes + sum(own.values()) + sum(s.nbytes for s in derived if id(s.source) in own)

    @cached_property
    def _shared_constants(self) -> dict[int, int]:
        pending, found = [self.dag], {}
        for dag in pending:
            found.update(_constants(dag))
            for node in dag.nodes:
                if node.op.family == "control":
                    pending += node.attrs["bodies"]
        return found


def _constants(dag: Dag) -> dict[int, int]:
    edges = [
        edge for node in dag.nodes if not node.is_shared for edge in node.inputs if edge is not None
    ]
    return {
        id(edge.data): edge.data.nbytes for edge in edges + dag.results() if edge.data is not None
    }
