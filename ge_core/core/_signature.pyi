from typing_extensions import disjoint_base

@disjoint_base
class Signature:
    def __hash__(self) -> int: ...
