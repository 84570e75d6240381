"""Decides what a call does: it runs a primitive, starts a frame, or goes to untraced code."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ge_core.core._jit import JitDispatcher
from ge_core.core._reads import Fetch
from ge_core.errors import Refusal
from ge_core.graph.source import is_library
from ge_core.tracing.dispatch import rule_for
from ge_core.tracing.python import (  # noqa: F401 (importing some of them registers their models)
    attributes,
    containers,
    conversions,
    heap,
    iteration,
    kinds,
    natives,
    restless,
    sequences,
    shadows,
    stops,
    subarrays,
)
from ge_core.tracing.python.decoding import program_of
from ge_core.tracing.python.exposure import Exposure, received
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.outside import Unread
from ge_core.tracing.python.routes import computed, constant
from ge_core.tracing.python.stand_ins import StandIn, can_stand_for
from ge_core.tracing.python.state import (
    INTERPRETED,
    LAZY,
    MODELS,
    Call,
    Choice,
    Frame,
    Tracer,
    interpreted,
    models,
    primitive,
)
from ge_core.tracing.python.statements import InNamespace
from ge_core.tracing.substitutes.table import substitute_for
from ge_core.tracing.value import ObjectValue, Value
from ge_core.tracing.value import method as array_method

Arguments = Sequence[Any]
Keywords = Mapping[str, Any]
_VIEW = array_method("view")
_CACHED = type(functools.cache(print))
_UNDER_ERRSTATE = np.errstate()(print).__code__
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DESCRIPTORS = (MethodDescriptorType, WrapperDescriptorType)
# These keep their arguments, and don't look into them.
_HOLDERS = (
    functools.partial,
    property,
    staticmethod,
    classmethod,
    MethodType,
    functools.cached_property,
)


def _part_of(t: Tracer, function: FunctionType, name: str) -> Any:
    if t.heap.birth(function) or is_library(function.__globals__.get("__name__")):
        return getattr(function, name)
    return t.outside.mirror(function, Fetch.ATTRIBUTE, t.is_live).read(name)


def _inspected(inspector: Any, t: Tracer, item: Any, /, **options: Any) -> Any:
    """Runs `inspect.signature` or the like, with guards on the function's code and defaults."""
    function = item.__func__ if type(item) is MethodType else item
    if type(function) is not FunctionType or t.heap.birth(function):
        return natives.call_native(t, inspector, (item,), options)
    _part_of(t, function, "__defaults__")
    return received(t, inspector(item, **options))


for _inspector in inspect.getfullargspec, inspect.signature:
    models(_inspector)(functools.partial(_inspected, _inspector))


def _mismatch(function: FunctionType, args: Arguments, kwargs: Keywords) -> TypeError:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError as error:
        return TypeError(f"{function.__qualname__}() {error}")
    return TypeError(f"{function.__qualname__}() got arguments that don't fit it")


def _bind(t: Tracer, function: FunctionType, args: Arguments, kwargs: Keywords) -> list[Any]:
    """The values of the parameters, in the order of the function's locals."""
    code = function.__code__
    count, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    has_rest, has_keywords = (
        code.co_flags & x for x in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    )
    values, others = [*args[:count], *[ABSENT] * (named - min(len(args), count))], {}
    places = range(code.co_posonlyargcount, named) if kwargs else ()
    by_name, fits = {code.co_varnames[i]: i for i in places}, has_rest or len(args) <= count
    for name, value in kwargs.items():
        if name in by_name:
            fits, values[by_name[name]] = fits and values[by_name[name]] is ABSENT, value
        else:
            fits, others[name] = fits and has_keywords, value
    for i in (i for i, value in enumerate(values) if value is ABSENT):
        if i < count and count - i <= len(function.__defaults__ or ()):
            values[i] = _part_of(t, function, "__defaults__")[i - count]
        elif i >= count and code.co_varnames[i] in (function.__kwdefaults__ or ()):
            defaults = _part_of(t, function, "__kwdefaults__")
            values[i] = containers.dict_item(t, defaults, code.co_varnames[i])
        else:
            fits = False
    if not fits:
        raise _mismatch(function, args, kwargs)
    return (
        values + [tuple(args[count:])] * bool(has_rest) + [t.heap.made(others)] * bool(has_keywords)
    )


