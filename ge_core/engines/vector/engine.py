"""The engine, made of each family's recipes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from ge_core.engines.base import TaskDef
from ge_core.engines.recipes import Recipe, RecipeEngine
from ge_core.engines.steps import COPY
from ge_core.engines.vector import (
    conv,
    dots,
    elementwise,
    fused,
    indexing,
    layout,
    product,
    reduce,
    trees,
)


class VectorEngine(RecipeEngine):
    recipes: ClassVar[Mapping[str, Recipe]] = {
        name: recipe
        for family in (conv, dots, elementwise, fused, indexing, layout, product, reduce, trees)
        for name, recipe in family.RECIPES.items()
    }

    def gen_mem_copy_task(self, count: int) -> TaskDef:
        return COPY  # the kernel counts its operands
