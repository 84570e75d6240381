"""The engine, made of each family's recipes."""

from __future__ import annotations

from typing import ClassVar

from ge_core.engines.base import TaskDef
from ge_core.engines.recipes import RecipeEngine, Recipes
from ge_core.engines.steps import COPY
from ge_core.engines.vector import (
    conv,
    distances,
    dots,
    elementwise,
    fused,
    indexing,
    layout,
    product,
    quantised,
    random,
    reduce,
    selection,
    trees,
)

_FAMILIES = (
    conv, distances, dots, elementwise, fused, indexing, layout, product, quantised,
    random, reduce, selection, trees,
)  # fmt: skip


class VectorEngine(RecipeEngine):
    recipes: ClassVar[Recipes] = {
        key: recipe for family in _FAMILIES for key, recipe in family.RECIPES.items()
    }

    def gen_mem_copy_task(self, count: int) -> TaskDef:
        return COPY  # the kernel counts its operands
