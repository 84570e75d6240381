"""The built-in functions that convert a value, or ask about its type."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections import deque
from typing import Any

import numpy as np

from ge_core.kernels.ufuncs._ufuncs import make_complex
from ge_core.tracing.functions.numbers import as_number
from ge_core.tracing.functions.operands import cast, run_time, tensor
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.open_sizes import SizeValue
from ge_core.tracing.python import heap, kinds, natives, stops
from ge_core.tracing.python.attributes import special
from ge_core.tracing.python.exposure import VALUES
from ge_core.tracing.python.stand_ins import StandIn
from ge_core.tracing.python.state import Call, Tracer, interpreted, models, primitive, replaces
from ge_core.tracing.value import ArrayValue, Value

_COPYING_METHODS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__")


def _number(kind: type, t: Tracer, *args: Any, **kwargs: Any) -> Any:
    """float(), int() or complex()."""
    item = args[0] if args else None
    if len(args) == 1 and (method := special(t, item, f"__{kind.__name__}__")):
        return Call(method, ())
    if type(item) is SizeValue and len(args) == 1:
        if kind is int or t.is_in_try():
            return item if kind is int else kind(int(item))
        item = run_time(item)
    if kind is complex and len(args) == 2 and is_traced(args):
        return Call(_complex, args)
    if len(args) != 1 or type(item) not in VALUES or not is_traced(item):
        return natives.call_native(t, kind, args, kwargs)
    value = tensor(item)
    if type(value.size) is int and value.size != 1:
        return kind(np.empty(2))  # for NumPy's own error
    if value.shape != () or (value.dtype.kind == "c" and kind is not complex):
        return natives.fall_back(t, kind, args, kwargs)  # NumPy's versions differ here
    if kind is int:
        return natives.on_values(t, math.trunc, [item])
    return as_number(cast(value, np.dtype(kind)))


@interpreted
def _complex(real: Any, imag: Any) -> Any:
    if isinstance(real, complex) or isinstance(imag, complex):
        return complex(real) + complex(imag) * 1j
    return _paired(float(real), float(imag))


@primitive
def _paired(t: Tracer, real: Any, imag: Any) -> Any:
    return as_number(make_complex(tensor(real), tensor(imag)))


for _kind in float, int, complex:
    models(_kind)(functools.partial(_number, _kind))


@models(operator.index)
def _index(t: Tracer, item: Any) -> Any:
    if method := special(t, item, "__index__"):
        return Call(method, ())
    if type(item) in VALUES and is_traced(item):
        if item._edge.dtype.kind not in "biu" or item._edge.shape != ():
            raise TypeError(
                f"{item.__class__.__name__!r} object cannot be interpreted as an integer"
            )
        return natives.on_values(t, math.trunc, [item])
    return item if type(item) is SizeValue else operator.index(item)


def _text(function: Any, name: str, t: Tracer, /, *args: Any, **kwargs: Any) -> Any:
    if args and name and (method := special(t, args[0], name)):
        return Call(method, (*args[1:], "")[:1] if function is format else ())
    return natives.text(t, function, args, kwargs)


for _function, _name in (str, "__str__"), (repr, "__repr__"), (format, "__format__"), (ascii, ""):
    models(_function, is_lazy=True)(functools.partial(_text, _function, _name))
models(str.format, is_lazy=True)(functools.partial(_text, str.format, ""))


@models(type)
def _type(t: Tracer, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return t.heap.made(type(*args, **kwargs))
    return (
        args[0].__class__
        if issubclass(type(args[0]), (Value, SizeValue, StandIn))
        else type(args[0])
    )


@models(isinstance)
def _is_instance(t: Tracer, item: Any, classes: Any) -> bool:
    if issubclass(type(item), Value) and not issubclass(Value, classes):
        return issubclass(item.__class__, classes)  # a metaclass might look at its attributes
    return isinstance(item, classes)


@models(callable)
def _is_callable(t: Tracer, item: Any) -> bool:
    return any("__call__" in vars(base) for base in _type(t, item).__mro__)


@models(id)
def _identity(t: Tracer, item: Any) -> int:
    return id(t.outside.real(item, t.is_live))


@models(hash)
def _hash(t: Tracer, item: Any) -> Any:
    if method := special(t, item, "__hash__"):
        return Call(method, ())
    return hash(t.outside.real(stops.pinned(t, item), t.is_live))


@models(slice, is_lazy=True)
def _slice(t: Tracer, *bounds: Any) -> slice:
    return slice(*bounds)


@primitive
def _copy_of_value(t: Tracer, item: Any) -> Any:
    """A tuple of the item's copy, if it is an array, a number, an atom or a function. Otherwise
    None."""
    if type(item) in VALUES or type(item) is SizeValue or kinds.is_atom(item):
        return (natives.numeric(t, np.copy, [item]) if type(item) is ArrayValue else item,)
    return (item,) if callable(item) and not kinds.is_instance(item) else None


@primitive
def _blank_like(t: Tracer, item: Any) -> Any:
    """An empty object of the item's class, or None if copying it takes more than its attributes and
    items."""
    if issubclass(type(item), StandIn):
        return None
    if not kinds.is_instance(item) or any(special(t, item, name) for name in _COPYING_METHODS):
        return None
    return t.heap.made(heap.blank(type(item), heap.setting_of(item)))


@primitive
def _slot_names(t: Tracer, item: Any) -> tuple[str, ...]:
    return () if heap.base_of(type(item)) else tuple(heap.fields_of(type(item)))


@primitive
def _copied_natively(t: Tracer, function: Any, item: Any) -> Any:
    return natives.call_native(t, function, (item,), {})


@interpreted
def _fill_copy(made: Any, item: Any, part: Any) -> Any:
    if isinstance(item, dict):
        for key in list(item):
            dict.__setitem__(made, key, part(item[key]))
    elif isinstance(item, (list, deque, set)):
        (made.update if isinstance(item, set) else made.extend)([part(x) for x in item])
    for name in _slot_names(item):
        if hasattr(item, name):
            object.__setattr__(made, name, part(getattr(item, name)))
    if hasattr(item, "__dict__"):
        for name, value in vars(item).items():
            vars(made)[name] = part(value)
    return made


@replaces(copy.copy)
def _copy(x: Any) -> Any:
    if (found := _copy_of_value(x)) is not None or isinstance(x, tuple):
        return x if found is None else found[0]
    if not isinstance(x, deque) and hasattr(type(x), "__copy__"):
        return x.__copy__()
    made = _blank_like(x)
    return (
        _copied_natively(copy.copy, x) if made is None else _fill_copy(made, x, lambda part: part)
    )


@replaces(copy.deepcopy)
def _deep_copy(x: Any, memo: Any = None) -> Any:
    if isinstance(x, tuple):
        return tuple.__new__(type(x), [_deep_copy(part, memo) for part in x])
    memo = {} if memo is None else memo
    copies = memo.setdefault("copies", [])
    for original, made in copies:
        if original is x:
            return made
    if (found := _copy_of_value(x)) is not None:
        if isinstance(x, np.ndarray):
            copies.append((x, found[0]))
        return found[0]
    if hasattr(type(x), "__deepcopy__"):
        return x.__deepcopy__(memo)
    if (made := _blank_like(x)) is None:
        return _copied_natively(copy.deepcopy, x)
    copies.append((x, made))
    return _fill_copy(made, x, lambda part: _deep_copy(part, memo))
