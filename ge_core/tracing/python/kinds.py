"""Classifies the objects and functions that traced code meets, by how tracing must treat them."""

from __future__ import annotations

import builtins
import enum
import functools
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    MethodWrapperType,
    ModuleType,
    NoneType,
)
from typing import Any

import numpy as np

from ge_core.core._parts import Gap
from ge_core.core._stream import StateHolder
from ge_core.graph.source import is_library
from ge_core.tracing.python.heap import TRACED_PARTS, has_plain_layout, is_python_class

NATIVE_METHODS = BuiltinFunctionType, MethodWrapperType
NUMBERS = frozenset({bool, int, float, complex})
ATOMS = frozenset({NoneType, str, bytes, range, EllipsisType, CodeType, Gap, object, *NUMBERS})
RESTLESS = (list, deque, dict, defaultdict, Counter, set)  # the classes that restless.py takes
_IMMUTABLE = (
    np.generic, np.dtype, np.ufunc, np.finfo, np.iinfo, enum.Enum, type(NotImplemented), frozenset,
    str, bytes, int, float, complex,
)  # fmt: skip
# Modules whose objects never change, or not so that it matters.
_VALUE_MODULES = frozenset(
    {"datetime", "decimal", "fractions", "pathlib", "re", "_struct", "typing", "operator", "uuid"}
)
_RANDOM_PACKAGES = ("numpy.random", "random", "_random", "secrets")
NUMERIC_PACKAGES = ("numpy", "scipy", "math")
# Their functions' results depend on nothing but their arguments.
_PURE_PACKAGES = (
    "builtins", "cmath", "operator", "_operator", "itertools", "functools", "_functools", "copy",
    "collections", "_collections", "decimal", "fractions", "re", "struct", "_struct", "string",
    "bisect", "_bisect", "heapq", "_heapq", "json", "typing", "abc", "_abc", "enum", "inspect",
    "statistics", "textwrap", "numbers", "dataclasses", "types", "unicodedata", "zlib", "copyreg",
    "contextlib", "colorsys", "keyword", "pprint", "reprlib", "importlib", "datetime", "pathlib",
    "weakref", "_weakref", *NUMERIC_PACKAGES,
)  # fmt: skip
_IMPURE_NAMES = frozenset({
    "open", "input", "now", "today", "utcnow", "load", "loadtxt", "genfromtxt", "fromfile", "save",
    "savez", "savez_compressed", "savetxt", "tofile", "dump", "loadmat", "savemat", "read", "write",
    "read_text", "read_bytes", "write_text", "write_bytes", "exists", "stat", "seterr",
    "set_printoptions",
})  # fmt: skip
# Python code of the standard library that works on users' objects, and so is traced too.
_TRACED_LIBRARIES = (
    "dataclasses", "functools", "contextlib", "collections", "_collections_abc", "types", "typing",
    "operator", "numbers", "colorsys",
)  # fmt: skip
# SciPy's classes that only pass their parameters on to a distribution.
FROZEN_DISTRIBUTIONS = "rv_frozen", "rv_continuous_frozen", "rv_discrete_frozen"
_REPORTING_PACKAGES = ("logging", "warnings", "_warnings", "traceback")


def is_within(module: object, packages: tuple[str, ...]) -> bool:
    return isinstance(module, str) and _is_within(module, packages)


@functools.lru_cache(maxsize=4096)
def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def is_atom(item: Any) -> bool:
    """Whether it can't change, and holds nothing that can."""
    kind = type(item)
    if kind in ATOMS or issubclass(kind, _IMMUTABLE):
        return kind is not np.void
    if issubclass(kind, tuple):
        return all(map(is_atom, item))
    if kind is slice:
        return is_atom((item.start, item.stop, item.step))
    return kind.__module__ in _VALUE_MODULES or (kind is type and not is_python_class(item))


def is_library_constant(item: Any) -> bool:
    """Whether it is one of the objects that NumPy and SciPy offer as functions, such as np.r_."""
    is_index_trick = type(item).__module__ == type(np.r_).__module__
    return is_index_trick or is_distribution(item) or type(item) is type(np.sum)


