"""What a user chooses when compiling."""

from __future__ import annotations

import math
import numbers
import os
from pathlib import Path
from typing import NamedTuple

from ge_core import tuning

SCHEDULERS = ("auto", "sequential", "topological", "priority", "parallel")
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _words(*paths: Path) -> list[str]:
    try:
        return [word for path in paths for word in path.read_text().split()]
    except OSError:
        return []


def cpu_allowance() -> int:
    """The processors that this process may run on, or fewer if a control group caps its time."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for line in _words(_MEMBERSHIP):
        _, controllers, name = [*line.split(":", 2), "", ""][:3]
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = _GROUPS / controllers / level
            quota = _words(folder / "cpu.max") or _words(
                folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
            )
            if quota and quota[0].isdigit():
                count = min(count, math.ceil(int(quota[0]) / int(quota[1])))
    return count


class Options(NamedTuple):
    threads: int | None
    scheduler: str
    optimize: bool

    def check(self) -> None:
        threads = self.threads
        if threads is not None and not (isinstance(threads, numbers.Integral) and threads > 0):
            raise ValueError(f"threads is a positive integer or None, not {threads!r}")
        if self.scheduler not in SCHEDULERS:
            raise ValueError(f"scheduler is one of {', '.join(SCHEDULERS)}, not {self.scheduler!r}")

    def thread_count(self) -> int:
        return min(int(self.threads or cpu_allowance()), tuning.MOST_THREADS)