def _cells(t: Tracer, function: FunctionType) -> Sequence[Any]:
    cells = function.__closure__ or ()
    if cells and not t.heap.birth(function):
        route = t.outside.route_of(function)
        for i, cell in enumerate(cells if route.fetch is not Fetch.CONSTANT else ()):
            t.outside.note(
                cell, route.to(Fetch.ATTRIBUTE, "__closure__").to(Fetch.ITEM, i), t.is_live
            )
    return cells


def _frame(t: Tracer, function: FunctionType, args: Arguments, kwargs: Keywords) -> Any:
    code = function.__code__
    if code.co_flags & _ASYNCHRONOUS:
        raise Refusal(f"{function.__qualname__} is asynchronous, and so can't be traced")
    if (program := t.programs.get(id(code))) is None:
        program = program_of(code)
        t.programs[id(code)], t.memo[id(code)] = program, code
    values, cells = _bind(t, function, args, kwargs), _cells(t, function)
    values += [ABSENT] * (len(program.names) - len(values) - len(cells))
    frame = Frame(program, function.__globals__, [*values, *cells])
    frame.is_live = t.is_live
    if code.co_flags & inspect.CO_GENERATOR:
        return t.heap.made(iteration.Generator(frame))
    return frame


@interpreted
def _under_errstate(state: Any, function: Any, args: Any, kwargs: Any) -> Any:
    with state:
        return function(*args, **kwargs)


def _is_traced_code(t: Tracer, function: FunctionType, args: Arguments, kwargs: Keywords) -> bool:
    home = function.__globals__.get("__name__")
    if not is_library(home) or id(function) in INTERPRETED or t.heap.birth(function):
        return True
    if kinds.is_within(home, ("ge_core.tracing.substitutes",)):
        return True
    if (
        function.__qualname__.startswith(kinds.FROZEN_DISTRIBUTIONS)
        and function.__name__ != "__init__"
    ):
        return True
    if not kinds.is_traced_library(home):
        return False
    return bool(function.__closure__) or not containers.is_plain(t, *args, *kwargs.values())


def _call_function(t: Tracer, function: FunctionType, args: Arguments, kwargs: Keywords) -> Any:
    if _is_traced_code(t, function, args, kwargs):
        return _frame(t, function, args, kwargs)
    if function.__code__ is _UNDER_ERRSTATE and not is_library(function.__module__):
        found = inspect.getclosurevars(function).nonlocals
        inner = t.outside.adopt_constant(found["func"], t.is_live)
        return Call(_under_errstate, (found["self"], inner, tuple(args), t.heap.made({**kwargs})))
    return _call_untraced(t, function, args, kwargs)


@interpreted
def _construct(kind: Any, args: Any, kwargs: Any) -> Any:
    item = kind.__new__(kind, *args, **kwargs)
    if isinstance(item, kind):
        type(item).__init__(item, *args, **kwargs)
    return item


