from typing import Any, final

from typing_extensions import disjoint_base

from ge_core.core._call import Dispatcher
from ge_core.core._parts import Part, Result
from ge_core.core._plan import Plan
from ge_core.core._reads import Reads
from ge_core.core._undo import UndoLog

class NeedsWholeCall(Exception): ...

def is_left_to_guards(item: object, part: Part) -> bool: ...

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

@disjoint_base
class JitDispatcher(Dispatcher):
    _static_keys: frozenset[int | str]
    _is_method: bool
    _is_live: bool
    _has_out_parameter: bool
    _as_method: Any
    _variants: tuple[Reads, ...]
    def _latest(self) -> tuple[Trace | None, Any]: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...
    def _copy_argument(self, key: int | str, item: Any) -> Any: ...
    def _take_in_place(
        self, args: tuple[Any, ...], kwargs: dict[str, Any] = ...
    ) -> tuple[Plan, tuple[Any, ...]]: ...
    def _key_of_call(self, args: tuple[Any, ...]) -> object: ...
    def _add_plan(
        self, reads: Reads | None, args: tuple[Any, ...], kwargs: dict[str, Any], make: Any
    ) -> None: ...
    def _run_unseen(self, plan: Plan, inputs: tuple[Any, ...]) -> None: ...
