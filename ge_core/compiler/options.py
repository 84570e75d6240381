"""What a user chooses when compiling."""

from __future__ import annotations

import numbers
import os
from pathlib import Path
from typing import NamedTuple

from ge_core import tuning
from ge_core.compiler.cgroups import cpu_quotas

AS_WRITTEN = "as written"  # the tracer's scheduler, for nodes of which any may stop the rest
SCHEDULERS = ("auto", "sequential", "topological", "priority", "parallel")
CODEGENS = ("auto", "always", "never")
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MOUNTS = Path("/proc/self/mountinfo")


def cpu_allowance() -> int:
    """The processors that this process may run on, or fewer if a control group caps its time."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([count, *cpu_quotas(_MEMBERSHIP, _MOUNTS, _GROUPS)])


class Options(NamedTuple):
    threads: int | None
    scheduler: str
    optimize: bool
    codegen: str = "auto"

    def check(self) -> None:
        threads = self.threads
        if threads is not None and not (isinstance(threads, numbers.Integral) and threads > 0):
            raise ValueError(f"threads is a positive integer or None, not {threads!r}")
        if self.scheduler not in (*SCHEDULERS, AS_WRITTEN):
            raise ValueError(f"scheduler is one of {', '.join(SCHEDULERS)}, not {self.scheduler!r}")
        if self.codegen not in CODEGENS:
            raise ValueError(f"codegen is one of {', '.join(CODEGENS)}, not {self.codegen!r}")

    def thread_count(self) -> int:
        return min(int(self.threads or cpu_allowance()), tuning.MOST_THREADS)
