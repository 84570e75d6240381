from enum import IntEnum
from typing import Any, final

from typing_extensions import disjoint_base

from ge_core.core._call import Dispatcher
from ge_core.core._plan import Plan

class Part(IntEnum):
    ARRAY = 0
    SCALAR = 1
    NUMBER = 2
    STATIC = 3
    SEQUENCE = 4
    MAPPING = 5
    UNUSUAL = 6
    HIDDEN = 7

def part_of(item: object) -> Part: ...

@final
class Trace:
    def __new__(
        cls,
        results: tuple[Part, Any] | None,
        inputs: tuple[Any, ...],
        outputs: tuple[Any, ...],
        symbols: Any,
        has_hidden: bool,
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
    _has_out_parameter: bool
    _as_method: Any
    def _latest(self) -> tuple[Trace | None, Any]: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...
    def _copy_argument(self, position: int, item: Any) -> Any: ...
    def _take_in_place(self, args: tuple[Any, ...]) -> tuple[Plan, tuple[Any, ...]]: ...
    def _key_of_call(self, args: tuple[Any, ...]) -> object: ...
    def _plan_of_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan: ...
