from collections.abc import Sequence

BLOCK_TERMS: int
KERNELS: dict[str, int]

def sum_scratch_bytes(shape: Sequence[int], total_steps: Sequence[int], itemsize: int) -> int: ...
def levels(terms: int) -> int: ...
