from collections.abc import Callable
from typing import TypeVar, final

_A = TypeVar("_A")
_R = TypeVar("_R")

@final
class StopFlag:
    def is_set(self) -> bool: ...
    def set(self, value: bool) -> None: ...
    def call(self, function: Callable[[_A], _R], argument: _A) -> _R: ...
