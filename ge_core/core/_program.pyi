from collections.abc import Sequence
from enum import IntEnum
from typing import final

class Code(IntEnum):
    CONSTANT = 0
    ADD = 1
    MULTIPLY = 2
    DIVIDE = 3
    MIN = 4
    MAX = 5
    EQUAL = 6
    AT_MOST = 7
    IS_ZERO = 8
    IS_NOT_ZERO = 9
    IS_NOT_NEGATIVE = 10

@final
class Program:
    def __new__(
        cls, size_count: int, instructions: Sequence[tuple[Code, int, int]], is_pinned: bool
    ) -> Program: ...
    def passes(self, sizes: Sequence[int]) -> bool: ...
    @property
    def size_count(self) -> int: ...
    @property
    def register_count(self) -> int: ...
    @property
    def is_pinned(self) -> bool: ...
