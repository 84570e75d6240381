"""Tells subscribers when a run and its nodes start and end."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence

from ge_core.compiler.report import Report
from ge_core.errors import Cancelled
from ge_core.graph.ir import Node


class Event(enum.Enum):
    RUN_START = enum.auto()
    NODE_START = enum.auto()
    NODE_END = enum.auto()
    RUN_END = enum.auto()


Subscriber = Callable[[Event, str | None, BaseException | None], object]


class Observer:
    """Follows one run, for the subscribers that there were when it started."""

    def __init__(self, subscribers: Sequence[Subscriber], report: Report) -> None:
        self._subscribers = subscribers
        self._nodes, self._counts = report.nodes, report.task_counts
        # Slices start and end in any order, on any thread. Taking from a count is atomic.
        self._tallies: dict[tuple[Node, bool], Iterator[int]] = {}

    def _tell(self, event: Event, node: str | None, error: BaseException | None = None) -> None:
        for subscriber in self._subscribers:
            subscriber(event, node, error)

    def run_started(self) -> None:
        try:
            self._tell(Event.RUN_START, None)
        except BaseException as error:
            self._tell(Event.RUN_END, None, error)
            raise

    def task_event(self, task: int, finished: bool) -> None:
        node = self._nodes[task]
        tally = next(self._tallies.setdefault((node, finished), itertools.count(1)))
        if tally == (self._counts[node] if finished else 1):
            self._tell(Event.NODE_END if finished else Event.NODE_START, node.name)

    def run_failed(self, task: int, error: BaseException) -> BaseException:
        """Returns the exception for the caller."""
        if task >= 0:  # or no node is to blame
            try:
                self._tell(Event.NODE_END, self._nodes[task].name, error)
            except BaseException as later:
                later.__context__, error = error, later
        self._tell(Event.RUN_END, None, error)
        return error

    def run_ended(self) -> None:
        self._tell(Event.RUN_END, None)

    def run_abandoned(self) -> None:
        self._tell(Event.RUN_END, None, Cancelled("the map was closed"))
