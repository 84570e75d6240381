BLOCK_TERMS: int
KERNELS: dict[str, int]
