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

from ge_core.errors import GraphError
from ge_core.tracing import windows
from ge_core.tracing.dispatch import name_of
from ge_core.tracing.nesting import is_traced, leaves, mapped, static
from ge_core.tracing.python import attributes, iteration, kernels, kinds, operators, stops
from ge_core.tracing.python.exposure import VALUES, Exposure
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.stand_ins import StandIn, can_stand_for, own_names, stand_in
from ge_core.tracing.python.state import Call, Tracer, interpreted, primitive
from ge_core.tracing.value import ArrayValue, NumberValue, method

_CONVERSIONS: dict[Any, str] = {
    **{function: function.__name__ for function in (len, float, int, complex, abs, bool, iter)},
    hash: "hash", reversed: "reversed", operator.index: "index",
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
    self.shapes = {*getattr(parent, "shapes", ()), self.shape}


def _sample(item: Any) -> Any:
    """A real value of the item's type and shape. Integers are zeros, which are valid indices, and
    floats are random, which suits most linear algebra."""
    if type(item) not in VALUES or item._data() is not None:
        return np.array(static(item)) if type(item) is ArrayValue else item
    dtype, shape = item._edge.dtype, [*map(int, item._edge.shape)]
    array = np.random.default_rng(0).uniform(0.5, 1, shape).astype(dtype)
    if type(item) is ArrayValue:
        return array
    return array.item() if type(item) is NumberValue else array[()]


def _lineage(kind: Any, function: Any, args: Sequence[Any]) -> Any:
    """Runs the function on samples, to learn whether its result is an instance of the subclass.

    Returns () if the result is a plain array, and ABSENT if that can't be told. Otherwise it
    returns the position of the argument that the result comes from, or None, and then a None for
    each intermediate instance.
    """
    replaced = own_names(kind).intersection(dir(np.ndarray)) - _NO_PART_OF_ARITHMETIC
    members: dict[str, Any] = dict.fromkeys(replaced, property(_overridden))
    members |= {"__array_finalize__": _note_parent, "__array_priority__": kind.__array_priority__}
    if type(members["__array_priority__"]) not in kinds.NUMBERS:
        del members["__array_priority__"]
    probe: Any = type("Probe", (np.ndarray,), members)
    try:
        samples = [mapped(_sample, x._array if _is_stand_in(x) else x) for x in args]
        for position in (i for i, x in enumerate(args) if _is_stand_in(x)):
            samples[position] = samples[position].view(probe)
            samples[position].lineage, samples[position].shapes = (position,), set()
        with warnings.catch_warnings(action="ignore"):
            result = function(*samples)
    except Exception:
        return ABSENT
    if type(result) is probe:
        # The instances on the way are made of the result, so a finalizer would see its shape.
        is_alike = result.shapes <= {result.shape} or "__array_finalize__" not in own_names(kind)
        return result.lineage if is_alike else ABSENT
    return ABSENT if probe in map(type, leaves(result)) else ()


@interpreted
def _with_keywords(function: Any, names: tuple[str, ...], *args: Any) -> Any:
    """Calls the function, with the last arguments passed by these names."""
    count = len(args) - len(names)
    return function(*args[:count], **{name: args[count + i] for i, name in enumerate(names)})


@interpreted
def _on_elements(function: Any, args: Any, kind: Any = None, lineage: Any = ()) -> Any:
    result = function(*[_elements(x) for x in args])
    if not lineage:
        return result
    made = result if lineage[0] is None else args[lineage[0]]
    for _ in lineage[1:]:
        made = _instance(kind, np.asarray(result), made)
    return made


@interpreted
def _call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _is_run_time_int(item: Any) -> bool:
    return type(item) is NumberValue and item.__class__ is int and is_traced(item)


def _numpys(t: Tracer, real: Any, traced: Any, args: Sequence[Any], kwargs: Any) -> Call:
    """Calls a NumPy function on instances. `traced` does on Values what `real` does on arrays."""
    exposure = Exposure(t, copies=True)
    given = [
        x if _is_stand_in(x) else exposure.of(x) for x in map(t.force, (*args, *kwargs.values()))
    ]
    kind, *others = {x.__class__ for x in given if _is_stand_in(x)}
    is_plain = not (others or exposure.has_objects or exposure.has_code or exposure.has_foreign)
    forced = [stand_in(kind, t.force(x._array)) if _is_stand_in(x) else x for x in given]
    # A run-time int may be a count or an axis, for which no one sample stands.
    is_plain &= operators.is_operator(real) or not any(map(_is_run_time_int, given))
    sampled, traced = (functools.partial(_with_keywords, x, tuple(kwargs)) for x in (real, traced))
    if is_plain and (lineage := _lineage(kind, sampled, forced)) is not ABSENT:
        return Call(_on_elements, (traced, tuple(given), kind, lineage))
    name, named = name_of(real), dict(zip(kwargs, given[len(args) :], strict=True))
    complaint = GraphError(f"{name} has no native form for a {kind.__name__}; use ge.call")
    return kernels.run_as_kernel(t, real, given[: len(args)], named, name, complaint=complaint)


def _own_member(t: Tracer, item: Any, name: str) -> Any:
    """The member that the item's own class defines, bound to the item, or None."""
    if not _is_stand_in(item):
        return None
    member = attributes.lookup(t, kind := item.__class__, name)
    is_own = member is not ABSENT and member is not vars(np.ndarray).get(name)
    return attributes.bound(t, member, item, kind) if is_own else None


@interpreted
def _rows(item: Any) -> Iterator[Any]:
    return (item[i] for i in range(len(_elements(item))))


@interpreted
def _rows_backwards(item: Any) -> Iterator[Any]:
    return (item[i] for i in range(len(item) - 1, -1, -1))


@interpreted
def _in_place(function: Any, item: Any, other: Any) -> Any:
    function(_elements(item), _elements(other))
    return item


@primitive
def _inherited(t: Tracer, name: str, is_reflected: bool, item: Any, other: Any) -> Call:
    """NumPy's own method for an operator."""
    function, args = (
        getattr(operator, f"__{name}__"),
        (other, item) if is_reflected else (item, other),
    )
    if name in operators.IN_PLACE:  # the result is the left operand, whatever the right's class
        return Call(_in_place, (function, *args))
    return _numpys(t, function, function, args, {})


def _method(t: Tracer, item: Any, name: str, operation: str, is_reflected: bool) -> Any:
    """The operand's method for an operator, or None. A built-in class's would decline an array."""
    if not isinstance(item, np.ndarray | np.generic):
        return attributes.special(t, item, f"__{name}__")
    inherited = functools.partial(_inherited, operation, is_reflected, item)
    return _own_member(t, item, f"__{name}__") or inherited


def _binary(t: Tracer, name: str, a: Any, b: Any) -> Call:
    """Applies a binary operator in Python's order: the left operand's method first, unless the
    right is of a subclass."""
    plain, left, right = name.removeprefix("i"), a.__class__, b.__class__
    mirrored = operators.MIRRORED.get(name, f"r{plain}")
    attempts = [(_method(t, a, plain, plain, False), b)]
    if left is not right or name in operators.MIRRORED:
        is_first = left is not right and issubclass(right, left)
        if is_first and name not in operators.MIRRORED:
            is_first = getattr(right, f"__{mirrored}__") is not getattr(
                left, f"__{mirrored}__", None
            )
        attempts.insert(0 if is_first else 1, (_method(t, b, mirrored, plain, True), a))
    if plain != name and not isinstance(a, np.generic):
        attempts.insert(0, (_method(t, a, name, name, False), b))
    return Call(operators.by_methods, (tuple(x for x in attempts if x[0]), name, a, b))


def _operator(t: Tracer, function: Any, name: str, args: Sequence[Any]) -> Call:
    if name in (*operators.ARITHMETIC, *operators.IN_PLACE, *operators.MIRRORED):
        return _binary(t, name, *map(t.force, args))
    if own := _own_member(t, args[0], f"__{name}__"):
        return Call(own, args[1:])
    if name in ("iter", "reversed"):
        return Call(_rows if name == "iter" else _rows_backwards, args)
    function = {"bool": bool, "setitem": operator.setitem}.get(name, function)
    if name in ("len", "bool", "float", "int", "complex", "index", "setitem", "contains"):
        return Call(_on_elements, (function, tuple(args)))
    return _numpys(t, function, function, args, {})


def _attribute(t: Tracer, item: Any, name: str) -> Call:
    """Gets an attribute of an instance, by Python's rules for descriptors."""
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
    """Redirects a call that is given a StandIn, or such a class. Returns None for other calls."""
    if type(function).__hash__ is None or type(function) is MethodType:
        return None
    is_member = type(function) in (MethodDescriptorType, WrapperDescriptorType)
    name = function.__name__ if is_member and function.__objclass__ is np.ndarray else None
    if (name == "view" or function is method("view")) and len(args) + len(kwargs) == 2:
        kind = kwargs.get("type", args[-1])
        if kind is np.ndarray or can_stand_for(kind):
            return Call(_view, (args[0], kind))
    if not any(map(_is_stand_in, (*args, *kwargs.values()))):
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
