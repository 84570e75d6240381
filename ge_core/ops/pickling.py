"""An operator holds functions, so it is pickled as the way to find or make it again."""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from functools import cache
from typing import Any

from ge_core import _ufuncs
from ge_core.graph.operator import Operator
from ge_core.ops import control, custom, elementwise, indexing, layout, memory, reduce, registry


@cache
def _constants() -> dict[str, Operator]:
    return {
        name: value
        for module in (control, custom, elementwise, indexing, layout, memory, reduce)
        for name, value in vars(module).items()
        if type(value) is Operator
    }


def _constant(name: str) -> Operator:
    return _constants()[name]


def _of_own_ufunc(make: Callable[..., Operator], name: str, position: int) -> Operator:
    return make(_ufuncs.MADE[name][position])


def _reduce(op: Operator) -> tuple[Any, ...]:
    if op.ufunc in (own := _ufuncs.MADE.get(op.name, [])) and op.made_by is not None:
        return _of_own_ufunc, (op.made_by[0], op.name, own.index(op.ufunc))
    if op.made_by is not None:
        return op.made_by
    if registry.OPERATORS.get(op.name) is op:
        return registry.find_operator, (op.name,)
    return _constant, (next(name for name, known in _constants().items() if known is op),)


copyreg.pickle(Operator, _reduce)
