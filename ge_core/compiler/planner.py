"""The stages from a graph to a plan, in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge_core import tuning
from ge_core._plan import Plan
from ge_core._sched import Blueprint
from ge_core.compiler.arena import plan_arena
from ge_core.compiler.lowering import lower
from ge_core.compiler.optimise import optimise
from ge_core.compiler.report import Report
from ge_core.compiler.schedule import SCHEDULERS, schedule
from ge_core.compiler.specialise import Evaluator, specialise
from ge_core.compiler.tables import tabulate
from ge_core.engines import tiers
from ge_core.engines.base import RunContext
from ge_core.graph.ir import Dag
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


class Planner:
    """Makes the plans of one graph. What doesn't depend on input shapes is done once, here."""

    def __init__(self, dag: Dag, options: Options, evaluate: Evaluator) -> None:
        options.check()
        self.options = options
        self.dag = specialise(dag, [edge.shape for edge in dag.inputs.values()], evaluate)
        self._evaluate = evaluate
        self._context = RunContext()

    def plan(self, shapes: Sequence[Sizes]) -> Plan:
        options = self.options
        dag = specialise(self.dag, shapes, self._evaluate)
        if options.optimize:
            optimise(dag)
        lowered = lower(dag, self._context, may_alias=options.optimize)
        lowered, topology = schedule(lowered, options.scheduler)
        tasks = lowered.tasks
        tables = tabulate(lowered, SCHEDULERS[options.scheduler], topology, plan_arena(tasks))
        blueprint = Blueprint(tables)

        cost = sum(task.cost for task in tasks) + tuning.TASK_NS * len(tasks)
        nbytes = blueprint.block_bytes + blueprint.arena_bytes + self._private_bytes(dag)
        nbytes += tuning.PLAN_OVERHEAD_BYTES + tuning.TASK_OVERHEAD_BYTES * len(tasks)
        kernels = (task.kernel.name for task in tasks)
        return Plan(
            blueprint,
            shapes,
            [(edge.dtype, edge.sizes) for _, edge in dag.outputs],
            keeps_gil=cost <= tuning.KEEP_GIL_NS,
            can_fail=any(task.kernel.can_fail for task in tasks),
            nbytes=nbytes,
            report=Report(lowered.nodes, lowered.engines, kernels, tiers.active.name),
        )

    def _private_bytes(self, specialised: Dag) -> int:
        """The size of the constants that were folded for this plan alone."""
        own, shared = _constants(specialised), _constants(self.dag)
        return sum(nbytes for key, nbytes in own.items() if key not in shared)


def _constants(dag: Dag) -> dict[int, int]:
    edges = [edge for node in dag.nodes for edge in node.inputs if edge is not None]
    edges += [edge for _, edge in dag.outputs]
    return {id(edge.data): edge.data.nbytes for edge in edges if edge.data is not None}
