"""An operator holds functions, so it is pickled as the way to find or make it again."""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from functools import cache
from typing import Any

from ge_core import forks
from ge_core.graph.operator import Operator
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops import registry

_HOMES = [
    f"ge_core.ops.{name}"
    for name in [
        "control",
        "correlate",
        "custom",
        "elementwise",
        "indexing",
        "labels",
        "layout",
        "memory",
        "pooling",
        "reduce",
        "selection",
        "trees",
    ]
]


@cache
def _constants() -> dict[str, Operator]:
    return {
        name: value
        for module in map(forks.imported, _HOMES)
        for name, value in vars(module).items()
        if type(value) is Operator
    }


def _constant(name: str) -> Operator:
    return _constants()[name]


def _of_own_ufunc(make: Callable[..., Operator], name: str, position: int) -> Operator:
    for home in (
        "ge_core.kernels.ufuncs._linalg",
        "ge_core.kernels.ufuncs._numbers",
    ):  # each makes its own when imported
        forks.imported(home)
    return make(_ufuncs.MADE[name][position])


def _reduce(op: Operator) -> tuple[Any, ...]:
    if op.made_by is not None and op.ufunc in (own := _ufuncs.MADE.get(op.name, [])):
        return _of_own_ufunc, (op.made_by[0], op.name, own.index(op.ufunc))
    if op.made_by is not None:
        return op.made_by
    if registry.OPERATORS.get(op.name) is op:
        return registry.find_operator, (op.name,)
    return _constant, (next(name for name, known in _constants().items() if known is op),)


copyreg.pickle(Operator, _reduce)
