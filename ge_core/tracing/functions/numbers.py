"""Arithmetic among Python numbers, and the math module, with Python's results and exceptions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.sizes import Size
from ge_core.graph.types import BOOL, FLOAT64, INT64
from ge_core.kernels.ufuncs import _numbers
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.elementwise import COMPARISONS
from ge_core.tracing.functions.operands import (
    cast,
    graph_of,
    lift,
    run_loop,
    run_time,
    tensor,
    weak_type,
)
from ge_core.tracing.nesting import is_traced
from ge_core.tracing.value import PYTHON_TYPES, NumberValue, ScalarValue, array_of

_KINDS = {bool: BOOL, int: INT64, float: FLOAT64, complex: np.dtype(np.complex128)}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def is_number(item: Any) -> bool:
    return type(item) is NumberValue or type(item) is bool or weak_type(item) is not None


def as_number(value: Any) -> Any:
    """As .item(), for a tensor with no axes."""
    if value.dtype == np.uint64:
        # Raises OverflowError at run time if the top bit is set, since 2**62 + 2**62 overflows.
        top = cast(value >> np.uint64(63), INT64) << 62
        run_loop(_numbers.INTEGER["add"], top, top)
    kind = PYTHON_TYPES[value.dtype.kind]
    return NumberValue(value._graph, cast(value, _KINDS[kind])._current())


def _as_kind(number: Any, kind: type) -> Any:
    if type(number) is NumberValue:
        return cast(number, _KINDS[kind])
    if kind is int and not -(2**63) <= number < 2**63:
        raise GraphError(f"the Python int {number} doesn't fit int64; make it a float")
    return _KINDS[kind].type(number)


def _nonzero(divisor: Any, other: Any) -> Any:
    """The divisor, through a node that raises ZeroDivisionError unless it is known not to be 0."""
    if is_traced(divisor):
        return run_loop(_numbers.divisor, divisor)
    return (
        divisor if divisor else _nonzero(array_of(other._graph, lift(other._graph, divisor)), other)
    )


def _may_divide_by_zero(base: Any, exponent: Any) -> bool:
    if is_traced(base):
        return type(exponent) not in (int, float) or exponent < 0
    return not base


def arithmetic(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    """Applies a Python operator to Python numbers. `ufunc` is what it means on arrays."""
    name = ufunc.__name__
    if ufunc is np.divmod:
        return arithmetic(np.floor_divide, operands), arithmetic(np.remainder, operands)
    kind: type = max((x.__class__ for x in operands), key=[*_KINDS].index)
    if kind is bool and ufunc not in _BITWISE:
        kind = int
    has_negative_exponent = ufunc is np.power and type(operands[1]) is int and operands[1] < 0
    if kind is int and (ufunc is np.divide or has_negative_exponent):
        kind = float
    if ufunc in COMPARISONS:
        if kind is complex and ufunc not in (np.equal, np.not_equal):
            raise TypeError("complex numbers have no order")
        return as_number(ufunc(*(x + 0 if x.__class__ is bool else x for x in operands)))

    if kind is complex and ufunc in (np.floor_divide, np.remainder):
        raise TypeError("complex numbers can't be floored")
    typed = [_as_kind(x, kind) for x in operands]
    if kind is int and name in _numbers.INTEGER:
        result = run_loop(_numbers.INTEGER[name], *typed)
    elif kind is int and ufunc in (np.negative, np.absolute):
        result = run_loop(
            _numbers.INTEGER["multiply"],
            *typed,
            np.sign(*typed) if ufunc is np.absolute else np.int64(-1),
        )
    elif ufunc in (np.divide, np.floor_divide, np.remainder):
        result = ufunc(typed[0], _nonzero(typed[1], typed[0]))
    elif kind is float and ufunc is np.power:
        result = run_loop(_numbers.float_power, *typed)
    elif ufunc is np.power and _may_divide_by_zero(*operands):
        raise GraphError("this power of Python complex numbers isn't supported; use np.power")
    else:
        result = ufunc(*typed)
    return as_number(result)


def _real(item: Any) -> Any:
    value = tensor(item if is_traced(item := run_time(item)) else float(item))
    if value.shape != () or value.dtype.kind == "c":
        raise GraphError(f"the math module takes real numbers, not {value!r}; use NumPy's function")
    return cast(value, FLOAT64)


def _checked(ufunc: np.ufunc, *operands: Any) -> Any:
    if len(operands) != ufunc.nin:
        raise TypeError(f"it takes {ufunc.nin} arguments")
    return as_number(run_loop(ufunc, *map(_real, operands)))


def _unchecked(function: Callable[..., Any], *operands: Any) -> Any:
    return as_number(function(*map(_real, operands)))


def _log(x: Any, base: Any = None, /) -> Any:
    def log(item: Any) -> Any:
        return _checked(_numbers.MATH["log"], item) if is_traced(run_time(item)) else math.log(item)

    return log(x) if base is None else log(x) / log(base)


def _to_int(rounding: np.ufunc, x: Any, /) -> Any:
    if type(x) is Size:
        return graph_of(x)._shown(x)
    value = tensor(x)
    if value.dtype.kind in "biu" and value.shape == ():
        return as_number(value) + 0
    return as_number(run_loop(_numbers.to_int, rounding(_real(value))))


def _round(number: Any, ndigits: Any = None, /) -> Any:
    if ndigits is None and type(number) in (NumberValue, ScalarValue):
        return _to_int(np.rint, number)
    if type(number) is not ScalarValue:
        raise GraphError("round() isn't supported on this Value; use np.round")
    return np.round(number, ndigits)


_UNCHECKED: dict[Any, Callable[..., Any]] = {
    math.fabs: np.fabs,
    math.copysign: np.copysign,
    math.isnan: np.isnan,
    math.isinf: np.isinf,
    math.isfinite: np.isfinite,
    math.hypot: lambda first, *others: reduce(np.hypot, others, np.fabs(first)),
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
}
_RULES: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): partial(_checked, ufunc) for name, ufunc in _numbers.MATH.items()},
    **{theirs: partial(_unchecked, ours) for theirs, ours in _UNCHECKED.items()},
    math.log: _log,
    math.floor: partial(_to_int, np.floor),
    math.ceil: partial(_to_int, np.ceil),
    math.trunc: partial(_to_int, np.trunc),
    round: _round,
}
for _function, _rule in _RULES.items():
    traces(_function, gives=Gives.AS_IS, of_sizes=True)(_rule)


@traces(math.prod, gives=Gives.AS_IS, of_sizes=True)
def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    graph = graph_of(iterable, start)
    return math.prod(graph._shown(iterable), start=graph._shown(start))
