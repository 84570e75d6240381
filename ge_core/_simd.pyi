from collections.abc import Sequence

TINY: int
ACTIVATIONS: dict[str | None, int]

def usable_tiers() -> list[tuple[str, int, dict[tuple[str | int, ...], int]]]: ...
def gemm_params(
    alpha: float,
    beta: float,
    activation: str | None,
    batch_rank: int,
    b_is_packed: bool,
    segments: Sequence[int],
) -> bytes: ...
