"""Decides whether a run looks for Ctrl-C between its nodes. _polling.pxd says how it does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice

from ge_core import tuning
from ge_core.core._polling import Polling
from ge_core.engines.base import TaskDef
from ge_core.engines.costs import OpenCost


def choose_polling(tasks: Sequence[TaskDef], cost: float, is_called: bool) -> Polling:
    """Chooses how a run polls, given `cost`, the estimate for all its tasks. If that is open, a
    plan that `is_called` starts to poll only in the calls that are long."""
    if cost < math.inf:
        if type(cost) is OpenCost:
            return Polling.NEVER if is_called else Polling.UNTIL_QUICK
        return Polling.NEVER if cost <= tuning.POLL_NS else Polling.UNTIL_QUICK
    open_ended = (task for task in tasks if task.cost == math.inf)
    has_many = any(islice(open_ended, tuning.MANY_OPEN_ENDED_TASKS - 1, None))
    return Polling.ALWAYS if has_many else Polling.UNTIL_QUICK


def is_worth_staging(cost: float, output_bytes: int) -> bool:
    """Whether a run may well be interrupted, and can cheaply keep that from showing in `out=`."""
    may_poll = cost > tuning.MAY_NEED_POLL_NS
    return may_poll and output_bytes / tuning.COPY_BYTES_PER_NS < tuning.STAGING_SHARE * cost
