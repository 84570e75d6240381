from collections.abc import Callable
from typing import Any, final

import numpy as np
from typing_extensions import Buffer, disjoint_base

MAX_RANK: int
BAD_INDEX: int
DTYPE_CODES: dict[np.dtype[Any], int]

@final
class BufferPool:
    def add(self, item: str | Buffer) -> int: ...
    def serialize(self) -> bytes: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> bytes: ...

@disjoint_base
class ChainOwner:
    @property
    def chain_count(self) -> int: ...
    @property
    def closed(self) -> bool: ...
    def _get(self, slot: int) -> Any: ...
    def _set(
        self, slot: int, value: object, deleter: Callable[[Any], object] | None, target: object
    ) -> None: ...
    def close(self) -> None: ...

@final
class ContextBlock(ChainOwner):
    def __init__(
        self, pool: BufferPool, name: str, type: str, inputs: int, outputs: int, workspaces: int
    ) -> None: ...
    def launch(
        self, address: int, params: bytes | int | None
    ) -> tuple[int, str, BaseException | None]: ...
