"""`Executor.map`: feeds a Pipeline from an iterable, and yields what comes out, in order."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol

from ge_core.core._call import Dispatcher
from ge_core.core._pipeline import Pipeline
from ge_core.core._plan import Plan
from ge_core.engines.base import RunContext

_END = object()


class Mapped(Protocol):
    """What `map` needs of an Executor."""

    _context: RunContext
    _subscribers: tuple[Any, ...]
    _stand_in: Callable[[Plan], Plan] | None

    def _pipelined(self, buffersize: int) -> tuple[Dispatcher, int]: ...
    def _as_arguments(self, item: Any) -> tuple[Any, ...]: ...
    def _observer(self, plan: Plan) -> object: ...


def results(executor: Mapped, items: Iterator[Any], buffersize: int) -> Generator[Any, None, None]:
    threads = executor._context.threads
    if threads == 1:
        buffersize = 1  # nothing could work on an item that was read ahead
    staged, stage_count = executor._pipelined(buffersize)
    pipeline = Pipeline(stage_count, threads)

    def feed() -> bool:
        """False at the iterable's end. A StopIteration from anything else is an error."""
        if (item := next(items, _END)) is _END:
            return False
        plan, inputs = staged._take(executor._as_arguments(item), {})
        observer = executor._observer(plan) if executor._subscribers else None
        timed = executor._stand_in
        pipeline.feed(timed(plan) if timed else plan, inputs, observer)
        return True

    has_more = True
    errors: list[Exception] = []  # the items before it come first
    try:
        while True:
            try:
                while has_more and not errors and len(pipeline) < buffersize:
                    has_more = feed()
            except Exception as error:
                errors.append(error)
            if not pipeline:
                break
            yield staged._results(*pipeline.collect())
        if errors:
            raise errors.pop()
    finally:
        pipeline.close()
