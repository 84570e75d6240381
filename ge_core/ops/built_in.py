"""Registers the built-in operators."""

from ge_core.ops import (
    conv,
    detection,
    einsum,
    elementwise,
    formulas,
    fourier,
    indexing,
    layout,
    placement,
    pooling,
    product,
    quantised,
    reduce,
    registry,
    resize,
    sampling,
    selection,
    statistics,
)
from ge_core.ops import pickling as pickling

_PRIMITIVE = conv, elementwise, indexing, layout, product, reduce
_COMPOSITE = (
    detection, einsum, formulas, fourier, placement, pooling, quantised, resize, sampling,
    selection, statistics,
)  # fmt: skip
BUILT_IN = [op for family in (*_PRIMITIVE, *_COMPOSITE) for op in family.OPERATORS]
for _op in BUILT_IN:
    registry.register(_op)
