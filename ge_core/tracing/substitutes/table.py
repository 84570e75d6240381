"""Finds the substitute for a function. Each library's are imported when it is first met."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ge_core import forks

F = TypeVar("F", bound=Callable[..., Any])
_SUBSTITUTES: dict[int, tuple[Any, Any]] = {}  # by the function's id
_MODULES = {
    "numpy": "substitutes.series",
    "numpy.fft": "functions.fft",
    "numpy.linalg": "substitutes.eigenvalues",
    "scipy.fftpack": "substitutes.fft",
    **{f"scipy.{x}": f"substitutes.{x}" for x in ("fft", "linalg", "signal", "special", "stats")},
}


def substitutes(*functions: Any) -> Callable[[F], F]:
    def register(substitute: F) -> F:
        _SUBSTITUTES.update({id(function): (function, substitute) for function in functions})
        return substitute

    return register


def substitute_for(function: Any) -> Any:
    part = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
    if part in _MODULES:
        forks.imported(f"ge_core.tracing.{_MODULES[part]}")
    return _SUBSTITUTES.get(id(function), (None, None))[1]


class NotNative(Exception):
    """A substitute raises this for arguments that only the library's own code covers."""
