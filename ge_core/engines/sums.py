"""The scratch memory of the kernels that sum in blocks."""

from __future__ import annotations

import math

from ge_core.graph.sizes import any_open, least
from ge_core.kernels._sums import BLOCK_TERMS

_MOST_LEVELS = 70  # each leaves at most two thirds of the terms, and no tensor has over 2 ** 40


def levels(*sizes: int) -> int:
    """The most partial sums that are kept at once, for a sum over axes of these sizes."""
    terms = math.prod(sizes)
    if any_open(sizes):
        return least(terms // (BLOCK_TERMS // 2), _MOST_LEVELS)
    halvings = sum((size - 1).bit_length() for size in sizes) - (BLOCK_TERMS - 1).bit_length()
    return halvings if terms > BLOCK_TERMS else 0
