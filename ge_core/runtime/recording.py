"""Has an Executor's calls go through timed runs, and works out each node's share."""

from __future__ import annotations

import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ge_core import forks, tuning
from ge_core.compiler.report import Report
from ge_core.core._plan import Plan, Run
from ge_core.core._timing import Probe, Timeline, clock_costs, thread_id
from ge_core.graph.source import Source
from ge_core.ops.control import SWITCH
from ge_core.ops.fused import FUSED, workers_of
from ge_core.ops.region import REGION


class Site(NamedTuple):
    """What is the same of a node in every plan."""

    name: str
    op: str
    source: Source | None


class Span(NamedTuple):
    site: Site
    kernel: str
    thread: int
    start_ns: int
    end_ns: int


class _Probed(NamedTuple):
    probe: Probe
    sites: Sequence[Site]  # by task, and then by the task at which each region starts
    has_loop_code: bool  # whether it is a loop's body, whose trips machine code takes
    report: Report
    bodies: dict[int, list[_Probed]]  # by task
    is_tile: bool


class Recording:
    def __init__(self) -> None:
        self._timeline = Timeline(tuning.MOST_SPANS)
        self.clock_ns, self._wrapping_ns = clock_costs()
        self._plans: dict[Plan, Plan] = {}
        self._numbers = itertools.count()
        self._probed: dict[int, _Probed] = {}
        self._outermost: list[_Probed] = []
        self.calls = 0
        self.thread_names: dict[int | None, str] = {}
        self._counting = forks.new_lock()

    def timed(self, plan: Plan) -> Plan:
        """What a call runs in place of this plan."""
        with self._counting:
            self.calls += 1
        self.thread_names[thread_id()] = threading.current_thread().name
        # One look-up, since another thread may end the profile at any moment.
        if (timed := self._plans.get(home := plan.home)) is None:
            timed = self._plans[home] = home.with_own_runs(partial(self._adopt, home))
        return timed.sized_like(plan)

    def release_plans(self) -> None:
        self._plans.clear()

    def _adopt(self, plan: Plan, run: Run) -> None:
        self._outermost.append(self._probe(plan, run, "", is_tile=False))

    def _probe(self, plan: Plan, run: Run, prefix: str, is_tile: bool) -> _Probed:
        number, nodes = next(self._numbers), [*workers_of(plan.report.nodes)]
        sites = [Site(prefix + node.name, node.op.name, node.source) for node in nodes]
        bodies: dict[int, list[_Probed]] = {}
        for task, frame in run.frames.items():
            node, bodies[task] = nodes[task], []
            for position, (body, its_run) in enumerate(zip(frame.bodies, frame.runs, strict=True)):
                if isinstance(body, Plan) and its_run is not None:
                    branch = f"[{position}]" if node.op is SWITCH else ""
                    inside = prefix if node.op is FUSED else f"{prefix}{node.name}{branch}/"
                    bodies[task].append(self._probe(body, its_run, inside, node.op is FUSED))
        # A large group has thousands of tiles, which would crowd all else out of the timeline.
        probe = Probe(run, None if is_tile else self._timeline, number)
        for task, probed in bodies.items():
            if any(inner.has_loop_code for inner in probed):
                sites[task] = sites[task]._replace(op=REGION.name)
        sites *= 2
        for region in probe.regions:
            for first in (region.span or ())[:1]:
                sites[len(nodes) + first] = Site(prefix + region.name, REGION.name, region.source)
        has_loop_code = any(region.span is None for region in probe.regions)
        self._probed[number] = _Probed(probe, sites, has_loop_code, plan.report, bodies, is_tile)
        return self._probed[number]

    def totals(self) -> tuple[Counter[Site], dict[Site, float], int]:
        """Each node's firings, and its own nanoseconds; and the spans that a full timeline has."""
        firings: Counter[Site] = Counter()
        times: dict[Site, float] = {}
        span_count = 0

        def add_times(probed: _Probed) -> float:
            """Gives what its tasks, and timing them, took of the node around them."""
            nonlocal span_count
            whole, counts = 0.0, Counter[Site]()
            for task, (calls, ns) in enumerate(probed.probe.read()):
                if not calls:
                    continue
                site, bodies = probed.sites[task], probed.bodies.get(task, ())
                own = ns - calls * self.clock_ns
                times[site] = times.setdefault(site, 0) + max(own - sum(map(add_times, bodies)), 0)
                whole += own + calls * self._wrapping_ns
                if not probed.is_tile:
                    span_count += calls
                    # A node fires once, however many slices and tiles it has.
                    members = (member for body in bodies if body.is_tile for member in body.sites)
                    for fired in (site, *members):
                        counts[fired] = max(counts[fired], calls)
            firings.update(counts)
            return whole

        for probed in [*self._outermost]:
            add_times(probed)
        return firings, times, span_count

    def spans(self) -> Iterator[Span]:
        for number, task, *when in self._timeline.read():
            probed = self._probed[number]
            site = probed.sites[task]
            kernel = (
                "machine code"
                if task >= len(probed.report.kernels)
                else probed.report.kernels[task].name
            )
            yield Span(site, kernel, *when)
