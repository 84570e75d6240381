from typing import Any, final

from ge_core.core._parts import Result
from ge_core.core._reads import Reads
from ge_core.core._undo import UndoLog

@final
class Trace:
    writes: tuple[Result, ...]
    logs: tuple[UndoLog, ...]
    watched: tuple[Any, ...]
    captured: Reads | None
    has_hidden: bool
    has_kept: bool
    has_slots: bool
    is_unfinished: bool
    has_guards: bool
    has_effects: bool
    writes_arguments: bool
    may_retry: bool
    def __new__(
        cls, results: Result | None, inputs: tuple[Any, ...], outputs: tuple[Any, ...], symbols: Any
    ) -> Trace: ...
    @property
    def symbols(self) -> Any: ...
    @property
    def inputs(self) -> tuple[Any, ...]: ...
    @property
    def outputs(self) -> tuple[Any, ...]: ...
