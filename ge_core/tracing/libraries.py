"""Stand-ins for the functions of NumPy, SciPy and math, and for sources of random numbers."""

from __future__ import annotations

import os
import pickle
import sys
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.types import is_tensor_dtype
from ge_core.tracing.nesting import Disguise, static, undisguised

if TYPE_CHECKING:
    from ge_core.tracing.graph import Graph

RANDOM_ADVICE = (
    "random numbers drawn while tracing would be the same at every call; "
    "draw them outside and pass them in, or draw them with ge.call"
)
_TRACED_HOMES = ("numpy", "scipy", "math")
_RANDOM_HOMES = ("numpy.random", "random", "_random", "secrets")


def _is_within(module: object, packages: tuple[str, ...]) -> bool:
    return isinstance(module, str) and any(f"{module}.".startswith(f"{p}.") for p in packages)


def has_stand_ins(module: str) -> bool:
    return _is_within(module, _TRACED_HOMES + _RANDOM_HOMES)


def is_generator(item: object) -> bool:
    return any(_is_within(kind.__module__, _RANDOM_HOMES) for kind in type(item).__mro__)


def global_random_state() -> bytes | None:
    """That of np.random, to notice draws by code that stand-ins don't reach."""
    if "numpy.random" not in sys.modules:
        return None
    return pickle.dumps(np.random.get_state(legacy=False))


def is_drawn_since(state: bytes | None) -> bool:
    # Another thread's draws can't be told from the traced code's.
    return state is not None and threading.active_count() == 1 and state != global_random_state()


class Function(Disguise):
    """Sends calls through the graph, so that they may have Values anywhere and give them too."""

    def __init__(self, graph: Graph, real: Any) -> None:
        self._graph = graph
        self._real = real

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._graph._apply(self._real, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self._real, type):
            return np.dtype(self._real)  # which lets NumPy take it for one
        found = getattr(self._real, name)
        is_ufunc_method = type(self._real) is np.ufunc and callable(found) and name[0] != "_"
        return Function(self._graph, found) if is_ufunc_method else found

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Function if isinstance(self._real, type) else type(self._real)

    def __eq__(self, other: object) -> bool:
        return bool(self._real == undisguised(other))

    def __hash__(self) -> int:
        return hash(self._real)

    def __repr__(self) -> str:
        return repr(self._real)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._real)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(undisguised(kind), self._real)

    def __or__(self, other: Any) -> Any:
        return self._real | undisguised(other)

    __ror__ = __or__


class RandomFunction(Function):
    """Refuses to run, unless it only makes a generator from a given seed."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        makes_generator = isinstance(self._real, type) or self._real.__name__ == "default_rng"
        if not makes_generator or next(iter((*args, *kwargs.values())), None) is None:
            raise self._graph._refusal(GraphError(RANDOM_ADVICE))
        try:
            return self._real(*static(args), **static(kwargs))
        except GraphError as error:
            raise self._graph._refusal(error) from None


def function_stand_in(graph: Graph, item: Any) -> Function | None:
    """None for a callable that isn't one of these libraries'."""
    owner, home = getattr(item, "__self__", None), getattr(item, "__module__", None)
    if _is_within(home, _RANDOM_HOMES) or is_generator(owner) or item is os.urandom:
        return RandomFunction(graph, item)
    if isinstance(item, type):
        is_scalar_type = item in np.ScalarType and issubclass(item, np.generic)
        return Function(graph, item) if is_scalar_type and is_tensor_dtype(np.dtype(item)) else None
    is_function = type(item).__name__ in (
        "function",
        "builtin_function_or_method",
        "_ArrayFunctionDispatcher",
    )
    if np.ufunc in (type(item), type(owner)) or (is_function and _is_within(home, _TRACED_HOMES)):
        return Function(graph, item)
    return None
