from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np

from ge_core._sched import Blueprint, TopologicalResourceGuard
from ge_core.core._polling import Polling
from ge_core.kernels._control import Frame

@final
class Arena: ...

@final
class Run(TopologicalResourceGuard):
    def __init__(self, plan: Plan) -> None: ...
    @property
    def frames(self) -> dict[int, Frame]: ...

@final
class Plan:
    def __new__(
        cls,
        blueprint: Blueprint,
        input_shapes: Sequence[tuple[int, ...] | None],
        output_types: Sequence[tuple[np.dtype[Any], tuple[int, ...] | None]],
        starts_with_gil: bool,
        can_fail: bool,
        polling: Polling,
        bytes_per_run: int,
        threads: int,
        report: Any,
    ) -> Plan: ...
    def with_own_runs(self, prepare_run: Callable[[Run], None]) -> Plan: ...
    @property
    def blueprint(self) -> Blueprint: ...
    @property
    def tables(self) -> Any: ...
    @property
    def report(self) -> Any: ...
    @property
    def trace(self) -> Any: ...
    @property
    def starts_with_gil(self) -> bool: ...
    @property
    def owned_outputs(self) -> dict[int, int]: ...
    @property
    def threads(self) -> int: ...
    @property
    def can_fail(self) -> bool: ...
    @property
    def polling(self) -> Polling: ...
    @property
    def bytes_per_run(self) -> int: ...
    @property
    def output_types(self) -> tuple[tuple[np.dtype[Any], tuple[int, ...] | None], ...]: ...

def span_comparisons() -> int: ...