def is_distribution(item: Any) -> bool:
    """Whether it is one of SciPy's, without its parameters."""
    kind = type(item)
    return kind.__name__.endswith("_gen") and is_within(kind.__module__, ("scipy.stats",))


def is_foreign(kind: type) -> bool:
    """Whether it is another library's kind of array, such as a pandas Series or a quantity."""
    return (
        getattr(kind, "__array_ufunc__", None) is not None
        or hasattr(kind, "__array_function__")
        or hasattr(kind, "__pandas_priority__")
    )


def is_instance(item: Any) -> bool:
    """Whether tracing follows its attributes and runs its methods."""
    kind: Any = type(item)
    return are_instances(kind)


@functools.lru_cache(maxsize=256)
def are_instances(kind: type) -> bool:
    if not has_plain_layout(kind) or is_foreign(kind) or issubclass(kind, enum.Enum):
        return False
    if issubclass(kind, BaseException) or not is_library(kind.__module__):
        return True
    is_ours = kind.__module__.startswith(TRACED_PARTS) or kind.__name__ in FROZEN_DISTRIBUTIONS
    return is_ours or is_within(kind.__module__, (*_TRACED_LIBRARIES, "builtins", "argparse"))


def is_traced_library(module: object) -> bool:
    return is_within(module, _TRACED_LIBRARIES)


def is_random_source(item: Any) -> bool:
    return any(is_within(kind.__module__, _RANDOM_PACKAGES) for kind in type(item).__mro__)


def equals_only_itself(item: Any) -> bool:
    kind: Any = type(item)
    return kind.__eq__ is object.__eq__


def is_iterator(item: Any) -> bool:
    return issubclass(type(item), Iterator)


def owner_of(function: Any) -> Any:
    """The object that a method is bound to, or None."""
    owner = getattr(function, "__self__", None)
    return None if issubclass(type(owner), ModuleType) else owner


def home_of(function: Any) -> str:
    """The module that a callable comes from."""
    if type(function) is np.ufunc:
        return "numpy"
    if type(function).__name__ == "fortran":  # as BLAS is, which writes even to read-only arrays
        return "f2py"
    if (owner := owner_of(function)) is not None and type(function) in NATIVE_METHODS:
        return str((owner if isinstance(owner, type) else type(owner)).__module__)
    home = getattr(getattr(function, "__objclass__", function), "__module__", None)
    if isinstance(home, str):
        return home
    if type(function) is BuiltinFunctionType:  # a static method, which names only its class
        owner = function.__qualname__.partition(".")[0]
        return "builtins" if hasattr(builtins, owner) else owner
    return type(function).__module__


def is_numeric(function: Any) -> bool:
    return is_within(home_of(function), NUMERIC_PACKAGES)


def is_random(function: Any) -> bool:
    if is_within(home_of(function), _RANDOM_PACKAGES) or is_random_source(owner_of(function)):
        return True
    name, is_scipy = getattr(function, "__name__", ""), is_within(home_of(function), ("scipy",))
    return name in ("urandom", "uuid4") or (
        is_scipy and name in ("rvs", "random", "resample") and owner_of(function) is not None
    )


def is_pure(function: Any) -> bool:
    is_named_impure = getattr(function, "__name__", "") in _IMPURE_NAMES
    return is_within(home_of(function), _PURE_PACKAGES) and not is_named_impure


def may_change_arguments(function: Any) -> bool:
    return is_within(home_of(function), ("heapq", "_heapq", "bisect", "_bisect"))


def is_own(function: Any) -> bool:
    """Whether it is a part of this package that takes Values, such as ge.scan or an Executor."""
    owner = function if (owner := owner_of(function)) is None else owner
    home = type(owner).__module__ if owner is not function else home_of(function)
    return is_within(home, ("ge_core",)) and not is_stream(function)


def is_stream(function: Any) -> bool:
    """Whether it is a Stream or a StreamBatch, or a method of one."""
    owner = owner_of(function)
    return issubclass(type(function if owner is None else owner), StateHolder)


def is_report(function: Any) -> bool:
    """Whether it is printing, logging or a warning, which happen only while tracing."""
    if function is print or is_within(home_of(function), _REPORTING_PACKAGES):
        return True
    owner = owner_of(function)
    return owner is not None and (owner is sys.stdout or owner is sys.stderr)
