KERNELS: dict[str, int]
MAX_OPERANDS: int

def reduce_params(
    loop: bytes,
    axes: int,
    keeps_axes: bool,
    needs_items: bool,
    is_mean: bool,
    in_blocks: bool,
    identity: bytes,
) -> bytes: ...
