"""Python's operators, on whatever traced code holds."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable
from numbers import Integral, Number
from types import FunctionType
from typing import Any

import numpy as np

from ge_core.core._reads import Check
from ge_core.tracing.functions.numbers import as_number
from ge_core.tracing.functions.operands import size_of, tensor
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.open_sizes import SizeValue
from ge_core.tracing.python import (
    containers,
    heap,
    kernels,
    kinds,
    natives,
    shadows,
    slicing,
    stops,
)
from ge_core.tracing.python.attributes import special
from ge_core.tracing.python.exposure import PLAIN, VALUES, received
from ge_core.tracing.python.state import Call, Choice, Tracer, interpreted, lazy_primitive, models
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue, Value

ARITHMETIC = (
    "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and",
    "or", "xor",
)  # fmt: skip
IN_PLACE = tuple(f"i{name}" for name in ARITHMETIC)
_BITWISE = ("and", "or", "xor")
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_OPERANDS = PLAIN | VALUES
_NUMERIC = _OPERANDS - (kinds.ATOMS - kinds.NUMBERS)
_TRACED_NUMBERS = (NumberValue, ScalarValue, SizeValue)


def is_operator(function: Any) -> bool:
    names = (*ARITHMETIC, *IN_PLACE, *MIRRORED, "neg", "pos", "invert", "abs", "contains")
    name = function.__name__.strip("_") if kinds.home_of(function) == "_operator" else None
    return name in (*names, "getitem", "setitem")


def _on_data(t: Tracer, function: Any, *operands: Any) -> Any:
    """Applies an operator to operands that are plain, or Values of tensors."""
    types = [*map(type, operands)]
    if VALUES.isdisjoint(types):
        if t.ambient["errstate"] is None:
            return received(t, function(*operands))
        return natives.as_code_runs_it(t, lambda: function(*operands))
    if SizeValue in types or not any(x._data() is None for x in operands if type(x) in VALUES):
        return natives.numeric(t, function, operands)
    return natives.on_values(t, function, operands)


def _flag(value: Any) -> Any:
    if type(value) is NumberValue and value.__class__ is bool:
        return value
    array = tensor(value)
    if array.shape != ():
        if not is_traced(size := size_of(array)) and size != 1:
            raise ValueError(f"The truth value of an array with {size} elements is ambiguous")
        array = array.reshape(())[()]
    return as_number(array if array.dtype == bool else array != 0)


@interpreted
def _has_items(item: Any) -> Any:
    return len(item) != 0


@models(operator.truth, is_lazy=True)
def truth(t: Tracer, item: Any = False, /) -> Any:
    """The item's truth, as a bool, a run-time bool, or a Choice of bools."""
    if type(item) is bool:
        return item
    if type(item) is Choice and all(type(option) is bool for option in item.options):
        return item
    kind = type(item := t.force(item))
    if kind in VALUES and item._data() is None:
        return _flag(item)
    if kind is ObjectValue:
        return kernels.run_as_kernel(t, bool, (item,), {}, "bool")
    if method := special(t, item, "__bool__"):
        return Call(method, ())
    if heap.base_of(kind) or special(t, item, "__len__"):
        return Call(_has_items, (item,))
    return bool(item)


models(bool, is_lazy=True)(lambda t, *item: truth(t, *item))


@lazy_primitive
def negation(t: Tracer, flag: Any) -> Any:
    if type(flag) is Choice and all(type(option) is bool for option in flag.options):
        return Choice(flag.selector, [not option for option in flag.options])
    flag = t.force(flag)
    return as_number(np.logical_not(tensor(flag))) if is_traced(flag) else not flag


@interpreted
def _not(item: Any) -> bool:
    return not item


models(operator.not_, is_lazy=True)(lambda t, item: Call(_not, (item,)))


def _are_one(t: Tracer, a: Any, b: Any) -> Any:
    """`a is b` in traced code, with a guard if the answer depends on objects from outside."""
    if a is b:
        return True
    for value, other in (a, b), (b, a):
        is_flag = type(value) in (NumberValue, ScalarValue) and value._edge.dtype == bool
        if is_flag and other.__class__ is value.__class__:  # True and False are singletons
            return as_number(tensor(value) == tensor(other))
        if type(value) is ObjectValue and other.__class__ is value.__class__:
            return kernels.run_as_kernel(t, operator.is_, (a, b), {}, "is")
    outside = t.outside
    found = [outside.inputs.arrays.get(id(x)) or outside.known.get(id(x)) for x in (a, b)]
    if found[0] is None or found[1] is None or type(a) is not type(b):
        return False
    is_same = found[0].real is found[1].real
    if t.is_live or any(x and x.route.is_argument for x in found):
        outside.guards[True].require(
            found[0].route, Check.SAME if is_same else Check.OTHER, (found[1].route,)
        )
    return is_same


