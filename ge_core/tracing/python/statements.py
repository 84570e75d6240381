"""What the instructions do that aren't calls of a built-in function: displays, `def`, `class`,
`raise`, `with` and `import`."""

from __future__ import annotations

import builtins
import functools
import importlib
import operator
import types
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ge_core.errors import Refusal
from ge_core.tracing.python import (
    attributes,
    checks,
    containers,
    kinds,
    natives,
    shadows,
    variables,
)
from ge_core.tracing.python.exposure import Exposure
from ge_core.tracing.python.state import (
    Call,
    Thrown,
    Tracer,
    interpreted,
    lazy_primitive,
    models,
    primitive,
)

NULL = object()  # on the stack, where a call has no `self`


class InNamespace(NamedTuple):
    """A callable: the body of a class, or what eval is given."""

    function: FunctionType
    namespace: Any


@primitive
def refuse_instruction(t: Tracer, name: str) -> NoReturn:
    raise Refusal(f"this statement can't be traced (it needs {name}); run it with ge.call")


@lazy_primitive
def build_tuple(t: Tracer, *items: Any) -> tuple[Any, ...]:
    return items


@lazy_primitive
def build_list(t: Tracer, *items: Any) -> Any:
    return t.heap.made([*items])


@lazy_primitive
def build_dict(t: Tracer, *items: Any) -> Any:
    keys = [containers.key_of(t, key) for key in items[::2]]
    return t.heap.made(dict(zip(keys, items[1::2], strict=True)))


@lazy_primitive
def build_named_dict(t: Tracer, *items: Any) -> Any:
    return t.heap.made(dict(zip(items[-1], items[:-1], strict=True)))


def _join(*parts: str) -> str:
    return "".join(parts)


@lazy_primitive
def build_string(t: Tracer, *parts: Any) -> Any:
    return natives.text(t, _join, parts)


@interpreted
def _converted(conversion: Callable[[Any], str], value: Any, *spec: str) -> str:
    return format(conversion(value), *spec)


@lazy_primitive
def format_value(t: Tracer, *operands: Any) -> Call:
    *given, conversion = operands
    return Call(format, given) if conversion is None else Call(_converted, (conversion, *given))


@lazy_primitive
def add_last(t: Tracer, item: Any, container: Any, method: Any) -> Call:
    return Call(method, (container, item))


@lazy_primitive
def add_entry(t: Tracer, key: Any, value: Any, mapping: Any) -> Any:
    return containers.set_dict_item(t, mapping, key, value)


@lazy_primitive
def store_item(t: Tracer, value: Any, container: Any, key: Any) -> Call:
    return Call(operator.setitem, (container, key, value))


@lazy_primitive
def store_attribute(t: Tracer, value: Any, item: Any, name: str) -> Call:
    return Call(setattr, (item, name, value))


@interpreted
def _call_with_tuple(function: Any, args: Any, kwargs: Any) -> Any:
    return call_unpacked(function, tuple(args), dict(kwargs))


@primitive
def call_unpacked(t: Tracer, *operands: Any) -> Call:
    function, args, *rest = (item for item in operands if item is not NULL)
    kwargs = rest[0] if rest else {}
    if type(args) is not tuple or type(kwargs) is not dict:
        return Call(_call_with_tuple, (function, args, kwargs))
    return Call(function, args, shadows.items_of(t, kwargs))


@primitive
def with_function_part(t: Tracer, part: Any, function: FunctionType, flag: int) -> Any:
    if flag == 8:
        closure = tuple(map(t.force, part))
        return t.heap.made(
            FunctionType(function.__code__, function.__globals__, None, None, closure)
        )
    if flag == 4:
        part = dict(zip(part[::2], part[1::2], strict=True))
    name = {1: "__defaults__", 2: "__kwdefaults__", 4: "__annotations__", 16: "__annotate__"}[flag]
    setattr(function, name, part)
    return function


@primitive
def make_function(t: Tracer, *operands: Any) -> Any:
    *parts, code, flags = operands
    cells = tuple(CellType() for _ in code.co_freevars)
    function = t.heap.made(FunctionType(code, t.frames[-1].globals, None, None, cells))
    for flag in 8, 4, 2, 1:
        if flags & flag:
            function = with_function_part(t, parts.pop(), function, flag)
    return function


