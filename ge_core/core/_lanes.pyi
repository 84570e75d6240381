COUNT: int
