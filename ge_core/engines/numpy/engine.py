"""The engine, made of each family's recipes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from ge_core.engines.numpy import elementwise, product, reduce
from ge_core.engines.recipes import Recipe, RecipeEngine


class NumpyEngine(RecipeEngine):
    recipes: ClassVar[Mapping[str, Recipe]] = elementwise.RECIPES | product.RECIPES | reduce.RECIPES
