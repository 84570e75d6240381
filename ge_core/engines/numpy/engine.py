"""The engine, made of each family's recipes."""

from __future__ import annotations

from typing import ClassVar

from ge_core.engines.numpy import elementwise, product, reduce
from ge_core.engines.recipes import RecipeEngine, Recipes


class NumpyEngine(RecipeEngine):
    recipes: ClassVar[Recipes] = {**elementwise.RECIPES, **product.RECIPES, **reduce.RECIPES}
