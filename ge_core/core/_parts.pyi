from enum import Enum, IntEnum
from typing import Any, final

class Part(IntEnum):
    ARRAY = 0
    SCALAR = 1
    NUMBER = 2
    STATIC = 3
    SEQUENCE = 4
    MAPPING = 5
    UNUSUAL = 6
    HIDDEN = 7
    SLOT = 8
    CHOICE = 9
    CALL = 10
    KEPT = 11
    STORE = 12
    SET = 13
    COPY = 14

class Gap(Enum):
    ABSENT = 1
    DELETED = 2

def part_of(item: object) -> Part: ...

@final
class Result:
    def __new__(cls, part: Part, content: Any) -> Result: ...
    def build(self, outputs: tuple[Any, ...]) -> Any: ...
