"""The stages from a graph to a plan, in order."""

from __future__ import annotations

import gc
import math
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
from ge_core.compiler.specialise import Evaluator, specialise
from ge_core.compiler.tables import Tables, tabulate
from ge_core.engines import tiers
from ge_core.engines.base import DerivedStorage, RunContext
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
            self.dag = specialise(dag, [edge.shape for edge in dag.inputs.values()], evaluate)
        self._evaluate = evaluate
        self._context = context or RunContext()

    @collector_paused()
    def plan(self, shapes: Sequence[Sizes | None]) -> Plan:
        """The shape of an object is None."""
        options = self.options
        dag = specialise(self.dag, shapes, self._evaluate)
        if options.optimize:
            optimise(dag)
        lowered = lower(dag, self._context, may_alias=options.optimize)
        lowered, topology = schedule(dag.nodes, lowered, options.scheduler)
        kernels, starts_with_gil = place_releases(lowered.tasks)
        arena_bytes = plan_arena(lowered.tasks)
        tables = tabulate(
            dag, lowered, kernels, SCHEDULERS[options.scheduler], topology, arena_bytes
        )
        blueprint = Blueprint(tables)
        return Plan(
            blueprint,
            shapes,
            [(edge.dtype, None if edge.dtype.hasobject else edge.sizes) for _, edge in dag.outputs],
            starts_with_gil,
            can_fail=any(kernel.can_fail for kernel in kernels),
            nbytes=self._footprint(dag, tables, blueprint),
            report=Report(lowered.nodes, lowered.engines, kernels, tiers.active.name),
        )

    def _footprint(self, dag: Dag, tables: Tables, blueprint: Blueprint) -> int:
        """The bytes that a plan may come to hold and that no other plan shares."""
        nbytes = blueprint.block_bytes + blueprint.arena_bytes + tuning.PLAN_OVERHEAD_BYTES
        nbytes += tuning.TASK_OVERHEAD_BYTES * len(tables.kernels)
        # Outputs are staged for some calls with out=.
        nbytes += sum(math.prod(edge.sizes) * edge.dtype.itemsize for _, edge in dag.outputs)
        own = {key: n for key, n in _constants(dag).items() if key not in self._shared_constants}
        derived = (storage for storage in tables.constants if isinstance(storage, DerivedStorage))
        return nbytes + sum(own.values()) + sum(s.nbytes for s in derived if id(s.source) in own)

    @cached_property
    def _shared_constants(self) -> dict[int, int]:
        return _constants(self.dag)


def _constants(dag: Dag) -> dict[int, int]:
    edges = [edge for node in dag.nodes for edge in node.inputs if edge is not None]
    edges += [edge for _, edge in dag.outputs]
    return {id(edge.data): edge.data.nbytes for edge in edges if edge.data is not None}
