"""The stages from a graph to a plan, in order."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from ge_core import forks, tuning
from ge_core._sched import Blueprint, Schedule
from ge_core.compiler.bindings import check_ends, check_fixed_shapes, order_turns, turns
from ge_core.compiler.collector import collector_paused
from ge_core.compiler.gil import place_releases
from ge_core.compiler.lowering import lower
from ge_core.compiler.memory import plan_memory
from ge_core.compiler.optimise import drop_dead_nodes, optimise, prepare
from ge_core.compiler.options import Options
from ge_core.compiler.polls import choose_polling, is_worth_staging
from ge_core.compiler.report import Report
from ge_core.compiler.schedule import Scheduled, schedule
from ge_core.compiler.segments import SegmentPlans, box_carried_values, box_results, cut_segments
from ge_core.compiler.specialise import Evaluator, Folder, specialise
from ge_core.compiler.strided import share_contiguous_copies
from ge_core.compiler.tables import Tables, tabulate
from ge_core.core._plan import Plan
from ge_core.core._polling import Polling
from ge_core.engines import tiers
from ge_core.engines.base import DerivedStorage, Mode, RunContext
from ge_core.graph.ir import Dag, Edge, Node
from ge_core.graph.types import Sizes, Strides


class Pipelined(NamedTuple):
    """How a plan for `map` is cut."""

    stages: Mapping[int, int]  # by group
    blocks: int  # in a queue of the compiler's own


class Planner:
    """Makes the plans of one graph. What doesn't depend on input shapes is done once, here."""

    def __init__(
        self,
        dag: Dag,
        options: Options,
        evaluate: Evaluator,
        context: RunContext | None = None,
        latch_count: int = 0,
    ) -> None:
        options.check()
        self.options = options
        self._evaluate = evaluate
        self.context = context or RunContext(options.thread_count())
        self._pipelined: Pipelined | None = None
        self._latch_count = latch_count  # in each plan for a SubgraphContext
        if dag.bound:
            check_ends(dag)
        with collector_paused():
            self.dag = specialise(dag, [*dag.inputs.values()], Folder(evaluate))
            if options.optimize:
                prepare(self.dag)
        if self.dag.bound:  # what is wrong for every shape is said now
            trial = self.dag.copy()
            if options.optimize:
                drop_dead_nodes(trial)
            turns(trial)

    def pipelined(self, stages: Mapping[int, int], blocks: int) -> Planner:
        """One that shares this one's weights, and whose plans a Pipeline runs."""
        other = copy.copy(self)
        other._pipelined = Pipelined(stages, blocks)
        return other

    def plan(self, shapes: Sequence[Sizes | None], strides: Sequence[Sizes | None] = ()) -> Plan:
        """The shape of an object is None, and so are the strides of a tensor in C order."""
        pairs = zip(self.dag.inputs.values(), shapes, strict=True)
        given = [Edge(edge.dtype, shape) for edge, shape in pairs]
        strides = tuple(strides) if any(strides) else ()
        return self._plan_for(self.dag, given, self._pipelined, strides, self._latch_count)

    @collector_paused()
    def _plan_for(
        self,
        dag: Dag,
        given: Sequence[Edge],
        pipelined: Pipelined | None = None,
        strides: Strides = (),
        latch_count: int = 0,
    ) -> Plan:
        dag = specialise(dag, given, Folder(self._evaluate))
        return self._plan(dag, pipelined, strides, latch_count)

    def _segment_plans(self) -> SegmentPlans:
        cache = self.context.cache
        plans: SegmentPlans = cache.get(SegmentPlans) or cache.setdefault(
            SegmentPlans, SegmentPlans()
        )
        return plans

    def _plan(
        self,
        dag: Dag,
        pipelined: Pipelined | None = None,
        strides: Strides = (),
        latch_count: int = 0,
    ) -> Plan:
        """Uses up a specialised graph."""
        scheduler, threads = self.options.scheduler, self.context.threads
        if self.options.optimize:
            optimise(dag, self._plan_tile)
        if strides:
            share_contiguous_copies(dag, compress(dag.inputs, strides))
        if dag.bound:
            check_fixed_shapes(dag)
        box_carried_values(dag)
        cut_segments(dag, self._segment_plans, self._plan_for)
        if dag.bound:
            order_turns(dag)
        nested = [
            plan
            for node in dag.nodes
            if node.op.family == "control"
            for plan in self._plan_bodies(node)
        ]
        # A pipeline's threads go to its stages.
        if pipelined or scheduler not in ("auto", "parallel"):
            threads = 1
        mode = Mode.FFTS if threads > 1 else Mode.NORMAL
        lowered = lower(dag, self.context, mode, self.options.optimize, strides)
        stages, ring_blocks = pipelined or (None, 0)
        scheduled = schedule(dag.nodes, lowered, scheduler, threads, stages)
        return self._assemble(dag, scheduled, threads, nested, ring_blocks, strides, latch_count)

    def _plan_tile(self, dag: Dag, strides: Strides) -> Plan:
        lowered = lower(dag, self.context, Mode.NORMAL, may_alias=True, strides=strides)
        return self._assemble(dag, schedule(dag.nodes, lowered, "auto", 1), 1, is_tile=True)

    def _assemble(
        self,
        dag: Dag,
        scheduled: Scheduled,
        threads: int,
        nested: Sequence[Plan] = (),
        ring_blocks: int = 0,
        strides: Strides = (),
        latch_count: int = 0,
        is_tile: bool = False,
    ) -> Plan:
        lowered = scheduled.lowered
        if scheduled.schedule == Schedule.SEQUENTIAL:
            threads = 1
        kernels, starts_with_gil = place_releases(lowered.tasks)
        layout = plan_memory(dag, scheduled, self.options.optimize, ring_blocks)
        tables = tabulate(dag, scheduled, kernels, layout, threads)
        blueprint = Blueprint(tables, latch_count)
        kept = {key: (edge, tables.kept_chains.get(edge)) for key, edge in dag.kept.items()}
        report = Report(dag, lowered, kernels, tiers.active.name, kept)
        # Outputs are staged for some calls with out=.
        output_bytes = sum(edge.nbytes for _, edge in dag.outputs if not edge.is_owned)
        is_staged = not is_tile and len(kernels) > 1 and is_worth_staging(report.cost, output_bytes)
        return Plan(
            blueprint,
            [None if edge.is_owned else edge.sizes for edge in dag.inputs.values()],
            [(edge.dtype, None if edge.is_owned else edge.sizes) for _, edge in dag.outputs],
            starts_with_gil,
            can_fail=is_staged or any(kernel.can_fail for kernel in kernels),
            polling=Polling.NEVER if is_tile else choose_polling(lowered.tasks, report.cost),
            nbytes=self._footprint(dag, tables, blueprint)
            + output_bytes
            + sum(plan.nbytes for plan in nested),
            threads=max([threads, *(plan.threads for plan in nested)]),
            report=report,
            input_strides=strides or None,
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
        own = {key: n for key, n in _constants(dag).items() if key not in self._shared_constants}
        derived = (storage for storage in tables.constants if isinstance(storage, DerivedStorage))
        return nbytes + sum(own.values()) + sum(s.nbytes for s in derived if id(s.source) in own)

    @forks.cached_property
    def _shared_constants(self) -> dict[int, int]:
        pending, found = [self.dag], {}
        for dag in pending:
            found.update(_constants(dag))
            pending += (body for node in dag.nodes for body in node.bodies)
        return found


def _constants(dag: Dag) -> dict[int, int]:
    edges = [
        edge for node in dag.nodes if not node.is_shared for edge in node.inputs if edge is not None
    ]
    return {
        id(edge.data): edge.data.nbytes for edge in edges + dag.results() if edge.data is not None
    }
