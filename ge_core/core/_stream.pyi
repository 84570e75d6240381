from typing import Any

from typing_extensions import disjoint_base

from ge_core.core._call import Dispatcher

@disjoint_base
class StateHolder:
    _step: Dispatcher
    @property
    def _state(self) -> Any: ...
    def __call__(self, x: Any = None) -> Any: ...
    def _advance(self, function: Dispatcher, args: tuple[Any, ...]) -> Any: ...
    def _replace(self, state: Any) -> None: ...