@models(operator.is_, is_lazy=True)
def _is(t: Tracer, a: Any, b: Any) -> Any:
    if type(a) is Choice and b is None and a.selector._edge not in t.facts:
        answers = [option is None for option in a.options]
        return any(answers) and Choice(a.selector, answers)
    return _are_one(t, t.force(a), t.force(b))


@interpreted
def _is_not(a: Any, b: Any) -> bool:
    return negation(a is b)  # type: ignore[no-any-return]


@models(operator.is_not, is_lazy=True)
def _is_other(t: Tracer, a: Any, b: Any) -> Any:
    answer = _is(t, a, b)
    return Call(_is_not, (a, b)) if type(answer) is Call else negation(t, answer)


@interpreted
def by_methods(attempts: tuple[Any, ...], name: str, a: Any, b: Any) -> Any:
    for method, operand in attempts:
        if (result := method(operand)) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (a is b) == (name == "eq")
    raise TypeError(
        f"unsupported operand types for {name}: {type(a).__name__} and {type(b).__name__}"
    )


@interpreted
def _not_equal(method: Callable[[Any], Any], other: Any) -> Any:
    return result if (result := method(other)) is NotImplemented else not result


def _method(t: Tracer, item: Any, name: str) -> Any:
    found = special(t, item, f"__{name}__")
    if found is None and name == "ne" and (equal := special(t, item, "__eq__")):
        return functools.partial(_not_equal, equal)
    return found


def _defers(array: Any, other: Any) -> bool:
    """Whether NumPy leaves the operation to the other operand."""
    if array.__class__ in kinds.NUMBERS or not isinstance(array, np.ndarray | np.generic):
        return True
    return getattr(type(other), "__array_ufunc__", 0) is None or hasattr(
        other, "__array_priority__"
    )


