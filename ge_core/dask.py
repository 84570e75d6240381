"""A scheduler for Dask: `dask.compute(..., scheduler=ge_core.dask.get)`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import dask
from dask.callbacks import Callback
from dask.core import flatten
from dask.local import get_sync

from ge_core import tuning
from ge_core.compiler.collector import collector_paused
from ge_core.compiler.options import Options
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, ObjectConstant
from ge_core.graph.ir import Dag, Node
from ge_core.graph.types import OBJECT
from ge_core.ops.custom import PythonCall
from ge_core.runtime.executor import Executor

_VERSION = dask.__version__  # type: ignore[attr-defined]
# Some older versions have these names, but with other meanings.
if [*map(int, re.findall(r"\d+", _VERSION))] < [2024, 12, 1]:
    raise ImportError(f"ge_core.dask needs Dask 2024.12.1 or later, not {_VERSION}")

from dask._task_spec import (  # noqa: E402
    Alias,
    DataNode,
    GraphNode,
    Task,
    TaskRef,
    convert_legacy_graph,
)

__all__ = ["get"]


def get(dsk: Any, keys: Any, **options: Any) -> Any:
    """The values of `keys`, a key or nested lists of them, computed on the calling thread.

    `cache` and `callbacks` are as in `dask.get`. The options of Dask's other schedulers, such as
    `num_workers`, are accepted and have no effect.
    """
    cache, callbacks = options.get("cache"), options.get("callbacks")
    has_cache = cache is not None or dask.config.get("cache", None) is not None
    if has_cache or (Callback.active if callbacks is None else callbacks):
        # Both read and write the state of Dask's own scheduler, at every task.
        return get_sync(dsk, keys, cache=cache, callbacks=callbacks)
    wanted = [*dict.fromkeys(flatten(keys) if isinstance(keys, list) else [keys])]
    with collector_paused():
        tasks = convert_legacy_graph(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__())
        executor = Executor(_build(tasks, wanted), Options(1, "auto", False))
        del tasks
    results = executor()
    values = [results] if len(wanted) == 1 else results or ()
    return _nested(keys, dict(zip(wanted, values, strict=True)))


def _nested(keys: Any, values: Mapping[Any, Any]) -> Any:
    return tuple(_nested(key, values) for key in keys) if isinstance(keys, list) else values[keys]


def _call_task(task: GraphNode, keys: Sequence[Any], *values: Any) -> Any:
    return task(dict(zip(keys, values, strict=True)))


def _dependencies(task: GraphNode) -> list[Any]:
    """In the order of writing, which a set would lose."""
    found: dict[Any, None] = {}
    pending: list[Any] = [task]
    while pending:
        item = pending.pop()
        if isinstance(item, Task):
            pending += reversed((*item.args, *item.kwargs.values()))
        elif isinstance(item, TaskRef):
            found[item.key] = None
        elif isinstance(item, GraphNode):
            found.update(dict.fromkeys(item.dependencies))
    return [*found]


def _as_call(task: Any) -> tuple[Any, list[Any]]:
    """A function and its arguments, each a key or an ObjectConstant."""
    if type(task) is Task and not task.kwargs:
        arguments: list[Any] = []
        for item in task.args:
            if type(item) is Alias:
                arguments.append(item.target)
            elif isinstance(item, TaskRef):
                arguments.append(item.key)
            elif isinstance(item, GraphNode):
                break
            else:
                arguments.append(ObjectConstant(item))
        else:
            return task.func, arguments
    keys = _dependencies(task)
    return partial(_call_task, task, keys), keys


def _build(tasks: Mapping[Any, Any], wanted: Sequence[Any]) -> Dag:
    """The tasks that the wanted keys need, depth first."""
    dag = Dag()
    edges: dict[Any, Edge] = {}
    # The tasks being visited: key -> function, arguments left, and operands so far.
    path: dict[Any, tuple[Any, Iterator[Any], list[Edge]]] = {}
    key: Any = object()
    function: Any = None
    arguments, operands = iter(wanted), list[Edge]()
    has_sharing = False
    while True:
        for argument in arguments:
            edge = argument if type(argument) is ObjectConstant else edges.get(argument)
            if edge is not None:
                has_sharing = has_sharing or type(edge) is Edge
            elif type(task := tasks.get(argument)) is DataNode:
                edge = edges[argument] = ObjectConstant(task.value)
            else:
                path[key] = function, arguments, operands
                if task is None or argument in path:
                    raise _unreachable(argument, [*path][1:])
                function, given = _as_call(task)
                key, arguments, operands = argument, iter(given), []
                break
            operands.append(edge)
        else:
            if not path:
                break
            node = PythonCall(function, operands, key)
            edges[key] = edge = Edge(OBJECT, ())
            node.outputs = (edge,)
            dag.nodes.append(node)
            key, (function, arguments, operands) = path.popitem()
            operands.append(edge)
    dag.outputs = [(str(position), edge) for position, edge in enumerate(operands)]
    if has_sharing:
        dag.nodes = _finish_readers_early(dag.nodes)
    return dag


def _unreachable(key: Any, path: list[Any]) -> Exception:
    if key in path:
        cycle = " -> ".join(map(repr, [*path[path.index(key) :], key]))
        return GraphError(f"the tasks have a cycle: {cycle}")
    if path:
        return GraphError(f"task {path[-1]!r} needs {key!r}, which is not in the graph")
    return KeyError(key)


def _finish_readers_early(nodes: Sequence[Node]) -> list[Node]:
    """Runs a result's readers as soon as they lack little, so that it can be released.

    Depth first alone would keep every chunk that two reductions share until the second starts.
    """
    positions = {node.outputs[0]: position for position, node in enumerate(nodes)}
    # Of each node, the sources that have yet to run.
    missing = [{positions[e] for e in node.inputs if e in positions} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for position in reversed(range(len(nodes))):
        for source in missing[position]:
            readers[source].append(position)

    def with_ancestors(position: int) -> list[int]:
        """Nothing, if they are too many."""
        needed = [position]
        for node in needed:
            if len(needed) + len(missing[node]) > tuning.EARLY_TASKS:
                return []
            needed += missing[node]
        return sorted({*needed})

    order: dict[int, Node] = {}
    pending = [*reversed(range(len(nodes)))]
    while pending:
        position = pending.pop()
        if position not in order:
            for node in with_ancestors(position) if missing[position] else (position,):
                order[node] = nodes[node]
                for reader in readers[node]:
                    missing[reader].remove(node)
                pending += readers[node]
    return [*order.values()]
