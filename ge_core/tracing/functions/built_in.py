"""Registers every family's rules."""

from ge_core.tracing.functions import (  # noqa: F401 (importing them registers their rules)
    creation,
    decompositions,
    einsum,
    elementwise,
    indexing,
    joining,
    linalg,
    methods,
    numbers,
    operators,
    ordering,
    products,
    ranges,
    reductions,
    views,
)
