from enum import IntEnum
from typing import Any, TypeAlias

_Activation: TypeAlias = tuple[str, float, float, float]

TINY: int
INTEGER_BLOCK_ROWS: int
ACTIVATIONS: dict[str | None, int]

class IntegerResult(IntEnum):
    SUMS = 0
    FLOATS = 1
    QUANTISED = 2
    DEQUANTISED = 3

class Walk(IntEnum):
    ALONG_DEPTH = 0
    ACROSS_RESULTS = 1
    TRANSPOSING = 2

def usable_names() -> list[str]: ...
def usable_tiers() -> list[tuple[str, int, int, int, dict[tuple[str | int, ...], int]]]: ...
def gemm_params(
    alpha: float,
    beta: float,
    activation: _Activation | None,
    batch_rank: int,
    b_is_packed: bool,
    segment_count: int,
) -> bytes: ...
def integer_gemm_params(
    activation: _Activation | None,
    out_scale: float,
    result: int,
    out_zero: int,
    out_flip: int,
    a_flip: int,
    b_has_zeros: bool,
    segment_count: int,
) -> bytes: ...
def activation_params(activation: _Activation | None) -> bytes: ...
def dots_params(
    alpha: float,
    beta: float,
    activation: _Activation | None,
    walk: Walk,
    in_lane_order: bool,
    strip_vectors: int,
) -> bytes: ...
def read_dots_params(params: bytes) -> dict[str, Any]: ...