@interpreted
def _compare_sequences(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if function in (operator.eq, operator.ne) and len(a) != len(b):
        return function is operator.ne
    for x, y in zip(a, b, strict=False):
        if not (x is y or x == y):
            return (
                function is operator.ne
                if function in (operator.eq, operator.ne)
                else function(x, y)
            )
    return function(len(a), len(b))


@interpreted
def _compare_dicts(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    is_equal = set(a) == set(b) and [a[key] for key in a] == [b[key] for key in a]
    return is_equal == (function is operator.eq)


@interpreted
def _extended(sequence: Any, items: Any) -> Any:
    sequence.extend(items)
    return sequence


@interpreted
def _joined(a: list[Any], b: list[Any]) -> list[Any]:
    return [*a, *b]


def _of_containers(t: Tracer, function: Any, name: str, a: Any, b: Any) -> Any:
    """Applies a binary operator where an operand is a list, tuple, dict, set or deque."""
    first, second = (
        heap.base_of(type(x)) or (tuple if isinstance(x, tuple) else None) for x in (a, b)
    )
    if name in MIRRORED:
        if first is not second or first is set or containers.is_plain(t, a, b):
            return function(
                *(shadows.settled(t, x) if first is second is not tuple else x for x in (a, b))
            )
        return Call(
            _compare_dicts if issubclass(first or tuple, dict) else _compare_sequences,
            (function, a, b),
        )
    if name == "iadd" and first in (list, deque):
        return Call(_extended, (a, b))
    if name == "add" and first is second is list:
        return Call(_joined, (a, b))
    if name == "mul" and first is None:
        a, b, first = b, a, second
    if first is tuple:
        return function(a, stops.pinned(t, b))
    if (method := getattr(first, f"__{name}__", None)) is None:
        raise TypeError(f"unsupported operand types for {name}")
    result = containers.call_method(t, method, (a, b), {})
    if result is NotImplemented:
        raise TypeError(f"unsupported operand types for {name}")
    return result


def _beside_number(t: Tracer, function: Any, name: str, a: Any, b: Any) -> Any:
    """Applies an operator to a run-time number and an object that is no plain number or array."""
    number, other = (a, b) if type(a) in _TRACED_NUMBERS else (b, a)
    is_sequence = isinstance(other, list | tuple | deque | range)
    if type(number) is ScalarValue and is_sequence:
        return natives.numeric(t, function, (a, b))
    if name in ("eq", "ne") and not isinstance(other, Number):
        return function(number.__class__(0), other)  # as for any other value of the number
    if isinstance(other, int | float) and type(number) is not ScalarValue and name not in _BITWISE:
        plain = int(other) if isinstance(other, int) else float(other)  # such as an IntEnum's
        return _on_data(t, function, *(plain if x is other else x for x in (a, b)))
    if type(number) is SizeValue or (name == "mul" and issubclass(number.__class__, Integral)):
        return Call(function, (stops.pinned(t, a, 0), stops.pinned(t, b, 1)))
    return natives.fall_back(t, function, (a, b), {})


def _binary(function: Any, name: str, t: Tracer, a: Any, b: Any) -> Any:
    """Applies a binary operator by Python's rules. `name` is that of the first operand's method,
    without its underscores."""
    plain = name.removeprefix("i")
    if plain != name and (type(a) in PLAIN or type(a) in (NumberValue, ScalarValue)):
        # An immutable operand isn't updated in place.
        function, name = getattr(operator, f"__{plain}__"), plain
    if type(a) in _NUMERIC and type(b) in _NUMERIC:
        return _on_data(t, function, a, b)
    own = [_method(t, a, x) for x in dict.fromkeys([name, plain])]
    other = _method(t, b, MIRRORED.get(name, f"r{plain}")) if _defers(a, b) else None
    attempts = [(method, b) for method in own if method]
    if other and (type(a) is not type(b) or name in MIRRORED):
        is_subclass = type(b) is not type(a) and issubclass(type(b), type(a))
        attempts.insert(0 if is_subclass else len(attempts), (other, a))
    if attempts:
        return Call(by_methods, (tuple(attempts), name, a, b))
    if a.__class__ is str and (plain == "mod" or (plain == "add" and b.__class__ is str)):
        return natives.text(t, function, (a, b))
    is_array = any(
        isinstance(x, np.ndarray | np.generic) or kinds.is_foreign(type(x))
        for x in (a, b)
        if type(x) not in (NumberValue, SizeValue)
    )
    has_object = ObjectValue in (type(a), type(b))
    is_repeat = plain == "mul" and any(isinstance(x, int) for x in (a, b))
    has_container = any(heap.base_of(type(x)) or issubclass(type(x), tuple) for x in (a, b))
    others = [x for x in (a, b) if type(x) not in _TRACED_NUMBERS]
    is_beside_number = len(others) == 1 and not (
        isinstance(others[0], np.ndarray | np.generic | Value) or kinds.is_foreign(type(others[0]))
    )
    if is_beside_number and (name in MIRRORED or not has_container):
        return _beside_number(t, function, plain, a, b)
    if has_container and not has_object and (not is_array or is_repeat):
        return _of_containers(t, function, name, a, b)
    if name in ("eq", "ne") and not is_array and not has_object:
        by_identity = [x for x in (a, b) if kinds.equals_only_itself(x)]
        if len(by_identity) == 2 or any(
            kinds.is_instance(x) or type(x) is FunctionType for x in by_identity
        ):
            return _are_one(t, a, b) == (name == "eq")
    if name == "iadd" and has_container and heap.base_of(type(a)):
        function = operator.add  # an array's method comes before a list's, which only extends
    return natives.numeric(t, function, (a, b))


def _unary(function: Any, name: str, t: Tracer, item: Any, *more: Any) -> Any:
    if method := special(t, item, f"__{name}__"):
        return Call(method, more)
    if type(item) in _OPERANDS and not more:
        return _on_data(t, function, item)
    return natives.numeric(t, function, (item, *more))


for _name in (*ARITHMETIC, *IN_PLACE, *MIRRORED):
    _function = getattr(operator, f"__{_name}__")
    models(_function)(functools.partial(_binary, _function, _name))
models(divmod)(functools.partial(_binary, divmod, "divmod"))
for _name in ("neg", "pos", "invert", "abs"):
    models(getattr(operator, _name))(functools.partial(_unary, getattr(operator, _name), _name))
models(abs)(functools.partial(_unary, operator.abs, "abs"))
models(round)(
    lambda t, number, ndigits=None: _unary(
        round, "round", t, number, *[ndigits] * (ndigits is not None)
    )
)


@models(pow)
def _power(t: Tracer, base: Any, exp: Any, mod: Any = None) -> Any:
    return (
        Call(operator.pow, (base, exp))
        if mod is None
        else natives.numeric(t, pow, (base, exp, mod))
    )


def _item_method(t: Tracer, item: Any, name: str) -> Any:
    """The item's bound method, from a user's class or a built-in container, or None."""
    if method := special(t, item, name):
        return method
    base = heap.base_of(type(item)) or (tuple if issubclass(type(item), tuple) else None)
    return functools.partial(getattr(base, name), item) if hasattr(base, name) else None


@models(operator.getitem)
def _get_item(t: Tracer, item: Any, key: Any) -> Any:
    """`item[key]` in traced code."""
    if type(item) is ArrayValue:
        if type(key) is int:
            return _on_data(t, operator.getitem, item, key)
        key = t.force_within(key)
        if slicing.has_run_time_bounds(key):
            return Call(slicing.get_part, (item, key, t.site))
        slicing.note_lengths(t, key)
    elif type(item) is tuple and type(key) is int:
        return item[key]
    elif isinstance(item, type):
        return item[key]  # type: ignore[index]
    elif method := _item_method(t, item, "__getitem__"):
        return Call(method, (key,))
    elif type(item) in (NumberValue, SizeValue):
        raise TypeError(f"{item.__class__.__name__!r} object is not subscriptable")
    elif type(item) in (str, bytes, range):
        return item[containers.index_of(t, key)]
    elif (
        kinds.is_numeric(type(item))
        and type(item) is not np.ndarray
        and not isinstance(item, Value | np.generic)
    ):
        return natives.numeric(t, natives.indexer(item), (key,))
    return natives.numeric(t, operator.getitem, (item, key))


@models(operator.setitem, is_lazy=True)
def set_item(t: Tracer, item: Any, key: Any, value: Any) -> Any:
    item, key = t.force(item), t.force_within(key)
    if type(item) is ArrayValue:
        if slicing.has_run_time_bounds(key):
            return Call(slicing.set_part, (item, key, value, t.site))
        slicing.note_lengths(t, key)
    elif method := _item_method(t, item, "__setitem__"):
        return Call(method, (key, value))
    elif type(item) in (NumberValue, ScalarValue, SizeValue) or kinds.is_atom(item):
        raise TypeError(f"{item.__class__.__name__!r} object does not support item assignment")
    else:
        return natives.call_native(t, item.__class__.__setitem__, (item, key, value), {})
    return natives.numeric(t, operator.setitem, (item, key, value))


@models(operator.delitem)
def _delete_item(t: Tracer, item: Any, key: Any) -> Any:
    if method := _item_method(t, item, "__delitem__"):
        return Call(method, (containers.index_of(t, key) if isinstance(item, list) else key,))
    return natives.call_native(t, operator.delitem, (item, key), {})


@interpreted
def _is_among(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110 (a generator would be more to trace)
        if item is wanted or item == wanted:
            return True
    return False


@interpreted
def _as_bool(method: Callable[[Any], Any], wanted: Any) -> bool:
    return bool(method(wanted))


@interpreted
def _is_in_array(array: Any, wanted: Any) -> bool:
    return bool(np.any(array == wanted))


@interpreted
def _is_in_range(numbers: range, n: Any) -> Any:
    return (n - numbers.start) % numbers.step == 0 and 0 <= (
        n - numbers.start
    ) // numbers.step < len(numbers)


@models(operator.contains)
def _contains(t: Tracer, items: Any, wanted: Any) -> Any:
    """`wanted in items` in traced code."""
    kind, base = type(items), heap.base_of(type(items))
    if method := special(t, items, "__contains__"):
        return Call(_as_bool, (method, wanted))
    if kind is ArrayValue:
        return Call(_is_in_array, (items, wanted))
    is_run_time_number = type(wanted) in (NumberValue, ScalarValue)
    if is_run_time_number and kind is range:
        return Call(_is_in_range, (items, wanted))
    if base is not None and issubclass(base, dict):
        return containers.has_key(t, items, wanted)
    if (base is set or kind in (frozenset, type({}.keys()))) and not is_run_time_number:
        return containers.key_of(t, wanted) in items
    if kind in (str, bytes, range, ObjectValue) or (
        base is None
        and not kinds.is_iterator(items)
        and not isinstance(items, tuple | frozenset)
        and not kinds.is_instance(items)
        and not is_run_time_number
    ):
        return natives.call_native(t, operator.contains, (items, wanted), {})
    if containers.is_plain(t, items, wanted):
        return wanted in items
    return Call(_is_among, (items, wanted))


@models(len)
def _length(t: Tracer, item: Any) -> Any:
    kind = type(item)
    if kind is ArrayValue and item.ndim:
        return t.graph._shown(size_of(item, 0))
    if kind in (NumberValue, ScalarValue, SizeValue):
        raise TypeError(f"object of type {item.__class__.__name__!r} has no len()")
    if method := special(t, item, "__len__"):
        return Call(method, ())
    if heap.base_of(kind):
        return containers.length_of(t, item)
    is_plain = (
        kind is ArrayValue or issubclass(kind, tuple) or kinds.is_atom(item) or t.heap.birth(item)
    )
    return len(item) if is_plain else natives.call_native(t, len, (item,), {})
