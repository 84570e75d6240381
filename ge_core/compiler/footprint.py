"""Finds the memory that a plan keeps alive, for the plan cache to count."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator, Set
from types import FunctionType, ModuleType

import numpy as np

from ge_core import tuning
from ge_core._sched import Blueprint
from ge_core.compiler.tables import Tables
from ge_core.core._call import Dispatcher
from ge_core.core._plan import Plan
from ge_core.engines.base import DerivedStorage
from ge_core.engines.native.kernel import NativeCall
from ge_core.graph.edge import ObjectConstant
from ge_core.graph.ir import Dag
from ge_core.ops.custom import PythonCall

# The id and the bytes of each block of memory. Plans that share a block give the same pair.
Blocks = set[tuple[int, int]]


def _nested(tables: Tables) -> Iterator[Plan]:
    """The plans of its loop bodies, branches and tiles."""
    for make_frame in tables.frame_makers.values():
        yield from make_frame.plans()


def bytes_per_run(blueprint: Blueprint, tables: Tables) -> int:
    return blueprint.block_bytes + sum(plan.bytes_per_run for plan in _nested(tables))


def _with_bodies(dag: Dag) -> list[Dag]:
    dags = [dag]
    for outer in dags:
        dags += (body for node in outer.nodes for body in node.bodies)
    return dags


def constants_of(dag: Dag) -> Blocks:
    dags = _with_bodies(dag)
    edges = {e for d in dags for node in d.nodes if not node.is_shared for e in node.inputs}
    edges.update(edge for d in dags for edge in d.results())
    return {(id(e.data), e.data.nbytes) for e in edges if e is not None and e.data is not None}


def of_plan(plan: Plan, exempt: Set[tuple[int, int]]) -> Blocks:
    """The memory that the plan holds, apart from its runs and the `exempt` constants and their
    packed forms."""
    blocks, plans = constants_of(plan.report.dag), [plan]
    for part in plans:
        tables = part.tables
        plans += _nested(tables)
        task_bytes = tuning.TASK_OVERHEAD_BYTES * len(tables.kernels)
        blocks.add((id(part), tuning.PLAN_OVERHEAD_BYTES + task_bytes))
        for storage in tables.constants:
            if isinstance(storage, DerivedStorage):
                source = id(storage.source), storage.source.nbytes
                if source not in exempt:
                    blocks |= {source, (id(storage), storage.nbytes)}
    return blocks - exempt


def of_trace(dag: Dag, objects: Iterable[object]) -> Blocks:
    """The memory held by a traced graph, its Python kernels and their arguments, and `objects`."""
    nodes = [node for part in _with_bodies(dag) for node in part.nodes]
    calls = [node for node in nodes if node.op.from_user]
    arguments = (e.value for node in calls for e in node.inputs if type(e) is ObjectConstant)
    functions = (node.function for node in calls if isinstance(node, PythonCall))
    kernels = (node.kernel for node in calls if isinstance(node, NativeCall))
    reached = _reached([*objects, *functions, *kernels, *arguments])
    return constants_of(dag) | reached | {(id(dag), tuning.TASK_OVERHEAD_BYTES * len(nodes))}


def _reached(pending: list[object]) -> Blocks:
    """Measures the users' objects that these lead to, nearest first. Modules, classes and Executors
    are left out, since dropping a plan doesn't free them."""
    sizes: dict[int, int] = {}
    most = len(pending) + tuning.MOST_MEASURED_OBJECTS
    for item in pending:
        kind = type(item)
        if id(item) in sizes or issubclass(kind, (ModuleType, type, Dispatcher)):
            continue
        if issubclass(kind, np.ndarray):
            sizes[id(item)], parts = np.ndarray.__sizeof__(item), [item.base]  # type: ignore[attr-defined]
        elif type(item) is FunctionType:  # without its globals
            sizes[id(item)], parts = sys.getsizeof(item), [item.__closure__, item.__defaults__]
        else:  # a user's own __sizeof__ may be slow, or fail
            measure = sys.getsizeof if kind.__module__ == "builtins" else object.__sizeof__
            sizes[id(item)], parts = measure(item), gc.get_referents(item)
        pending += parts[: most - len(pending)]
    return {*sizes.items()}
