from enum import IntEnum

TINY: int
ACTIVATIONS: dict[str | None, int]

class Walk(IntEnum):
    ALONG_DEPTH = 0
    ACROSS_RESULTS = 1
    TRANSPOSING = 2

def usable_tiers() -> list[tuple[str, int, int, dict[tuple[str | int, ...], int]]]: ...
def gemm_params(
    alpha: float,
    beta: float,
    activation: str | None,
    batch_rank: int,
    b_is_packed: bool,
    segment_count: int,
) -> bytes: ...
def dots_params(
    alpha: float,
    beta: float,
    activation: str | None,
    walk: Walk,
    in_lane_order: bool,
    strip_vectors: int,
) -> bytes: ...
def read_dots_params(params: bytes) -> dict[str, float]: ...