@models(type.__call__, is_lazy=True)
def _call_class(t: Tracer, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kind in _HOLDERS:
        made = kind(*map(t.force, args[:1]), *args[1:], **kwargs)
        return made if kind in (functools.partial, MethodType) else t.heap.made(made)
    if issubclass(kind, enum.Enum):
        return kind(*(containers.key_of(t, x) for x in args), **kwargs)
    is_frozen = kind.__name__ in kinds.FROZEN_DISTRIBUTIONS
    if (
        (kinds.are_instances(kind) and not is_frozen)
        or (issubclass(kind, tuple) and heap.is_python_class(kind))
        or (t.is_live and can_stand_for(kind))
    ):
        return Call(_construct, (kind, tuple(args), t.heap.made({**kwargs})))
    return _call_untraced(t, kind, args, kwargs)


def _new(t: Tracer, function: Any, kind: Any, args: Arguments) -> Any:
    """The `__new__` of a built-in class."""
    if issubclass(kind, tuple):
        return (
            function(kind, *map(t.force, args))
            if all(type(x) is tuple for x in args)
            else Call(_new_tuple, (kind, *args))
        )
    if not heap.has_plain_layout(kind):
        return natives.call_native(t, function, (kind, *args), {})
    return t.heap.made(function(kind, *args) if issubclass(kind, BaseException) else function(kind))


@interpreted
def _new_tuple(kind: Any, items: Any) -> Any:
    return tuple.__new__(kind, tuple(items))


def _call_descriptor(t: Tracer, method: Any, args: Arguments, kwargs: Keywords) -> Any:
    owner, name = method.__objclass__, method.__name__
    if name == "__init__" and (
        owner in (object, SimpleNamespace) or issubclass(owner, BaseException)
    ):
        item = t.force(args[0])
        if owner is not object and t.heap.birth(item):
            t.heap.touch(vars(item))
            method(t.heap.touch(item), *args[1:], **kwargs)
        return None
    if (owner is tuple or heap.base_of(owner)) and type(t.force(args[0])) is not ObjectValue:
        return containers.call_method(t, method, args, kwargs)
    if owner is object and name in ("__eq__", "__ne__"):
        return NotImplemented
    return _call_untraced(t, method, args, kwargs)


@interpreted
def _with_lists(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*[list(x) if _is_own_iterator(x) else x for x in args], **kwargs)


@primitive
def _is_own_iterator(t: Tracer, item: Any) -> bool:
    return issubclass(type(item), iteration.OwnIterator)


def _call_untraced(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    if any(issubclass(type(x), iteration.OwnIterator) for x in args):
        return Call(_with_lists, (function, tuple(args), t.heap.made({**kwargs})))
    if kinds.is_numeric(function) and rule_for(function) is None:
        frame = _library_frame(t, function, args, kwargs)
        if frame is not None:
            return frame
    return natives.call_native(t, function, args, kwargs)


def _library_frame(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """For a function with no rule, a frame of our substitute for it, or of NumPy's own code."""
    exposure, is_inner = Exposure(t, copies=True), t.frames[-1].library_call is not None
    exposure.of((tuple(args), tuple(kwargs.values())))
    is_plain = not (exposure.has_objects or exposure.has_foreign or kinds.is_random(function))
    if (
        not (exposure.is_traced and is_plain and kinds.is_pure(function))
        or t.site in t.lessons.untraceable
    ):
        return None
    function = function.__call__ if kinds.is_distribution(function) else function
    code, owner = (
        (function.__func__, [function.__self__]) if type(function) is MethodType else (function, [])
    )
    if substitute := substitute_for(code):
        code = substitute
    elif is_inner or (kinds.home_of(function).startswith("numpy") and not owner):
        code = inspect.unwrap(code) if type(code) is type(np.sum) else code
    else:
        return None
    if rule_for(function) is not None:  # which came with the substitutes
        return None
    try:
        frame = _frame(t, code, [*owner, *args], kwargs) if type(code) is FunctionType else None
    except TypeError:
        return None
    if type(frame) is Frame:
        frame.library_call = t.site
    return frame


@dataclass(frozen=True)
class _Asking:
    """A hashable call of a cached function. The last `values` are passed by these `names`."""

    values: tuple[Any, ...]
    names: tuple[str, ...]
    types: tuple[type, ...]  # so that 1 and 1.0 make different routes

    def __call__(self, function: Any) -> Any:
        count = len(self.values) - len(self.names)
        named = dict(zip(self.names, self.values[count:], strict=True))
        return function(*self.values[:count], **named)


def _call_cached(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Calls a function under functools.cache: through its cache for plain arguments, and else by
    tracing what it wraps."""
    exposure = Exposure(t, copies=True)
    args, kwargs = exposure.of((tuple(args), t.heap.made({**kwargs})))
    given = (*args, *kwargs.values())
    if exposure.is_traced or any(t.heap.birth(x) or isinstance(x, Value) for x in given):
        return Call(t.outside.adopt_constant(function.__wrapped__, t.is_live), args, kwargs)
    keys = [containers.key_of(t, x) for x in given]
    ask = _Asking(tuple(keys), tuple(kwargs), tuple(map(type, keys)))
    if t.is_live and not is_library(function.__module__):  # whose cache may be cleared
        return t.outside.adopt(ask(function), computed(ask, constant(function)), True)
    return t.outside.adopt_constant(ask(function), t.is_live)


@primitive
def _go_live(t: Tracer) -> None:
    t.frames[-1].is_live = True


@interpreted
def _call_live(executor: Any, args: Any, kwargs: Any) -> Any:
    _go_live()
    return _function_of(executor)(*args, **kwargs)


@primitive
def _function_of(t: Tracer, executor: Any) -> Any:
    return t.outside.adopt_constant(executor._function, t.is_live)


def _call_executor(t: Tracer, executor: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Inlines a jitted or compiled function. A function of ge.compile keeps its meaning in any
    trace."""
    if not executor._is_live or t.is_live:
        return Call(_function_of(t, executor), args, kwargs)
    if not t.can_retrace:
        return executor._call_in_graph(
            t.graph, *Exposure(t, True).of((tuple(args), t.heap.made({**kwargs})))
        )
    return Call(_call_live, (executor, tuple(args), t.heap.made({**kwargs})))


@interpreted
def _get_each(item: Any, get: Any, keys: tuple[Any, ...]) -> Any:
    if get is getattr:
        found = [functools.reduce(getattr, key.split("."), item) for key in keys]
    else:
        found = [item[key] for key in keys]
    return found[0] if len(found) == 1 else tuple(found)


def _call_method(t: Tracer, method: Any, args: Arguments, kwargs: Keywords) -> Any:
    function, owner = method.__func__, method.__self__
    is_opaque = type(owner) not in LAZY and not (
        kinds.is_instance(owner) or kinds.is_atom(owner) or isinstance(owner, Value | type | tuple)
    )
    if (
        is_opaque
        and id(function) not in MODELS
        and is_library(getattr(function, "__module__", None)) | kinds.is_foreign(type(owner))
    ):
        return _call_untraced(t, method, args, kwargs)
    return Call(function, (owner, *args), kwargs)


def _unmodelled(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Calls a callable that has no model, according to its type."""
    kind = type(function)
    if kind is FunctionType:
        return _call_function(t, function, args, kwargs)
    if kind is MethodType:
        return _call_method(t, function, args, kwargs)
    if kind is functools.partial:
        return Call(function.func, (*function.args, *args), {**function.keywords, **kwargs})
    if kind in _DESCRIPTORS:
        return _call_descriptor(t, function, args, kwargs)
    if kind is BuiltinFunctionType and function.__name__ == "__new__":
        if t.is_live and can_stand_for(made := t.force(args[0])):
            return subarrays.new(t, made, args[1:], kwargs)
        return _new(t, function, t.force(args[0]), args[1:])
    if kind in kinds.NATIVE_METHODS:
        owner = function.__self__
        if base := str if type(owner) is str else heap.base_of(type(owner)):
            return Call(getattr(base, function.__name__), (owner, *args), kwargs)
    if kind is weakref.ref and t.is_live and id(function) in t.outside.known:
        return attributes.referent(t, function)
    if kind is InNamespace:
        frame = _frame(t, function.function, (), {})
        frame.namespace = function.namespace
        return frame
    if kind is _CACHED:
        return _call_cached(t, function, args, kwargs)
    if issubclass(kind, JitDispatcher):
        return _call_executor(t, function, args, kwargs)
    if kind in (operator.itemgetter, operator.attrgetter):
        get = getattr if kind is operator.attrgetter else operator.getitem
        return Call(_get_each, (*args, get, function.__reduce__()[1]))
    if method := attributes.special(t, function, "__call__"):
        return Call(method, args, kwargs)
    if issubclass(kind, type):
        return _call_class(t, function, *args, **kwargs)
    if kind is ObjectValue:
        return natives.fall_back(t, operator.call, (function, *args), kwargs)
    if not callable(function):
        raise TypeError(f"{function.__class__.__name__!r} object is not callable")
    return _call_untraced(t, function, args, kwargs)


def _is_special(item: Any) -> bool:
    if type(item) is Choice:
        return any(map(_is_special, item.options))
    return type(item) is ObjectValue or issubclass(type(item), StandIn)


def _redirected(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Call | None:
    """The call to make instead, if an argument is a restless container or an instance of a subclass
    of ndarray. Otherwise None, as in most traces."""
    is_view = function is _VIEW and t.is_live
    if not (t.outside.restless or t.outside.has_stand_ins or is_view):
        return None
    args = [x.read() if type(x) is Unread else x for x in args]
    args = [t.force(x) if _is_special(x) else x for x in args]
    found = restless.call(t, function, args, kwargs) if t.outside.restless else None
    return found or subarrays.call(t, function, args, kwargs)


def call(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Makes a call for traced code. Returns its result, or the Frame or Resumed that will give
    it."""
    if t.views:
        args = [containers.up_to_date(t, x) for x in args]
    while True:
        if found := _redirected(t, function, args, kwargs):
            function, args, kwargs = found
            continue
        is_kernels = type(function) in _DESCRIPTORS and args and type(args[0]) is ObjectValue
        if is_kernels or (model := MODELS.get(id(function))) is None:
            if type(function) in LAZY:
                function = t.force(function)
                continue
            result = _unmodelled(t, function, args, kwargs)
        else:
            if not model.is_lazy and not LAZY.isdisjoint(map(type, args)):
                args = [*map(t.force, args)]
            result = model.function(t, *args, **kwargs)
        if type(result) is not Call:
            return result
        function, args, kwargs = result
