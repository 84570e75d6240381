"""An operator holds functions, so it is pickled as the way to find or make it again."""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from ge_core import forks
from ge_core.graph.operator import Operator
from ge_core.kernels.ufuncs import _ufuncs
from ge_core.ops import registry


@cache
def _variable_of(op: Operator) -> tuple[str, str]:
    """A module of this package that has the operator in a variable, and that variable."""
    homes = [name for name in [*sys.modules] if name.startswith("ge_core.ops.")]
    return next((h, name) for h in homes for name, x in vars(sys.modules[h]).items() if x is op)


def _variable(module: str, name: str) -> Operator:
    op: Operator = getattr(forks.imported(module), name)
    return op


def _of_own_ufunc(make: Callable[..., Operator], name: str, position: int) -> Operator:
    for home in ("_coupling", "_filters", "_linalg", "_numbers"):  # importing makes the ufuncs
        forks.imported(f"ge_core.kernels.ufuncs.{home}")
    return make(_ufuncs.MADE[name][position])


def _reduce(op: Operator) -> tuple[Any, ...]:
    if op.made_by is not None and op.ufunc in (own := _ufuncs.MADE.get(op.name, [])):
        return _of_own_ufunc, (op.made_by[0], op.name, own.index(op.ufunc))
    if op.made_by is not None:
        return op.made_by
    if registry.OPERATORS.get(op.name) is op:
        return registry.built_in, (op.name,)
    if registry.USERS_OPERATORS.get(op.name) is op:
        return registry.find_operator, (op.name,)
    return _variable, _variable_of(op)


copyreg.pickle(Operator, _reduce)