@primitive
def _in_namespace(t: Tracer, function: FunctionType, namespace: Any) -> Call:
    return Call(InNamespace(function, namespace), ())


@primitive
def _new_class(t: Tracer, name: str, bases: Any, namespace: Any, options: Any) -> Any:
    members = Exposure(t, copies=False).of(namespace)

    def fill(prepared: dict[str, Any]) -> None:
        for key, member in members.items():
            prepared[key] = member

    return t.heap.made(types.new_class(name, bases, options, fill))


@interpreted
def build_class(body: FunctionType, name: str, *bases: Any, **options: Any) -> Any:
    namespace: dict[str, Any] = {}
    _in_namespace(body, namespace)
    return _new_class(name, bases, namespace, options)


def _evaluate(mode: str, t: Tracer, source: Any, names: Any = None, namespace: Any = None) -> Call:
    source = containers.key_of(t, source)
    is_text = isinstance(source, str | bytes)
    code = (
        compile(source.lstrip() if mode == "eval" else source, "<string>", mode)
        if is_text
        else source
    )
    if namespace is None:
        namespace = variables.all_locals(t) if names is None else names
    real = t.frames[-1].globals if names is None else t.outside.real(names, t.is_live)
    return Call(InNamespace(t.heap.made(FunctionType(code, real)), namespace), ())


models(eval)(functools.partial(_evaluate, "eval"))
models(exec)(functools.partial(_evaluate, "exec"))


@lazy_primitive
def handle(t: Tracer, exception: Any) -> Any:
    """Makes it the exception that is being handled, and gives the one before."""
    before, t.heap.touch(t.ambient)["handled"] = t.ambient["handled"], exception
    return before


@primitive
def catches(t: Tracer, classes: Any, exception: Any) -> bool:
    return issubclass(exception.__class__, classes)


@primitive
def throw_again(t: Tracer, exception: Any) -> NoReturn:
    raise Thrown(exception)


@interpreted
def _throw(exception: Any, *cause: Any) -> None:
    exception = exception() if isinstance(exception, type) else exception
    if not isinstance(exception, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    if cause:
        exception.__cause__ = cause[0]() if isinstance(cause[0], type) else cause[0]
    throw_again(exception)


@primitive
def throw(t: Tracer, *operands: Any) -> Call:
    if not operands and (exception := t.force(t.ambient["handled"])) is None:
        raise RuntimeError("No active exception to reraise")
    if len(operands) == 2 and type(operands[1]) is not operands[1].__class__:
        operands = operands[:1]  # a cause that is a Value can't be stored
    return Call(_throw, operands) if operands else Call(throw_again, (exception,))


@primitive
def special_method(t: Tracer, manager: Any, name: str) -> Any:
    """Gets `__enter__` or `__exit__` for a `with` statement."""
    if type(manager) is np.errstate:
        return MethodType(
            checks.enter_errstate if name == "__enter__" else checks.exit_errstate, manager
        )
    if method := attributes.special(t, manager, name):
        return method
    if not hasattr(manager.__class__, name):
        raise TypeError(
            f"{manager.__class__.__name__!r} object does not support the context manager protocol"
        )
    if kinds.is_report(type(manager)):  # such as catch_warnings, which matters only while tracing
        return _leave_alone
    if t.is_live:
        raise Refusal(
            f"a call that failed would never leave this {manager.__class__.__name__}; "
            "put the `with` around the call of the compiled function"
        )
    return getattr(manager, name)


@primitive
def _leave_alone(t: Tracer, *details: Any) -> None:
    pass


@primitive
def exit_with(t: Tracer, method: Any, exception: Any) -> Call:
    return Call(method, (exception.__class__, exception, None))


@primitive
def import_module(t: Tracer, level: int, names: Any, name: str) -> Any:
    return builtins.__import__(name, t.frames[-1].globals, None, names, level)


@primitive
def import_from(t: Tracer, module: Any, name: str) -> Any:
    if hasattr(module, name):
        return Call(getattr, (module, name))
    return importlib.import_module(f"{module.__name__}.{name}")
