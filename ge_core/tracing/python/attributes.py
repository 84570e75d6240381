"""Getting and setting attributes, with Python's rules for classes and descriptors."""

from __future__ import annotations

import enum
import functools
import inspect
import numbers
import operator
import weakref
from collections.abc import Callable
from types import (
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ge_core.core._reads import Check, Fetch
from ge_core.errors import Refusal
from ge_core.graph.source import is_library
from ge_core.tracing.functions.views import reshape_in_place
from ge_core.tracing.open_sizes import SizeValue
from ge_core.tracing.python import heap, kernels, kinds, natives, shadows, stops, variables
from ge_core.tracing.python.exposure import Exposure, received
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.routes import computed
from ge_core.tracing.python.state import Call, Tracer, interpreted, models, primitive, replaces
from ge_core.tracing.python.templates import realised
from ge_core.tracing.value import ArrayValue, ObjectValue, TensorValue, Value, method

_LAYOUT = frozenset({"flags", "strides", "base", "data", "ctypes", "setflags", "resize"})
_getter = functools.cache(operator.attrgetter)  # guards compare these by identity


def _is_guarded(t: Tracer, kind: type) -> bool:
    return heap.is_python_class(kind) and not is_library(kind.__module__) and not t.heap.birth(kind)


def _raw(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


def lookup(t: Tracer, kind: type, name: str) -> Any:
    """The member of the class or of a base, or ABSENT."""
    if t.heap.birth(kind):
        for base in kind.__mro__:
            if name in vars(base):
                return vars(base)[name] if t.heap.birth(base) else lookup(t, base, name)
    if not _is_guarded(t, kind):
        return _raw(kind, name)
    for base in kind.__mro__:
        mirror = t.outside.mirrors.get((id(base), Fetch.LOOKUP, t.is_live))
        if mirror is not None and name in mirror.pending:
            return shadows.entry(t, mirror, name)
        if name in vars(base):
            break
    return t.outside.mirror(kind, Fetch.LOOKUP, t.is_live).read(name)


def special(t: Tracer, item: Any, name: str) -> Any:
    """A method such as `__add__`, if Python code that is traced defines it. Otherwise None."""
    kind = type(item)
    if (
        not heap.is_python_class(kind)
        or issubclass(kind, (Value, SizeValue))
        or kinds.is_foreign(kind)
    ):
        return None
    member = _raw(kind, name)
    if member is ABSENT or member is None or kinds.home_of(member) in ("builtins", "enum"):
        return None
    is_native = type(member) in (WrapperDescriptorType, MethodDescriptorType)
    if is_native or not (kinds.is_instance(item) or not is_library(kind.__module__)):
        return None
    return bound(t, lookup(t, kind, name), item, kind)


def _inner(t: Tracer, descriptor: Any, function: Any) -> Any:
    return function if t.heap.birth(descriptor) else t.outside.adopt_constant(function, t.is_live)


def bound(t: Tracer, member: Any, item: Any, owner: type) -> Any:
    """Applies the descriptor protocol: what a class's member gives for the instance `item`, or for
    the class if `item` is ABSENT. The result may be a Call."""
    kind = type(member := t.force(member))
    if kind is staticmethod:
        return _inner(t, member, member.__func__)
    if kind is classmethod:
        return MethodType(_inner(t, member, member.__func__), owner)
    if not hasattr(kind, "__get__") or issubclass(kind, Value):
        return member
    if (getter := special(t, member, "__get__")) and kind is not functools.cached_property:
        return Call(getter, (None if item is ABSENT else item, owner))
    if item is ABSENT:
        return member.__get__(None, owner)
    if kind in (FunctionType, MethodDescriptorType, WrapperDescriptorType):
        is_native = kind is not FunctionType and not heap.has_plain_layout(type(item))
        return member.__get__(item, owner) if is_native else MethodType(member, item)
    if issubclass(kind, property):
        if member.fget is None:
            raise AttributeError("this property has no getter")
        return Call(_inner(t, member, member.fget), (item,))
    if kind is functools.cached_property:
        return Call(_fill_cached, (item, member.attrname, _inner(t, member, member.func)))
    if kind is MemberDescriptorType and heap.is_thing(item):
        return _slot(t, member, item)
    if hasattr(member, "_options") and kinds.is_own(member.__call__):  # of ge.jit or ge.compile
        return MethodType(member, item)
    return (
        member.__get__(item, owner)
        if callable(member)
        else received(t, member.__get__(item, owner))
    )


@interpreted
def _fill_cached(item: Any, name: str, function: Callable[[Any], Any]) -> Any:
    value = item.__dict__[name] = function(item)
    return value


def _slot(t: Tracer, member: Any, item: Any) -> Any:
    if t.heap.birth(item) or id(item) in t.outside.shadows:
        value = shadows.present(t, heap.field(member, item))
    else:
        value = shadows.entry(
            t, t.outside.mirror(item, Fetch.ATTRIBUTE, t.is_live), member.__name__
        )
    if value is ABSENT:
        raise _missing(item, member.__name__)
    return value


def _missing(item: Any, name: str) -> AttributeError:
    return AttributeError(f"{type(item).__name__!r} object has no attribute {name!r}")


def own(t: Tracer, item: Any, name: str) -> Any:
    """The attribute from the item's own `__dict__`, or ABSENT."""
    if not type(item).__dictoffset__:
        return ABSENT
    if t.heap.birth(item):
        return shadows.present(t, vars(item).get(name, ABSENT))
    return shadows.entry(t, t.outside.attributes(item, t.is_live), name)


@models(vars)
def attributes_of(t: Tracer, *items: Any) -> Any:
    if not items:
        return variables.all_locals(t)
    (item,) = items
    if not type(item).__dictoffset__ or isinstance(item, type) or t.heap.birth(item):
        return vars(item)
    return t.outside.shadow(t.outside.attributes(item, t.is_live))


def _plain(t: Tracer, item: Any, name: str) -> Any:
    """As object.__getattribute__, but returns ABSENT for a missing attribute."""
    kind = type(item)
    if name in ("__dict__", "__class__"):
        return (
            kind
            if name == "__class__"
            else attributes_of(t, item)
            if kind.__dictoffset__
            else ABSENT
        )
    is_data = hasattr(type(member := _raw(kind, name)), "__set__")
    if not is_data and (value := own(t, item, name)) is not ABSENT:
        return value
    member = lookup(t, kind, name)
    return ABSENT if member is ABSENT else bound(t, member, item, kind)


@models(object.__getattribute__)
def _plain_or_error(t: Tracer, item: Any, name: str) -> Any:
    if (value := _plain(t, item, name := stops.pinned(t, name))) is ABSENT:
        raise _missing(item, name)
    return value


@interpreted
def _wrapped(array: Any) -> Any:
    """As a plain array's `__array_wrap__`, with which NumPy's own code keeps subclasses."""
    return array


def _of_value(t: Tracer, value: Any, name: str) -> Any:
    """Gets an attribute of a traced array, number or object."""
    kind = value.__class__
    if type(value) is ObjectValue:
        if name == "__class__":
            return kind
        if callable(getattr(kind, name, None)):
            return MethodType(getattr(kind, name), value)
        return kernels.run_as_kernel(t, getattr, (value, name), {}, f".{name}")
    if name in ("shape", "size") and isinstance(value, TensorValue) and t.graph._is_jit:
        return t.graph._apply(getattr(np, name), [value], {})
    if name == "__array_wrap__" and kind is np.ndarray:
        return _wrapped
    if name.startswith("_") or not hasattr(kind, name) or hasattr(type(value), name):
        return getattr(value, name)
    if name in _LAYOUT:
        raise Refusal(f".{name} depends on an array's memory, which isn't traced; use ge.call")
    if callable(getattr(kind, name)):
        return MethodType(method(name), value)
    return natives.numeric(t, method(name), [value])


def _of_module(t: Tracer, module: ModuleType, name: str) -> Any:
    if name == "__dict__":
        return attributes_of(t, module)
    is_setting = t.is_live and type(vars(module).get(name)) in (str, *kinds.NUMBERS)
    is_setting = is_setting and not kinds.is_within(module.__name__, kinds.NUMERIC_PACKAGES)
    if is_setting or (not is_library(module.__name__) and name in vars(module)):
        mirror = t.outside.attributes(module, t.is_live)
        if (value := shadows.entry(t, mirror, name)) is not ABSENT:
            return value
    elif (
        known := t.outside.mirrors.get((id(vars(module)), Fetch.ENTRY, t.is_live))
    ) and name in known.pending:
        return shadows.entry(t, known, name)
    value = getattr(module, name)
    is_constant = callable(value) or kinds.is_library_constant(value)
    return value if is_constant else t.outside.adopt_constant(value, t.is_live)


def _of_class(t: Tracer, kind: type, name: str) -> Any:
    is_of_metaclass = hasattr(type(_raw(type(kind), name)), "__set__")
    is_traced = heap.is_python_class(kind) and not issubclass(kind, enum.Enum)
    if is_traced and not is_of_metaclass and (member := lookup(t, kind, name)) is not ABSENT:
        return bound(t, member, ABSENT, kind)
    return received(t, getattr(kind, name))


def _of_super(t: Tracer, proxy: Any, name: str) -> Any:
    item, kind = proxy.__self__, proxy.__self_class__
    for base in kind.__mro__[kind.__mro__.index(proxy.__thisclass__) + 1 :]:
        if name in vars(base):
            return bound(t, lookup(t, base, name), ABSENT if item is kind else item, kind)
    return getattr(proxy, name)


def _of_opaque(t: Tracer, item: Any, name: str) -> Any:
    """Gets an attribute of an object whose class isn't traced, such as a file."""
    known, member = t.outside.known.get(id(item)), _raw(type(item), name)
    if (
        known is None
        or t.heap.birth(item)
        or (callable(member) and name not in (heap.attributes_of(item) or ()))
    ):
        value = getattr(item, name)
        return value if callable(value) else received(t, value)
    if not t.is_live:
        return t.outside.adopt_constant(getattr(item, name), False)
    if not hasattr(type(member), "__set__") and name in (heap.attributes_of(item) or ()):
        return own(t, item, name)
    if kinds.is_atom(value := getattr(item, name)) or type(value) is np.ndarray:
        return t.outside.adopt(value, computed(_getter(name), known.route), True)
    return kernels.run_as_kernel(t, getattr, (item, name), {}, f".{name}")


@interpreted
def _or_default(item: Any, name: str, default: Any) -> Any:
    try:
        return getattr(item, name)
    except AttributeError:
        return default


@interpreted
def _or_hook(getter: Any, args: Any, hook: Callable[[str], Any], name: str) -> Any:
    try:
        return getter(*args)
    except AttributeError:
        return hook(name)


def _referent(weak: Any) -> Any:
    """The object behind a weak reference or proxy, or None once it is gone."""
    try:
        return weak() if type(weak) is weakref.ref else weak.__repr__.__self__
    except ReferenceError:
        return None


def referent(t: Tracer, weak: Any) -> Any:
    return t.outside.adopt(_referent(weak), computed(_referent, t.outside.route_of(weak)), True)


def _holder(t: Tracer, item: Any) -> Any:
    """The item, or the object behind it if it is a weak proxy."""
    if type(item := t.force(item)) not in weakref.ProxyTypes or not t.is_live:
        return item
    if (found := referent(t, item)) is None:
        raise ReferenceError("weakly-referenced object no longer exists")
    return found


@models(getattr, is_lazy=True)
def get_attribute(t: Tracer, item: Any, name: Any, /, *default: Any) -> Any:
    """`getattr` in traced code, which picks the rule for the item's kind."""
    item, name = _holder(t, item), stops.pinned(t, t.force(name))
    kind = type(item)
    if default:
        if (
            issubclass(kind, Value)
            and kind is not ObjectValue
            and not hasattr(item.__class__, name)
        ):
            return default[0]
        return Call(_or_default, (item, name, *default))
    if kind is ModuleType:
        return _of_module(t, item, name)
    if issubclass(kind, Value):
        return _of_value(t, item, name)
    if issubclass(kind, type):
        return _of_class(t, item, name)
    if kind is super:
        return _of_super(t, item, name)
    is_users = (
        heap.is_python_class(kind)
        and not is_library(kind.__module__)
        and not kinds.is_foreign(kind)
    )
    if kind is FunctionType and _raw(kind, name) is ABSENT:
        if (found := own(t, item, name)) is ABSENT:
            raise _missing(item, name)
        return found
    if not (
        kinds.is_instance(item) or (is_users and kinds.is_atom(item)) or issubclass(kind, tuple)
    ):
        return _of_opaque(t, item, name)
    getter = special(t, item, "__getattribute__")
    value: Any = Call(getter, (name,)) if getter else _plain(t, item, name)
    if (value is ABSENT or type(value) is Call) and (hook := special(t, item, "__getattr__")):
        return Call(hook, (name,)) if value is ABSENT else Call(_or_hook, (*value[:2], hook, name))  # type: ignore[index]
    if value is ABSENT:
        raise _missing(item, name)
    return value


@replaces(hasattr)
def _has_attribute(item: Any, name: str, /) -> bool:
    if is_tensor_or_number(item):
        return bool(class_has(item.__class__, name))
    return getattr(item, name, _has_attribute) is not _has_attribute


@primitive
def is_tensor_or_number(t: Tracer, item: Any) -> bool:
    return isinstance(item, Value) and type(item) is not ObjectValue


@primitive
def class_has(t: Tracer, kind: type, name: str) -> bool:
    return hasattr(kind, name)


def _check_no_counter(old: Any, new: Any, name: str) -> None:
    """Refuses a change to a number in an attribute under ge.jit, where it would happen only while
    tracing."""
    if isinstance(old, numbers.Number) and kinds.is_atom(new) and old != new:
        raise shadows.state_refusal(name)


def _set_on_other(t: Tracer, item: Any, name: str, value: Any) -> None:
    is_own_array = type(item) is ArrayValue and id(item) not in t.outside.inputs.arrays
    if is_own_array and name == "shape" and not t.depth:
        return reshape_in_place(item, Exposure(t, copies=True).of(value))
    is_made_here = t.heap.birth(item) >= t.heap.levels[-1].start
    if isinstance(item, Value) or not (is_made_here or not (t.is_live or t.depth)):
        kind = item.__class__.__name__
        raise Refusal(f"traced code can't set .{name} of this {kind}; make a new one in its place")
    if not isinstance(item, type) and type(item) is not FunctionType:
        value = realised(t, value, lambda: shadows.state_refusal(f".{name}"))
    return delattr(item, name) if value is ABSENT else setattr(item, name, value)


@models(object.__setattr__, type.__setattr__, is_lazy=True)
def _set_plainly(t: Tracer, item: Any, name: Any, value: Any) -> Any:
    """`object.__setattr__` in traced code. A value of ABSENT deletes the attribute."""
    item, name = t.force(item), stops.pinned(t, t.force(name))
    kind, is_outside, label = type(item), not t.heap.birth(item), f".{name}"
    if issubclass(kind, type) and _is_guarded(t, item):
        return shadows.set_entry(
            t, t.outside.mirror(item, Fetch.LOOKUP, t.is_live), name, value, label
        )
    if not (kinds.is_instance(item) or (kind in (ModuleType, FunctionType) and is_outside)):
        return _set_on_other(t, item, name, value)
    if hasattr(type(_raw(kind, name)), "__set__"):
        return set_by_descriptor(t, lookup(t, kind, name), item, name, value)
    if not kind.__dictoffset__ or (value is ABSENT and own(t, item, name) is ABSENT):
        raise _missing(item, name)
    if is_outside:
        if not t.is_live and kind is not ModuleType and id(item) not in t.outside.shadows:
            _check_no_counter(inspect.getattr_static(item, name, None), value, label)
        label = repr(name) if kind in (ModuleType, FunctionType) else label
        return shadows.set_entry(t, t.outside.attributes(item, t.is_live), name, value, label)
    attributes = t.heap.touch(vars(item))
    return attributes.__delitem__(name) if value is ABSENT else attributes.__setitem__(name, value)


def set_by_descriptor(t: Tracer, member: Any, item: Any, name: str, value: Any) -> Any:
    """Sets an attribute through a property, a slot or another data descriptor. ABSENT deletes
    it."""
    given = () if value is ABSENT else (value,)
    if isinstance(member, property):
        if (function := member.fset if given else member.fdel) is None:
            raise AttributeError(
                f"property {name!r} of {type(item).__name__!r} object has no setter"
            )
        return Call(_inner(t, member, function), (item, *given))
    if function := special(t, member, "__set__" if given else "__delete__"):
        return Call(function, (item, *given))
    if t.heap.birth(item) and name not in ("__dict__", "__class__"):
        t.heap.touch(item)
        return member.__set__(item, value) if given else member.__delete__(item)
    if type(member) is not MemberDescriptorType:
        return _set_on_other(t, item, name, value)
    mirror = t.outside.mirror(item, Fetch.ATTRIBUTE, t.is_live)
    if not t.is_live:
        _check_no_counter(mirror.fetched(name), value, f".{name}")
    t.outside.guards[t.is_live].require(mirror.route, Check.TYPE, type(item))
    return shadows.set_entry(t, mirror, name, value, f".{name}")


@models(setattr, is_lazy=True)
def set_attribute(t: Tracer, item: Any, name: Any, value: Any) -> Any:
    if setter := special(t, item := _holder(t, item), "__setattr__"):
        return Call(setter, (name, value))
    return _set_plainly(t, item, name, value)


@models(delattr)
def _delete_attribute(t: Tracer, item: Any, name: Any) -> Any:
    if deleter := special(t, item, "__delattr__"):
        return Call(deleter, (name,))
    return _set_plainly(t, item, name, ABSENT)


models(object.__delattr__)(lambda t, item, name: _set_plainly(t, item, name, ABSENT))


@models(super)
def _super(t: Tracer, *args: Any) -> Any:
    if args:
        return super(*args)
    frame = t.frames[-1]
    names, first = frame.program.names, t.force(frame.locals[0])
    if names[0] in frame.program.code.co_cellvars:
        first = t.force(variables.contents_of(t, first))
    return super(variables.contents_of(t, t.force(frame.locals[names.index("__class__")])), first)
