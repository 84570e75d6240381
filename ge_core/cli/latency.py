"""Times single calls of several functions, in alternating rounds."""

from __future__ import annotations

import itertools
import sys
import time
from array import array
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ge_core import tuning

_BAR_WIDTH = 30


class Latency(NamedTuple):
    calls: int
    p50_seconds: float
    p99_seconds: float
    calls_per_second: float


def _call_times(call: Callable[[], object], seconds: float) -> Iterator[int]:
    """Yields the time of each call, in nanoseconds, for this many seconds and at least once."""
    clock = time.perf_counter_ns
    deadline = clock() + int(seconds * 1e9)
    end = 0
    while end < deadline:
        start = clock()
        call()
        end = clock()
        yield end - start


def _show_progress(share: float | None) -> None:
    """Draws a progress bar on a terminal, or clears it if `share` is None."""
    if sys.stderr.isatty():
        bar = "" if share is None else f"[{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:.0%}"
        print(f"\r{bar:{_BAR_WIDTH + 8}}\r", end="", file=sys.stderr, flush=True)


def _latency(times: array[int]) -> Latency:
    seconds = np.array(times) / 1e9
    p50, p99 = np.percentile(seconds, [50, 99]).tolist()
    return Latency(len(seconds), p50, p99, 1 / float(seconds.mean()))


def measure(
    calls: Mapping[str, Callable[[], object]], seconds: float, pause: float = 0
) -> dict[str, Latency]:
    """Times each function for about this many seconds, in turns, with `pause` before each turn."""
    times = {name: array("q") for name in calls}
    turn = min(tuning.BENCH_TURN_S, seconds / 4)
    busy = 0.0
    try:
        for index in itertools.count():
            _show_progress(share := min(busy / (seconds * len(calls)), 1))
            if share == 1:
                break
            for name, call in calls.items():
                time.sleep(pause)
                start = time.perf_counter()
                found = array("q", _call_times(call, turn))
                if index:  # the first round only warms up
                    times[name] += found
                    busy += time.perf_counter() - start
    finally:
        _show_progress(None)
    return {name: _latency(found) for name, found in times.items()}
