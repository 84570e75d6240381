"""Decides where a run lets go of the GIL."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef


def place_releases(tasks: Sequence[TaskDef]) -> tuple[list[Kernel], bool]:
    """Each task's kernel, and whether the run starts with the GIL.

    Python kernels take it. It is let go before each stretch of native work that is long enough.
    """
    kernels, stretch = [], 0.0
    for task in reversed(tasks):
        kernel = task.kernel
        if kernel.then_release is None:
            stretch += task.cost + tuning.TASK_NS
        elif stretch:
            kernel = kernel.then_release if stretch > tuning.KEEP_GIL_NS else kernel
            stretch = 0.0
        kernels.append(kernel)
    return kernels[::-1], stretch <= tuning.KEEP_GIL_NS
