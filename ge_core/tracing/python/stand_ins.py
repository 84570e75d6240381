"""What traced code holds in place of an instance of a user's subclass of ndarray."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import numpy as np

from ge_core.graph.source import is_library
from ge_core.graph.types import Array
from ge_core.tracing.python import heap

# With any of these, a class changes what NumPy's functions do, or where its attributes lie.
_HOOKS = frozenset({
    "__array_ufunc__", "__array_function__", "__array_wrap__", "__array__", "__getattribute__",
    "__getattr__", "__setattr__", "__delattr__", "__slots__", "__del__",
})  # fmt: skip


class StandIn:
    """The elements and the `__dict__` of an instance. subarrays.py says what operations on it
    do."""

    __slots__ = ("__dict__", "_array")
    _array: Any  # a Value of the elements
    _kind: ClassVar[Any]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind


class _Bare(np.ndarray):
    """Lets an instance be made with no `__array_finalize__` run."""


def own_names(kind: type) -> set[str]:
    """The names of the members that the class and its bases define, other than NumPy's."""
    return {name for base in kind.__mro__ if heap.is_python_class(base) for name in vars(base)}


def can_stand_for(kind: Any) -> bool:
    if not (issubclass(type(kind), type) and issubclass(kind, np.ndarray)) or kind is np.ndarray:
        return False
    bases = (base for base in kind.__mro__ if base not in (np.ndarray, object))
    are_users = all(heap.is_python_class(x) and not is_library(x.__module__) for x in bases)
    return are_users and _HOOKS.isdisjoint(own_names(kind))


@functools.lru_cache(maxsize=256)
def _class_for(kind: type) -> type[StandIn]:
    return type(kind.__name__, (StandIn,), {"_kind": kind, "__slots__": ()})


def stand_in(kind: Any, array: Any) -> StandIn:
    made = _class_for(kind)()
    made._array = array
    return made


def instance_of(kind: type, array: Array, attributes: dict[str, Any]) -> Array:
    """Makes the real instance, when a call ends."""
    made = array.view(_Bare)
    made.__dict__ = attributes
    made.__class__ = kind
    return made
