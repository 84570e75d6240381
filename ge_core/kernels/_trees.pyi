GROUP: int
KERNELS: dict[str, int]
