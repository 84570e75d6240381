"""`Executor.map`: feeds a Pipeline from an iterable, and yields what comes out, in order."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from ge_core._pipeline import Pipeline

if TYPE_CHECKING:
    from ge_core.runtime.executor import Executor


def results(
    executor: Executor, items: Iterator[Any], buffersize: int
) -> Generator[Any, None, None]:
    threads = executor._context.threads
    if threads == 1:
        buffersize = 1  # nothing could work on an item that was read ahead
    staged, stage_count = executor._pipelined(buffersize)
    pipeline, late_error = Pipeline(stage_count, threads), None
    try:
        while True:
            try:
                while len(pipeline) < buffersize and late_error is None:
                    plan, inputs = staged._take(executor._as_arguments(next(items)), {})
                    observer = executor._observer(plan) if executor._subscribers else None
                    pipeline.feed(plan, inputs, observer)
            except Exception as error:
                late_error = error  # the items before it come first
            inputs = None
            if not pipeline:
                break
            yield staged._results(*pipeline.collect())
        if not isinstance(late_error, StopIteration):
            raise late_error
    finally:
        late_error = None
        pipeline.close()
