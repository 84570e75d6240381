"""The operators: a file for each family, which gives their attributes and shape rules."""

from ge_core.ops import (
    einsum,
    elementwise,
    formulas,
    indexing,
    layout,
    product,
    reduce,
    registry,
    resize,
    selection,
    statistics,
    windows,
)
from ge_core.ops import pickling as pickling

_PRIMITIVE = elementwise, indexing, layout, product, reduce
_COMPOSITE = einsum, formulas, resize, selection, statistics, windows
BUILT_IN = [op for family in (*_PRIMITIVE, *_COMPOSITE) for op in family.OPERATORS]
for _op in BUILT_IN:
    registry.register(_op)
