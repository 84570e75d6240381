"""Tells subscribers when a run and its nodes start and end."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

from ge_core.compiler.report import Report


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
        self._bounds = report.node_bounds
        self.error: BaseException | None = None  # a subscriber's own, set by the run loop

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
        name, is_first, is_last = self._bounds[task]
        if is_last if finished else is_first:
            self._tell(Event.NODE_END if finished else Event.NODE_START, name)

    def run_failed(self, task: int, error: BaseException) -> BaseException:
        """Returns the exception for the caller."""
        if self.error is not None:
            error, self.error = self.error, None
        else:
            try:
                self._tell(Event.NODE_END, self._bounds[task][0], error)
            except BaseException as later:
                later.__context__, error = error, later
        self._tell(Event.RUN_END, None, error)
        return error

    def run_ended(self) -> None:
        self._tell(Event.RUN_END, None)
