"""Times ge_core and its peers in alternating rounds, and reports each figure beside the peer's."""

import statistics
import timeit
from pathlib import Path

import pytest

from bench import report
from ge_core.text import duration

ROWS = []


def _verdict(target, met):
    return f"{target}: {'met' if met else 'MISSED'}" if target else ""


@pytest.fixture
def record(request):
    """Adds a figure. The rows are saved after each, so that a run that dies loses none."""

    def add(title, ours, peer="", theirs="", target=None, met=None, speedup=None, quartiles=""):
        section, verdict = request.path.stem.removeprefix("test_"), _verdict(target, met)
        ROWS.append(report.Row(section, title, ours, peer, theirs, speedup, quartiles, verdict))
        if path := request.config.getoption("--save-rows"):
            report.save(ROWS, path)

    return add


@pytest.fixture
def compare(benchmark, record):
    """Times statements in `scope`. `peers` maps a name to (statement, least speed-up or None)."""

    def run(title, ours, peers, scope, calls, units=1, rounds=31, setup="pass"):
        timers = {name: timeit.Timer(peer[0], setup, globals=scope) for name, peer in peers.items()}
        times = {name: [] for name in peers}
        our_timer = timeit.Timer(ours, setup, globals=scope)

        def time_peers():
            for name, timer in timers.items():
                times[name].append(timer.timeit(calls))

        our_times = []  # by the peers' method, which leaves out `setup`
        benchmark.pedantic(
            lambda: our_times.append(our_timer.timeit(calls)), setup=time_peers, rounds=rounds
        )
        for name, (_, target) in peers.items():
            ratios = [peer / our for peer, our in zip(times[name], our_times, strict=True)]
            low, ratio, high = statistics.quantiles(ratios, method="inclusive")
            benchmark.extra_info[name] = ratio
            ours_each, peer_each = (
                duration(statistics.median(side) / calls / units)
                for side in (our_times, times[name])
            )
            verdict = (f"{target:.3g}x", ratio >= target) if target else (None, None)
            record(title, ours_each, name, peer_each, *verdict, ratio, f"({low:.2f}-{high:.2f})")

    return run


def pytest_addoption(parser):
    parser.addoption("--publish", action="store_true", help="rewrite docs/benchmarks.md's figures")
    parser.addoption("--save-rows", type=Path, help="save the figures for bench.report, as JSON")


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    terminalreporter.section("ge_core beside its peers")
    terminalreporter.write_line(report.as_text(ROWS))
    if config.getoption("--publish") and exitstatus == pytest.ExitCode.OK:
        report.publish(ROWS)
