"""Gives plans machine code: at once, or when they have run long enough to pay for it."""

from __future__ import annotations

import importlib.util
import math
import mmap
from collections.abc import Sequence
from functools import partial

from ge_core import forks, tuning
from ge_core._sched import Schedule
from ge_core.compiler.tables import Tables
from ge_core.core._heat import Heat
from ge_core.core._plan import Plan
from ge_core.engines import tiers
from ge_core.engines.base import Kernel, Mode, RunContext
from ge_core.engines.driver import choose_and_size, tasks_of
from ge_core.engines.registry import engine_for
from ge_core.errors import GraphError
from ge_core.ops.region import Region

OLDEST_LLVMLITE = 0, 45


def obstacle() -> str | None:
    """Why no code can be made in this process, or None if it can."""
    if importlib.util.find_spec("llvmlite") is None:
        return "llvmlite isn't installed; install the extra, ge-executor[llvm]"
    try:
        mmap.mmap(
            -1, 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        ).close()
    except PermissionError:
        return "the system refuses this process executable memory"
    try:
        version = forks.imported("llvmlite").__version__
    except ImportError as error:
        return f"llvmlite can't be imported: {error}"
    if tuple(map(int, version.split(".")[:2])) < OLDEST_LLVMLITE:
        return f"llvmlite {version} is too old; install the extra, ge-executor[llvm]"
    return None


def check_possible() -> None:
    if reason := obstacle():
        raise GraphError(f"codegen='always' can't make machine code: {reason}")


def _least_price(task_count: int) -> int:
    return tuning.COMPILING_NS + tuning.COMPILING_TASK_NS * task_count


def _price(regions: Sequence[Region]) -> int:
    """The estimated nanoseconds to compile the regions. It translates them to LLVM text to find
    that out, which takes a small part of the time."""
    for region in regions:
        choose_and_size(region)
    lines = sum(region.text.count("\n") * (1 + region.needs_passes) for region in regions)
    return tuning.COMPILING_NS + tuning.COMPILING_LINE_NS * lines


def _find(tables: Tables, heat: Heat, fewest_tasks: int) -> tuple[list[Region], int]:
    regions = forks.imported("ge_core.compiler.regions")
    return regions.find_regions(tables, heat.loop, fewest_tasks)  # type: ignore[no-any-return]


def _settle(tables: Tables, heat: Heat, regions: Sequence[Region]) -> None:
    context, kernels = RunContext(), list[Kernel]()
    for region in regions:
        engine = engine_for(region) if region.text else choose_and_size(region)
        kernels += (task.kernel for task in tasks_of(region, engine, context, Mode.NORMAL, {}))
    heat.settle(regions, kernels, len(tables.kernels))


def _review(tables: Tables, tier: tiers.Tier, heat: Heat) -> None:
    """Makes the plan's code if its running time so far would have paid for it, and else sets a
    later review.

    A run calls this once the plan would have paid for code if all of its time could be saved.
    """
    heat.set_price(2 * heat.spent_ns)  # for another try, if this one is interrupted
    try:
        regions, count = (
            ([], 0) if tier is not tiers.active or obstacle() else _find(tables, heat, 2)
        )
        share = min(count / max(len(tables.kernels), 1), 1)
        if regions and heat.spent_ns * share < (price := _price(regions)):
            heat.set_price(math.ceil(price / share))
        else:
            _settle(tables, heat, regions)
    except (MemoryError, RecursionError):
        pass  # the call itself needs neither so much memory nor so much stack


def heat_of(tables: Tables, cost: float, is_tile: bool) -> Heat | None:
    """The counter of running time that triggers `_review`, or None for a parallel plan. `cost` is
    the plan's estimated time."""
    if tables.schedule >= Schedule.PARALLEL:
        return None
    count = len(tables.kernels)
    saved = cost if is_tile else min(cost, tuning.MOST_SAVED_NS * count)
    saved = saved if cost < math.inf else tuning.TASK_NS * count
    return Heat(
        int(saved) + tuning.RUN_NS, _least_price(count), partial(_review, tables, tiers.active)
    )


def make_all_code(plan: Plan) -> None:
    """Makes code now for the plan, and for any bodies and tiles that this code doesn't include."""
    tables, heat = plan.tables, plan.heat
    if heat is not None and heat.is_settled:  # several tasks may share a tile's plan
        return
    regions = [] if heat is None else _find(tables, heat, 1)[0]
    if heat is not None:
        _settle(tables, heat, regions)
    for task, make_frame in tables.frame_makers.items():
        around = next((r for r in regions if r.span is None or task in r.span), None)
        _make_inner_code(make_frame.plans(), tables.nodes[task], around)


def _make_inner_code(plans: Sequence[Plan], node: object, around: Region | None) -> None:
    for plan in plans:
        if around is None or node in around.called:
            make_all_code(plan)
        else:
            for task, make_frame in plan.tables.frame_makers.items():
                _make_inner_code(make_frame.plans(), plan.tables.nodes[task], around)
