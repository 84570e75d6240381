"""What `Executor.profile` gives: tables of time, and a trace."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from ge_core import forks, tuning
from ge_core.core._call import Dispatcher
from ge_core.errors import StateError
from ge_core.graph.source import Source
from ge_core.runtime.recording import Recording
from ge_core.text import cell, counted, duration, printable, table

_attaching = forks.new_lock()


class NodeTime(NamedTuple):
    """`seconds` are over all its calls and threads, and leave out the nodes inside it."""

    name: str
    op: str
    calls: int
    seconds: float
    source: Source | None


class OperatorTime(NamedTuple):
    op: str
    nodes: int
    calls: int
    seconds: float


class _Reading(NamedTuple):
    calls: int
    nodes: list[NodeTime]
    span_count: int


def _line(source: Source | None) -> str:
    if source is None:
        return ""
    return printable(f"{os.path.basename(source.file)}:{source.line}  ") + cell(source.text)


def _slowest_first(rows: Iterable[Any]) -> list[Any]:
    return sorted(rows, key=lambda row: -row.seconds)


class Profile:
    """Times each node of the calls that any thread starts inside its `with` block."""

    def __init__(self, *executors: Dispatcher) -> None:
        self._executors: Sequence[Dispatcher] = executors
        self._recording = Recording()
        self._final: _Reading | None = None

    def __enter__(self) -> Self:
        with _attaching:
            if self._final is not None:
                raise StateError("this profile has ended; call profile() for a new one")
            if any(executor._stand_in is not None for executor in self._executors):
                raise StateError("this Executor is already being profiled")
            for executor in self._executors:
                executor._stand_in = self._recording.timed
        return self

    def __exit__(self, *exception: object) -> None:
        for executor in self._executors:
            executor._stand_in = None
        self._executors = ()
        self._recording.release_plans()
        self._recording.thread_names |= {t.native_id: t.name for t in threading.enumerate()}
        self._final = self._reading()

    def _reading(self) -> _Reading:
        if self._final is not None:
            return self._final
        firings, times, span_count = self._recording.totals()
        nodes = (
            NodeTime(site.name, site.op, firings[site], ns / 1e9, site.source)
            for site, ns in times.items()
        )
        return _Reading(self._recording.calls, _slowest_first(nodes), span_count)

    @property
    def calls(self) -> int:
        return self._reading().calls

    @property
    def nodes(self) -> list[NodeTime]:
        """Those that ran, slowest first."""
        return [*self._reading().nodes]

    @property
    def operators(self) -> list[OperatorTime]:
        """Slowest first."""
        groups: dict[str, list[NodeTime]] = {}
        for node in self.nodes:
            groups.setdefault(node.op, []).append(node)
        return _slowest_first(
            OperatorTime(op, len(nodes), sum(n.calls for n in nodes), sum(n.seconds for n in nodes))
            for op, nodes in groups.items()
        )

    def __repr__(self) -> str:
        nodes, most = self.nodes, tuning.MOST_PRINTED_NODES
        total = sum(node.seconds for node in nodes)
        head = f"{counted(self.calls, 'call')}, {duration(total)} in {counted(len(nodes), 'node')}"
        if not nodes:
            return head

        def figures(row: NodeTime | OperatorTime) -> list[str]:
            share, each = row.seconds / (total or 1), row.seconds / max(row.calls, 1)
            return [f"{share:.1%}", duration(row.seconds), f"{row.calls:,}", duration(each)]

        titles = ["share", "total", "calls", "each"]
        source = "source" if any(node.source for node in nodes) else ""
        by_node = [[*figures(n), cell(n.name), cell(n.op), _line(n.source)] for n in nodes[:most]]
        by_operator = [[*figures(row), f"{row.nodes:,}", cell(row.op)] for row in self.operators]
        rest = f"\nand {len(nodes) - most:,} more, in .nodes" if len(nodes) > most else ""
        return "\n\n".join(
            [
                head,
                table([[*titles, "node", "operator", source], *by_node], range(4)) + rest,
                table([[*titles, "nodes", "operator"], *by_operator], range(5)),
            ]
        )

    def _events(self) -> Iterator[dict[str, Any]]:
        lanes: set[int] = set()
        process = os.getpid()
        yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": "ge_core"}}
        for site, kernel, thread, start, end in self._recording.spans():
            place = {"pid": process, "tid": thread}
            if thread not in lanes:
                lanes.add(thread)
                name = printable(self._recording.thread_names.get(thread, "ge_core worker"))
                yield {"ph": "M", **place, "name": "thread_name", "args": {"name": name}}
            source = {} if site.source is None else {"source": str(site.source)}
            yield {
                "ph": "X",
                **place,
                "name": site.name,
                "cat": site.op,
                "ts": start / 1000,
                "dur": (end - start) / 1000,
                "args": {"kernel": kernel, **source},
            }

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that Perfetto opens: each kernel call, with a lane for each thread."""
        # Few programs need these, and they are slow to import.
        with forks.delayed:
            import json

            from ge_core.files import replacing

        left_out = max(self._reading().span_count - tuning.MOST_SPANS, 0)
        trace = {
            "traceEvents": [*self._events()],
            "otherData": {"calls": self.calls, "events_left_out": left_out},
        }
        with replacing(path) as file:
            file.write(json.dumps(trace, separators=(",", ":")).encode())
