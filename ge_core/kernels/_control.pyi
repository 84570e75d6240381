from collections.abc import Sequence
from typing import final

from ge_core.core._plan import Plan, Run

KERNELS: dict[str, int]

@final
class Frame:
    def __new__(
        cls,
        bodies: Sequence[Plan | Exception],
        output_count: int,
        has_boxes: bool = ...,
        slots: Sequence[tuple[int, int, Sequence[int]]] | None = ...,
        carry_count: int = ...,
        sequence_count: int = ...,
        has_condition: bool = ...,
        is_reversed: bool = ...,
        is_over_rows: bool = ...,
        trips_per_poll: int = ...,
        *,
        owner: Run,
        catches: tuple[type[BaseException], ...] = ...,
    ) -> Frame: ...
    @property
    def bodies(self) -> list[Plan | Exception]: ...
    @property
    def runs(self) -> list[Run | None]: ...
    def failure(self, cause: BaseException | None) -> BaseException | None: ...
    def forget_failure(self) -> None: ...
