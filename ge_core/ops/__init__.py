"""The operators: a file for each family, which gives their attributes and shape rules."""

from ge_core.ops import elementwise, indexing, layout, product, reduce, registry

for _family in (elementwise, indexing, layout, product, reduce):
    for _operator in _family.OPERATORS:
        registry.register(_operator)
