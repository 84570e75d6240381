"""Decides where a run lets go of the GIL."""

from __future__ import annotations

from collections.abc import Sequence

from ge_core import tuning
from ge_core.engines.base import Kernel, TaskDef
from ge_core.engines.costs import OpenCost


def place_releases(tasks: Sequence[TaskDef]) -> tuple[list[Kernel], bool]:
    """Each task's kernel, and whether the run starts with the GIL.

    Python kernels take it. It is let go before each stretch of native work that is long enough, or
    that may be with other sizes. For the first stretch, each call decides that from its sizes.
    """
    kernels, stretch, is_open = [], 0.0, False
    for task in reversed(tasks):
        kernel = task.kernel
        if kernel.then_release is None:
            if type(task.cost) is OpenCost:
                is_open = True
            else:
                stretch += task.cost
            stretch += tuning.TASK_NS
        elif stretch:
            kernel = kernel.then_release if is_open or stretch > tuning.KEEP_GIL_NS else kernel
            stretch, is_open = 0.0, False
        kernels.append(kernel)
    return kernels[::-1], stretch <= tuning.KEEP_GIL_NS
