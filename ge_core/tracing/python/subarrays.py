"""Operations on instances of a user's subclass of ndarray, such as a quaternion or a pose.

The class's own methods are traced. NumPy's work is done on the plain elements. Whether its result
is an instance too is learned from the same call on samples. The rest runs as Python kernels.
"""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any, NoReturn

import numpy as np

from ge_core.tracing import windows
from ge_core.tracing.nesting import leaves, mapped, static
from ge_core.tracing.python import attributes, iteration, kernels, kinds, operators, stops
from ge_core.tracing.python.exposure import VALUES, Exposure
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.stand_ins import StandIn, can_stand_for, own_names, stand_in
from ge_core.tracing.python.state import Call, Tracer, interpreted, primitive
from ge_core.tracing.value import ArrayValue, NumberValue, method

_CONVERSIONS = {
    **{function: function.__name__ for function in (len, float, int, complex, abs, bool, iter)},
    operators.truth: "bool", iteration.iterator_of: "iter", operators.set_item: "setitem",
}  # fmt: skip
_NO_PART_OF_ARITHMETIC = frozenset({
    "__new__", "__init__", "__array_finalize__", "__array_priority__", "__doc__", "__dict__",
    "__hash__", "__class_getitem__",
})  # fmt: skip


def _is_stand_in(item: Any) -> bool:
    return issubclass(type(item), StandIn)


@primitive
def _elements(t: Tracer, item: Any) -> Any:
    return item._array if _is_stand_in(item) else item


@primitive
def _blank(t: Tracer, kind: Any, array: Any) -> Any:
    t.outside.has_stand_ins = True
    return t.heap.made(stand_in(kind, array))


@interpreted
def _instance(kind: Any, array: Any, parent: Any) -> Any:
    made = _blank(kind, array)
    made.__array_finalize__(parent)
    return made


class _Overridden(Exception):
    """NumPy has used a member that the user's class replaces."""


def _overridden(_: object) -> NoReturn:
    raise _Overridden


def _note_parent(self: Any, parent: Any) -> None:
    self.lineage = (*getattr(parent, "lineage", [None]), None)


def _sample(item: Any) -> Any:
    """Zeros do for any index, and random numbers for most linear algebra."""
    if type(item) not in VALUES or item._data() is not None:
        return np.array(static(item)) if type(item) is ArrayValue else item
    dtype, shape = item._edge.dtype, [*map(int, item._edge.shape)]
    array = np.random.default_rng(0).uniform(0.5, 1, shape).astype(dtype)
    if type(item) is ArrayValue:
        return array
    return array.item() if type(item) is NumberValue else array[()]


