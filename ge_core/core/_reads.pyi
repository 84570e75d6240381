from collections.abc import Container, Iterable
from enum import IntEnum
from typing import Any, final

from numpy.typing import NDArray

ROOT_COUNT: int

class Fetch(IntEnum):
    CONSTANT = 0
    AGAIN = 1
    ENTRY = 2
    ITEM = 3
    LENGTH = 4
    KEYS = 5
    CELL = 6
    VARS = 7
    LOOKUP = 8
    ATTRIBUTE = 9
    COMPUTE = 10

class Check(IntEnum):
    NOTHING = 0
    IDENTITY = 1
    TYPE = 2
    EQUAL = 3
    CODE = 4
    FROZEN = 5
    INPUT = 6
    WRITABLE = 7
    CHECKSUM = 8
    ADDRESS = 9
    SAME = 10
    OTHER = 11
    APART = 12

def are_alike(a: object, b: object) -> bool: ...
def checksum(array: NDArray[Any]) -> int: ...
def fetch_from(holder: object, fetch: Fetch, key: object) -> Any: ...
def is_frozen(item: object) -> bool: ...
def overlap(a: NDArray[Any], b: NDArray[Any]) -> bool: ...
def overlaps_itself(array: NDArray[Any]) -> bool: ...

@final
class Reads:
    def __new__(
        cls,
        rows: Iterable[Iterable[Any]],
        used: Container[int],
        inputs: tuple[int, ...],
        object_inputs: tuple[int, ...],
        guards: Any,
    ) -> Reads: ...
    @property
    def inputs(self) -> tuple[int, ...]: ...
    @property
    def object_inputs(self) -> tuple[int, ...]: ...
    @property
    def guards(self) -> Any: ...
    @property
    def number(self) -> int: ...
    def failures(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[int, Any]]: ...
