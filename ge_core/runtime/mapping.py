"""`Executor.map`: feeds a Pipeline from an iterable, and yields what comes out, in order."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from ge_core.core._pipeline import Pipeline

if TYPE_CHECKING:
    from ge_core.runtime.executor import Executor

_END = object()


def results(
    executor: Executor, items: Iterator[Any], buffersize: int
) -> Generator[Any, None, None]:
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
        stand_in = executor._stand_in
        pipeline.feed(stand_in(plan) if stand_in else plan, inputs, observer)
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
