from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, final

from ge_core.core._parts import Result

_Guesses: TypeAlias = list[list[set[Any]]]
_Perform: TypeAlias = Callable[[tuple[Any, ...]], tuple[Any, list[Any], list[Any]]]

@final
class Kernel:
    def __new__(
        cls,
        call: Result,
        positions: dict[int, Any],
        known: dict[Hashable, _Guesses],
        is_tried: bool,
    ) -> Kernel: ...
    @property
    def outcomes(self) -> dict[Hashable, list[list[Any]]]: ...
    def perform(self, inputs: tuple[Any, ...]) -> tuple[Any, list[Any], list[Any]]: ...
    def run(self, perform: _Perform, *inputs: Any) -> tuple[int, list[Any], list[Any]]: ...
    def tensors(self, perform: _Perform, *inputs: Any) -> list[Any]: ...
    def learn(self, form: Hashable, guesses: _Guesses) -> None: ...
