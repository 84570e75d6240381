"""ge.compile, ge.jit and ge.vmap."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypedDict, Unpack, overload

from ge_core import forks
from ge_core.compiler.options import Options
from ge_core.tracing.jit import JitFunction, Settings

Function = Callable[..., Any]
_Decorator = Callable[[Function], JitFunction]


class _Keywords(TypedDict, total=False):
    static_argnames: str | Iterable[str]
    threads: int | None
    scheduler: str
    optimize: bool
    codegen: str
    fallback: bool


def _names(names: str | Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def _executor(function: Function, settings: Settings) -> JitFunction:
    if not callable(function):
        name = "vmap" if settings.axes else "compile" if settings.is_live else "jit"
        raise TypeError(f"ge.{name} takes a function, not {type(function).__name__}")
    if settings.axes and isinstance(function, JitFunction):
        _, names, fallback, is_live, _ = function._settings
        names, fallback = names | settings.static_names, fallback and settings.fallback
        settings = settings._replace(static_names=names, fallback=fallback, is_live=is_live)
    return JitFunction(function, settings)


def _decorated(function: Function | None, settings: Settings) -> Any:
    decorate = partial(_executor, settings=settings)
    return decorate if function is None else decorate(function)


@overload
def compile(function: Function, /, **options: Unpack[_Keywords]) -> JitFunction: ...
@overload
def compile(function: None = None, /, **options: Unpack[_Keywords]) -> _Decorator: ...
def compile(
    function: Function | None = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    threads: int | None = 1,
    scheduler: str = "auto",
    optimize: bool = True,
    codegen: str = "auto",
    fallback: bool = True,
) -> Any:
    """An Executor whose calls have the results and the effects of the function's. Also a decorator.

    It sees globals, closures and attributes as they are at each call, and makes the function's
    writes to them and to its arguments. A library function with no native form runs as a Python
    kernel, or with `fallback=False` is a GraphError.
    """
    options = Options(threads, scheduler, optimize, codegen)
    return _decorated(function, Settings(options, _names(static_argnames), bool(fallback), True))


@overload
def jit(function: Function, /, **options: Unpack[_Keywords]) -> JitFunction: ...
@overload
def jit(function: None = None, /, **options: Unpack[_Keywords]) -> _Decorator: ...
def jit(
    function: Function | None = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    threads: int | None = 1,
    scheduler: str = "auto",
    optimize: bool = True,
    codegen: str = "auto",
    fallback: bool = True,
) -> Any:
    """An Executor of a pure NumPy function. Also a decorator, with or without options.

    Arrays and numbers are run-time inputs. The function is traced again for new dtypes or ranks,
    and for new values of the arguments in `static_argnames`. What it closes over is captured when
    it is traced.
    """
    options = Options(threads, scheduler, optimize, codegen)
    return _decorated(function, Settings(options, _names(static_argnames), bool(fallback), False))


@overload
def vmap(
    function: Function, /, in_axes: Any = 0, out_axes: Any = 0, **options: Unpack[_Keywords]
) -> JitFunction: ...
@overload
def vmap(
    function: None = None, /, in_axes: Any = 0, out_axes: Any = 0, **options: Unpack[_Keywords]
) -> _Decorator: ...
def vmap(
    function: Function | None = None,
    /,
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    static_argnames: str | Iterable[str] = (),
    threads: int | None = 1,
    scheduler: str = "auto",
    optimize: bool = True,
    codegen: str = "auto",
    fallback: bool = True,
) -> Any:
    """An Executor that applies a function or an Executor to each row of a batch. Also a decorator.

    `in_axes` says which axis of each argument is the batch, or None for an argument that all rows
    share. `out_axes` says where that axis goes in the results. Both may be nested as those are.
    """
    options = Options(threads, scheduler, optimize, codegen)
    rows = forks.imported("ge_core.tracing.rows")
    axes = rows.Axes(rows.checked_axes(in_axes, "in_axes"), rows.checked_axes(out_axes, "out_axes"))
    if type(axes.of_arguments) is dict:
        raise TypeError("in_axes is an integer, or a tuple with an entry for each argument")
    settings = Settings(options, _names(static_argnames), bool(fallback), False, axes)
    return _decorated(function, settings)
