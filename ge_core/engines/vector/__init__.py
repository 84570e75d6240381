"""The `vector` engine: our own SIMD kernels, and data movement."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from ge_core.engines.recipes import Recipe, RecipeEngine
from ge_core.engines.vector import conv, elementwise, indexing, layout, product, reduce


class VectorEngine(RecipeEngine):
    recipes: ClassVar[Mapping[str, Recipe]] = {
        name: recipe
        for family in (conv, elementwise, indexing, layout, product, reduce)
        for name, recipe in family.RECIPES.items()
    }
