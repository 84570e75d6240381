"""The operators: a file for each family, which gives their attributes and shape rules."""

from ge_core.ops import elementwise, indexing, layout, product, reduce, registry
from ge_core.ops import pickling as pickling

BUILT_IN = [
    op for family in (elementwise, indexing, layout, product, reduce) for op in family.OPERATORS
]
for _op in BUILT_IN:
    registry.register(_op)
