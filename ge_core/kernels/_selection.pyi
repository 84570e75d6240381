MOST_INSERTED: int
KERNELS: dict[str, int]
