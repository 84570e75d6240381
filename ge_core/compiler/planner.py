"""The stages from a graph to a plan, in order."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ge_core import forks
from ge_core._sched import Blueprint, Schedule
from ge_core.compiler import codegen, footprint, undo
from ge_core.compiler.bindings import check_ends, check_fixed_shapes, order_turns, turns
from ge_core.compiler.boxing import box_carried_values, box_results
from ge_core.compiler.collector import collector_paused
from ge_core.compiler.gil import place_releases
from ge_core.compiler.in_place import allow_overwrites, pair_operands
from ge_core.compiler.lowering import NO_HOMES, empty_edge, lower, verify_tasks
from ge_core.compiler.memory import plan_memory
from ge_core.compiler.opening import Replanning
from ge_core.compiler.optimise import FUSING, SIMPLIFYING, drop_dead_nodes, optimise, prepare
from ge_core.compiler.options import Options
from ge_core.compiler.polls import choose_polling, is_worth_staging
from ge_core.compiler.report import Report
from ge_core.compiler.schedule import Scheduled, guard_work, schedule
from ge_core.compiler.segments import cut_segments
from ge_core.compiler.specialise import Evaluator, Folder, simplified, specialise
from ge_core.compiler.strided import share_contiguous_copies
from ge_core.compiler.tables import tabulate
from ge_core.core._cache import PlanCache
from ge_core.core._plan import Plan
from ge_core.core._polling import Polling
from ge_core.core._undo import UndoLog
from ge_core.engines import tiers
from ge_core.engines.base import Mode, RunContext
from ge_core.engines.costs import total_cost
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.sizes import example
from ge_core.graph.symbols import Symbols
from ge_core.graph.types import Sizes, Strides
from ge_core.graph.verifier import Level, verify
from ge_core.ops.control import Control, check_nesting


class Pipelined(NamedTuple):
    """How a plan for `map` is cut."""

    stages: Mapping[int, int]  # by group
    blocks: int  # in each queue that the user didn't configure


class Planner:
    """Makes the plans of one graph. What doesn't depend on input shapes is done once, here.

    Segments put their plans in `cache`. `is_trace` says that only plans keep the graph alive.
    A trace may itself have open sizes, which are those of `symbols`. It then gets one plan.
    """

    def __init__(
        self,
        dag: Dag,
        options: Options,
        evaluate: Evaluator,
        cache: PlanCache,
        context: RunContext | None = None,
        is_trace: bool = False,
        latch_count: int = 0,
        replanning: Replanning | None = None,
        symbols: Symbols | None = None,
    ) -> None:
        options.check()
        self.options = options
        self._codegen = options.codegen if options.optimize else "never"
        if self._codegen == "always":
            codegen.check_possible()
        self._evaluate, self._cache, self._is_trace = evaluate, weakref.ref(cache), is_trace
        self.context = context or RunContext(options.thread_count())
        self._pipelined: Pipelined | None = None
        self._latch_count = latch_count  # in each plan for a SubgraphContext
        self._symbols = symbols
        self._depth = 0  # of the segments that its plan lies in
        self._replanning = replanning or Replanning()
        verify(dag, Level.BUILT, "building")
        if dag.bound:
            check_ends(dag)
        with collector_paused():
            self.dag = simplified(dag, Folder(evaluate, symbols))
            if options.optimize:
                prepare(self.dag)
        if self.dag.bound:  # report now the bindings that are wrong for every shape
            trial = self.dag.copy()
            if options.optimize:
                drop_dead_nodes(trial)
            turns(trial)

    def pipelined(self, stages: Mapping[int, int], blocks: int) -> Planner:
        """A planner for `map`, whose plans are cut into stages. It shares this one's weights."""
        other = copy.copy(self)
        other._pipelined = Pipelined(stages, blocks)
        return other

    def plan(
        self,
        shapes: Sequence[Sizes | None],
        strides: Sequence[Sizes | None] = (),
        symbols: Symbols | None = None,
        writes: Mapping[int, UndoLog] = undo.NO_LOGS,
    ) -> Plan:
        """Makes the plan for inputs of these shapes and strides.

        The shape of an object is None, and so are the strides of a tensor in C order. Any open
        sizes in them are those of `symbols`.

        `writes` maps the position of each output that the caller will copy to an input to that
        input's undo log. The plan may write that input itself, and the output is then empty.
        """
        pairs = zip(self.dag.inputs.values(), shapes, strict=True)
        given = [Edge(edge.dtype, shape) for edge, shape in pairs]
        # An array that the plan takes as an object has no layout that matters.
        strides = tuple(own if e.is_fixed else None for e, own in zip(given, strides, strict=False))
        plan = self._with(symbols)._plan_for(self.dag, given, strides, True, writes)
        self._replanning.note(symbols)
        return plan

    def _with(self, symbols: Symbols | None) -> Planner:
        """A planner for one plan, whose bodies and tiles share its symbols."""
        if symbols is self._symbols:
            return self
        other = copy.copy(self)
        other._symbols = symbols
        return other

    @collector_paused()
    def _plan_for(
        self,
        dag: Dag,
        given: Sequence[Edge],
        strides: Strides = (),
        is_outermost: bool = False,
        writes: Mapping[int, UndoLog] = undo.NO_LOGS,
    ) -> Plan:
        dag = specialise(dag, given, Folder(self._evaluate, self._symbols))
        logs = {log.position: log for log in writes.values()}
        plan = self._plan(dag, strides, is_outermost, is_called=True, logs=logs, writes=writes)
        if self._codegen == "always":
            codegen.make_all_code(plan)
        return plan

    def blocks_of(self, plan: Plan) -> footprint.Blocks:
        """The memory that caching the plan keeps alive. An Executor's own weights don't count."""
        if self._is_trace:
            return footprint.of_plan(plan, set()) | self._constants
        return footprint.of_plan(plan, self._constants)

    @forks.cached_property
    def _constants(self) -> footprint.Blocks:
        return footprint.constants_of(self.dag)

    def _plan_segment(
        self, dag: Dag, given: Sequence[Edge], symbols: Symbols
    ) -> tuple[Plan, footprint.Blocks]:
        inner = self._with(symbols)
        inner._depth += 1
        check_nesting(inner._depth)  # each level takes native stack
        plan = inner._plan_for(dag, given)
        self._replanning.note(symbols)
        return plan, self.blocks_of(plan)

    def _plan(
        self,
        dag: Dag,
        strides: Strides = (),
        is_outermost: bool = False,
        is_called: bool = False,
        homes: Mapping[int, Edge] = NO_HOMES,
        logs: undo.Logs = undo.NO_LOGS,
        writes: Mapping[int, UndoLog] = undo.NO_LOGS,
    ) -> Plan:
        """Takes a specialised graph through the remaining stages, changing it as it goes.

        Only the outermost graph, and no body or segment in it, has stages and latches. A plan that
        `is_called`, unlike a body, has the program for the open sizes. `homes` is for `lower`.
        `logs` are for the inputs that may lie in a caller's array.
        """
        pipelined = self._pipelined if is_outermost else None
        scheduler, threads = self.options.scheduler, self.context.threads
        if self.options.optimize:
            optimise(dag, SIMPLIFYING)
        if dag.bound:
            check_fixed_shapes(dag)
        box_carried_values(dag)
        verify(dag, Level.OPTIMISED, "box_carried_values")
        cut_segments(dag, self._symbols, self._cache, self._plan_segment)
        verify(dag, Level.OPTIMISED, "cut_segments")
        if self.options.optimize:
            optimise(dag, FUSING)
        if any(strides):
            share_contiguous_copies(dag, strides)
            verify(dag, Level.OPTIMISED, "share_contiguous_copies")
        if dag.bound:
            order_turns(dag)
            verify(dag, Level.OPTIMISED, "order_turns")
        nested = self._plan_bodies(dag, logs)
        if self.options.optimize:
            logged = (edge for i, edge in enumerate(dag.inputs.values()) if i in logs)
            allow_overwrites(dag, {*homes.values(), *logged})
            homes = homes or undo.written_in_place(dag, writes)
            verify(dag, Level.OPTIMISED, "allow_overwrites")
        # A pipeline's threads go to its stages.
        if pipelined or scheduler not in ("auto", "parallel"):
            threads = 1
        mode = Mode.FFTS if threads > 1 else Mode.NORMAL
        optimize, symbols = self.options.optimize, self._symbols
        lowered = lower(dag, self.context, mode, optimize, self._plan_tile, strides, symbols, homes)
        if logs:
            lowered = undo.save_before_writes(dag, lowered, logs)
        if threads > 1 and symbols is not None:
            guard_work(total_cost([task.cost for task in lowered.tasks]))
        verify_tasks(dag, lowered)
        for output in homes if writes else ():
            dag.outputs[output] = dag.outputs[output][0], empty_edge(dag.outputs[output][1].dtype)
        stages, ring_blocks = pipelined or (None, 0)
        scheduled = schedule(dag.nodes, lowered, scheduler, threads, stages)
        return self._assemble(dag, scheduled, threads, nested, ring_blocks, is_outermost, is_called)

    def _plan_tile(self, dag: Dag, strides: Strides) -> Plan:
        lowered = lower(dag, self.context, Mode.NORMAL, True, self._plan_tile, strides)
        verify_tasks(dag, lowered)
        return self._assemble(dag, schedule(dag.nodes, lowered, "auto", 1), 1, is_tile=True)

    def _assemble(
        self,
        dag: Dag,
        scheduled: Scheduled,
        threads: int,
        nested: Sequence[Plan] = (),
        ring_blocks: int = 0,
        is_outermost: bool = False,
        is_called: bool = False,
        is_tile: bool = False,
    ) -> Plan:
        """Plans the memory of the scheduled tasks, flattens them into tables, and makes the
        Plan."""
        lowered = scheduled.lowered
        if scheduled.schedule == Schedule.SEQUENTIAL:
            threads = 1
        kernels, starts_with_gil = place_releases(lowered.tasks)
        layout = plan_memory(dag, scheduled, self.options.optimize, ring_blocks)
        symbols = self._symbols
        tables = tabulate(dag, scheduled, kernels, layout, threads, symbols is not None)
        blueprint = Blueprint(tables, self._latch_count if is_outermost else 0)
        kept = {key: (edge, tables.kept_chains.get(edge)) for key, edge in dag.kept.items()}
        report = Report(dag, lowered, kernels, tiers.active.name, kept, symbols)
        outputs = [edge for _, edge in dag.outputs if edge.is_fixed]
        # Outputs are staged for some calls with out=.
        output_bytes = sum(example(edge.nbytes) for edge in outputs)
        is_staged = not is_tile and len(kernels) > 1 and is_worth_staging(report.cost, output_bytes)
        if symbols is not None:
            symbols.work_out(chain(tables.sizes(), [report.work], *(e.sizes for e in outputs)))
        # Stages and latches need each node to fire by itself.
        is_stepped = is_outermost and (self._latch_count or self._pipelined)
        can_heat = self._codegen != "never" and not is_stepped
        return Plan(
            blueprint,
            [edge.sizes if edge.is_fixed else None for edge in dag.inputs.values()],
            [(edge.dtype, edge.sizes if edge.is_fixed else None) for _, edge in dag.outputs],
            starts_with_gil,
            can_fail=is_staged or any(kernel.can_fail for kernel in kernels),
            polling=Polling.NEVER
            if is_tile
            else choose_polling(lowered.tasks, report.cost, is_called),
            bytes_per_run=footprint.bytes_per_run(blueprint, tables),
            threads=max([threads, *(plan.threads for plan in nested)]),
            report=report,
            program=symbols.close() if symbols is not None and is_called else None,
            heat=codegen.heat_of(tables, report.cost, is_tile) if can_heat else None,
        )

    def _plan_bodies(self, dag: Dag, logs: undo.Logs) -> list[Plan]:
        """Plans the bodies of each branch and loop, and returns the plans of those that can run."""
        nodes = [node for node in dag.nodes if isinstance(node, Control)]
        for node in nodes:
            for body in node.bodies:
                if body.failure is None:
                    box_results(node, body)
            if self.options.optimize:
                pair_operands(node)
        logged = undo.logged_edges(dag, logs)
        for node in nodes:
            inner = undo.logs_of_bodies(node, logged)
            node.plans = [
                body.failure or self._plan(body, homes=node.homes_in(body), logs=inner)
                for body in node.bodies
            ]
        return [plan for node in nodes for plan in node.plans if isinstance(plan, Plan)]
