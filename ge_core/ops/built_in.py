"""Registers the built-in operators."""

from ge_core.ops import (
    conv,
    einsum,
    elementwise,
    formulas,
    indexing,
    layout,
    pooling,
    product,
    quantised,
    reduce,
    registry,
    resize,
    selection,
    statistics,
)
from ge_core.ops import pickling as pickling

_PRIMITIVE = conv, elementwise, indexing, layout, product, reduce
_COMPOSITE = einsum, formulas, pooling, quantised, resize, selection, statistics
BUILT_IN = [op for family in (*_PRIMITIVE, *_COMPOSITE) for op in family.OPERATORS]
for _op in BUILT_IN:
    registry.register(_op)
