from typing import final

KERNELS: dict[str, int]

@final
class RandomStream:
    def __new__(
        cls, seed: int | None = None, words: bytes | None = None, used: int = ...
    ) -> RandomStream: ...
    @property
    def address(self) -> int: ...
