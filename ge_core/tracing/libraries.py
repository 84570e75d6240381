"""Stand-ins for the functions of NumPy, SciPy and math, and for sources of random numbers."""

from __future__ import annotations

import os
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.types import is_tensor_dtype
from ge_core.tracing.functions.operands import converted, tensor
from ge_core.tracing.nesting import Disguise, is_traced, leaves, static, undisguised
from ge_core.tracing.recorder import Recorder

_RANDOM_ADVICE = (
    "random numbers drawn while tracing would be the same at every call; "
    "draw them outside and pass them in, or draw them with ge.call"
)
_TRACED_PACKAGES = ("numpy", "scipy", "math")
_RANDOM_PACKAGES = ("numpy.random", "random", "_random", "secrets")


def _is_within(module: object, packages: tuple[str, ...]) -> bool:
    return isinstance(module, str) and any(f"{module}.".startswith(f"{p}.") for p in packages)


def has_stand_ins(module: str) -> bool:
    return _is_within(module, _TRACED_PACKAGES + _RANDOM_PACKAGES)


def is_generator(item: object) -> bool:
    return any(_is_within(kind.__module__, _RANDOM_PACKAGES) for kind in type(item).__mro__)


def watch_draws(*generators: Any) -> Callable[[], None]:
    """Returns a check that raises if library code, which has no stand-ins, drew from these."""

    def states() -> bytes:
        return pickle.dumps([x.getstate() if x is random else x for x in generators])

    def check() -> None:
        if states() != before:
            raise GraphError(_RANDOM_ADVICE)

    before = states()
    return check


def global_generators() -> list[Any]:
    numpy_random = sys.modules.get("numpy.random")
    return [random] if numpy_random is None else [random, numpy_random.get_bit_generator()]


def own_generators(item: object) -> list[Any]:
    """The random generators that the item holds, if it is a SciPy distribution or sampler."""
    if not _is_within(type(item).__module__, ("scipy.stats",)):
        return []
    return [item] if hasattr(item, "rng") else [getattr(item, "random_state", None)]


class _GraphDisguise(Disguise):
    def __init__(self, graph: Recorder, real: Any) -> None:
        self._graph = graph
        self._real = real


class IndexTrick(_GraphDisguise):
    """The stand-in for np.r_, np.c_, np.mgrid and np.ogrid."""

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        if (
            is_traced(key)
            and self._real in (np.r_, np.c_)
            and not {*map(type, parts)} & {str, slice}
        ):
            join = np.hstack if self._real is np.r_ else np.column_stack
            if join is np.column_stack or all(
                self._graph._apply(np.ndim, [x], {}) < 2 for x in parts
            ):
                operands = [x if np.ndim(x) == 0 else tensor(x) for x in parts]
                dtype = self._graph._apply(np.result_type, operands, {})
                return self._graph._apply(join, [[converted(x, dtype) for x in parts]], {})
        return self._graph._apply(self._index, [key], {})

    def _index(self, key: Any) -> Any:
        return self._real[key]


class Function(_GraphDisguise):
    """The stand-in for a library function. It takes Values in any argument, and returns Values."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._graph._apply(self._real, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self._real, type):
            return np.dtype(self._real)  # so that NumPy accepts this stand-in as a dtype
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
        seeds = [*leaves((args, kwargs))]
        is_seeded = (
            seeds
            and seeds[0] is not None
            and all(type(x) is _Seeded or not isinstance(x, Disguise) for x in seeds)
        )
        if not makes_generator or not is_seeded:
            raise self._graph._refusal(GraphError(_RANDOM_ADVICE))
        try:
            made = self._real(*static(args), **static(kwargs))
        except GraphError as error:
            raise self._graph._refusal(error) from None
        return _Seeded(self._graph, made) if hasattr(made, "uniform") else made


class _Seeded(_GraphDisguise):
    """A generator that traced code made from a seed. Its draws are Values of known data."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._real, name)
        return Function(self._graph, found) if callable(found) else found


def function_stand_in(graph: Recorder, item: Any) -> Function | None:
    """The stand-in for a callable of NumPy, SciPy, math or a random module, and else None."""
    owner, home = getattr(item, "__self__", None), getattr(item, "__module__", None)
    if _is_within(home, _RANDOM_PACKAGES) or is_generator(owner) or item is os.urandom:
        return RandomFunction(graph, item)
    if isinstance(item, type):
        is_scalar_type = item in np.ScalarType and issubclass(item, np.generic)
        return Function(graph, item) if is_scalar_type and is_tensor_dtype(np.dtype(item)) else None
    is_function = type(item).__name__ in (
        "function",
        "builtin_function_or_method",
        "_ArrayFunctionDispatcher",
    )
    if np.ufunc in (type(item), type(owner)) or (
        is_function and _is_within(home, _TRACED_PACKAGES)
    ):
        return Function(graph, item)
    return None