def _lineage(kind: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """() if the result is plain. Otherwise the position of the argument that it comes from, or
    None, and then a None for each instance on the way. ABSENT if that can't be told."""
    replaced = own_names(kind).intersection(dir(np.ndarray)) - _NO_PART_OF_ARITHMETIC
    members: dict[str, Any] = dict.fromkeys(replaced, property(_overridden))
    members |= {"__array_finalize__": _note_parent, "__array_priority__": kind.__array_priority__}
    if type(members["__array_priority__"]) not in kinds.NUMBERS:
        del members["__array_priority__"]
    probe = type("Probe", (np.ndarray,), members)
    try:
        samples = [mapped(_sample, x._array if _is_stand_in(x) else x) for x in args]
        for position in (i for i, x in enumerate(args) if _is_stand_in(x)):
            samples[position] = samples[position].view(probe)
            samples[position].lineage = (position,)
        with warnings.catch_warnings(action="ignore"):
            result = function(*samples, **mapped(_sample, {**kwargs}))
    except Exception:
        return ABSENT
    if type(result) is probe:
        return result.lineage  # type: ignore[attr-defined]
    return ABSENT if probe in map(type, leaves(result)) else ()


@interpreted
def _on_elements(function: Any, args: Any, kwargs: Any, kind: Any, lineage: Any) -> Any:
    result = function(*[_elements(x) for x in args], **kwargs)
    if not lineage:
        return result
    made = result if lineage[0] is None else args[lineage[0]]
    for _ in lineage[1:]:
        made = _instance(kind, np.asarray(result), made)
    return made


@interpreted
def _call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _numpys(t: Tracer, real: Any, traced: Any, args: Sequence[Any], kwargs: Any) -> Call:
    """`traced` does on Values what `real` does on arrays."""
    exposure = Exposure(t, copies=True)
    given = [x if _is_stand_in(x) else exposure.of(x) for x in map(t.force, args)]
    named = {name: exposure.of(x) for name, x in kwargs.items()}
    kind, *others = {x.__class__ for x in given if _is_stand_in(x)}
    is_plain = not (others or exposure.has_objects or exposure.has_code or exposure.has_foreign)
    forced = [stand_in(kind, t.force(x._array)) if _is_stand_in(x) else x for x in given]
    if not is_plain or (lineage := _lineage(kind, real, forced, named)) is ABSENT:
        return kernels.run_as_kernel(t, real, given, named, getattr(real, "__name__", "call"))
    return Call(_on_elements, (traced, tuple(given), t.heap.made(named), kind, lineage))


def _own_member(t: Tracer, item: Any, name: str) -> Any:
    """Bound to the item, if its class defines one. Otherwise None."""
    if not _is_stand_in(item):
        return None
    member = attributes.lookup(t, kind := item.__class__, name)
    is_own = member is not ABSENT and member is not vars(np.ndarray).get(name)
    return attributes.bound(t, member, item, kind) if is_own else None


@interpreted
def _rows(item: Any) -> Iterator[Any]:
    return (item[i] for i in range(len(_elements(item))))


def _operator(t: Tracer, function: Any, name: str, args: Sequence[Any]) -> Call:
    """As Python looks for the method: a subclass's comes before a plain array's."""
    plain = name[1:] if name in operators.IN_PLACE else name
    if own := _own_member(t, args[0], f"__{name}__"):
        attempts = [(own, args[-1])]
    elif plain != name and isinstance(t.force(args[0]), np.ndarray):
        attempts = []
    else:
        mirrored = f"__{operators.MIRRORED.get(name, f'r{plain}')}__"
        attempts = [(x, args[0]) for x in [_own_member(t, args[-1], mirrored)] if x]
    if attempts and (plain in operators.ARITHMETIC or name in operators.MIRRORED):
        return Call(operators.by_methods, (tuple(attempts), name, *args))
    if own:
        return Call(own, args[1:])
    if name == "iter":
        return Call(_rows, args)
    function = {"bool": bool, "setitem": operator.setitem}.get(name, function)
    if name in ("len", "bool", "float", "int", "complex", "setitem", "contains"):
        return Call(_on_elements, (function, tuple(args), t.heap.made({}), None, ()))
    return _numpys(t, function, function, args, {})


def _attribute(t: Tracer, item: Any, name: str) -> Call:
    """In the order of Python's rules for descriptors."""
    kind = item.__class__
    member = attributes.lookup(t, kind, name)
    value = ABSENT if hasattr(type(member), "__set__") else attributes.own(t, item, name)
    if name in ("__class__", "__dict__"):
        value = kind if name == "__class__" else attributes.attributes_of(t, item)
    elif value is ABSENT and member is ABSENT:
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
    elif value is ABSENT and member is vars(np.ndarray).get(name) and not callable(member):
        return _numpys(t, method(name), operator.attrgetter(name), [item], {})
    elif value is ABSENT:
        value = attributes.bound(t, member, item, kind)
    return value if type(value) is Call else Call(_same, [value])


@interpreted
def _same(item: Any) -> Any:
    return item


def _set_attribute(t: Tracer, item: Any, name: str, value: Any) -> Call | None:
    member = attributes.lookup(t, item.__class__, name)
    if not hasattr(type(member), "__set__"):
        return None
    if member is vars(np.ndarray).get(name):
        return Call(setattr, (item._array, name, value))
    found = attributes.set_by_descriptor(t, member, item, name, value)
    return found if type(found) is Call else Call(_same, [None])


@interpreted
def _view(array: Any, kind: Any) -> Any:
    elements = _elements(array)[...]
    return elements if kind is np.ndarray else _instance(kind, elements, array)


@interpreted
def _new(kind: Any, shape: Any, dtype: Any = float, buffer: Any = None) -> Any:
    return _instance(
        kind, np.zeros(shape, dtype) if buffer is None else buffer.reshape(shape), None
    )


def _is_contiguous(array: ArrayValue) -> bool:
    if (data := array._data()) is not None:
        return data.flags.c_contiguous
    return array._buffer.in_c_order and windows.is_c_order(array._traced_window())


def new(t: Tracer, kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """`ndarray.__new__`. A buffer is followed if it holds just the elements."""
    args, named = Exposure(t, copies=True).of((tuple(args), t.heap.made({**kwargs})))
    named |= dict(zip(("shape", "dtype", "buffer", "offset"), args, strict=False))
    buffer, dtype = named.get("buffer"), np.dtype(named.get("dtype", float))
    fits = buffer is None or (
        type(buffer) is ArrayValue
        and (buffer.dtype, buffer.size) == (dtype, math.prod(leaves(named["shape"])))
        and _is_contiguous(buffer)
    )
    if fits and named.keys() <= {"shape", "dtype", "buffer"}:
        return Call(_new, [kind], named)
    return kernels.run_as_kernel(t, np.ndarray.__new__, (kind, *args), kwargs, kind.__name__)


def call(t: Tracer, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call | None:
    """For a call that is given a StandIn, or such a class. None if it is to go the usual way."""
    if type(function).__hash__ is None or type(function) is MethodType:
        return None
    is_member = type(function) in (MethodDescriptorType, WrapperDescriptorType)
    name = function.__name__ if is_member and function.__objclass__ is np.ndarray else None
    if (name == "view" or function is method("view")) and len(args) + len(kwargs) == 2:
        kind = kwargs.get("type", args[-1])
        if kind is np.ndarray or can_stand_for(kind):
            return Call(_view, (args[0], kind))
    if not any(map(_is_stand_in, args)):
        return None
    if name == "__array_finalize__":
        return Call(_same, [None])
    if name is not None:
        return _numpys(t, function, functools.partial(_call_method, name), args, kwargs)
    if function in (getattr, attributes.get_attribute) and len(args) == 2:
        return _attribute(t, args[0], stops.pinned(t, t.force(args[1])))
    if function in (setattr, attributes.set_attribute) and _is_stand_in(args[0]):
        return _set_attribute(t, args[0], stops.pinned(t, t.force(args[1])), args[2])
    if function in _CONVERSIONS or operators.is_operator(function):
        return _operator(
            t, function, _CONVERSIONS.get(function) or function.__name__.strip("_"), args
        )
    if kinds.is_numeric(function) and kinds.is_pure(function) and not kinds.is_random(function):
        return _numpys(t, function, function, args, kwargs)
    return None
