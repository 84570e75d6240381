"""Times ge_core and its peers in alternating rounds, and prints each figure beside the peer's."""

import platform
import statistics
import timeit
from pathlib import Path

import numpy as np
import pytest

import ge_core as ge

ROWS = []


def _duration(seconds):
    for unit, scale in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 1000 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def _verdict(target, met):
    return f"{target}: {'met' if met else 'MISSED'}"


@pytest.fixture
def compare(benchmark):
    """Times statements in `scope`. `peers` maps a name to (statement, least speed-up or None)."""

    def run(title, ours, peers, scope, calls, units=1, rounds=31, setup="pass"):
        timers = {name: timeit.Timer(peer[0], setup, globals=scope) for name, peer in peers.items()}
        times = {name: [] for name in peers}
        our_timer = timeit.Timer(ours, setup, globals=scope)

        def time_peers():
            for name, timer in timers.items():
                times[name].append(timer.timeit(calls))

        benchmark.pedantic(lambda: our_timer.timeit(calls), setup=time_peers, rounds=rounds)
        our_times = benchmark.stats.stats.data
        for name, (_, target) in peers.items():
            ratios = [peer / our for peer, our in zip(times[name], our_times, strict=True)]
            low, ratio, high = statistics.quantiles(ratios, method="inclusive")
            benchmark.extra_info[name] = ratio
            ours_each, peer_each = (
                _duration(statistics.median(side) / calls / units)
                for side in (our_times, times[name])
            )
            speedup = f"{ratio:.2f}x ({low:.2f}-{high:.2f})"
            verdict = _verdict(f"{target:.2f}x", ratio >= target) if target else ""
            ROWS.append((title, ours_each, name, peer_each, speedup, verdict))

    return run


@pytest.fixture
def record():
    """Adds a figure that isn't a time."""

    def add(title, ours, peer="", theirs="", target=None, met=None):
        ROWS.append((title, ours, peer, theirs, "", _verdict(target, met) if target else ""))

    return add


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def pytest_terminal_summary(terminalreporter):
    rows = [("", "ge_core", "peer", "", "speed-up (quartiles)", "target"), *ROWS]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    terminalreporter.section("ge_core beside its peers")
    terminalreporter.write_line(
        f"{_processor()}, {ge.Graph().compile().explain().isa} kernels, "
        f"Python {platform.python_version()}, NumPy {np.__version__}"
    )
    for row in rows:
        terminalreporter.write_line("  ".join(map(str.ljust, row, widths)).rstrip())
