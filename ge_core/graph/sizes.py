"""Open sizes: integers that a plan works out again for each call.

A Size poses as an int, and has the value that it had in the call being planned, its example.
Arithmetic gives another Size. A comparison answers for the example, and records a guard, so the
plan serves only calls that would get the same answer. Any other use *pins* it: it becomes the
example, under a guard that it is equal to that. So code that knows nothing of Sizes is still right.

Only `hash` differs from an int's. Equal expressions are one object, and hash by identity. So a set
of sizes may hold two that are equal in this call.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

from ge_core.graph.polynomials import Polynomial

if TYPE_CHECKING:
    Int = int
else:
    Int = object

F = TypeVar("F", bound=Callable[..., Any])
_CACHES: list[Any] = []


class Algebra(Protocol):
    """What a Size asks of its `symbols.Symbols`."""

    def calculate(self, function: Callable[..., Any], a: int, b: int) -> Any: ...
    def total(self, sizes: Iterable[int]) -> int: ...
    def between(self, size: int, low: int, high: int) -> int: ...
    def pin(self, size: Size) -> int: ...
    def rounds(self, size: Size) -> bool: ...
    def text(self, size: int) -> str: ...


def _arithmetic(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if type(other) is int or type(other) is Size:
            result = self.results.get(key := (method, other))
            if result is None:
                a, b = (other, self) if is_reflected else (self, other)
                result = self.results[key] = self.symbols.calculate(function, a, b)
            return result
        if isinstance(other, bool | np.integer):
            return method(self, int(other))
        return pinning(self, other)

    pinning = _pinning(function, is_reflected)
    return method


def _pinning(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, numbers.Number | np.ndarray | np.generic):
            return NotImplemented
        return function(other, int(self)) if is_reflected else function(int(self), other)

    return method


def _both_ways(make: Callable[..., Any], function: Callable[..., Any]) -> tuple[Any, Any]:
    return make(function), make(function, True)


class Size(Int):
    __slots__ = ("example", "high", "low", "register", "results", "symbols", "terms")

    def __init__(self, symbols: Algebra, terms: Polynomial, example: int, low: int, high: int):
        self.symbols, self.terms, self.example = symbols, terms, example
        self.low, self.high = low, high  # what it lies between in any call
        self.register = -1  # in the plan's program, once that works it out
        self.results: dict[tuple[object, int], Any] = {}  # planning repeats the same few sums

    if not TYPE_CHECKING:
        __class__ = property(lambda self: int)

    __add__, __radd__ = _both_ways(_arithmetic, operator.add)
    __sub__, __rsub__ = _both_ways(_arithmetic, operator.sub)
    __mul__, __rmul__ = _both_ways(_arithmetic, operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways(_arithmetic, operator.floordiv)
    __mod__, __rmod__ = _both_ways(_arithmetic, operator.mod)
    __divmod__, __rdivmod__ = _both_ways(_arithmetic, divmod)
    __ge__, __le__ = _both_ways(_arithmetic, operator.ge)
    __gt__, __lt__ = _both_ways(_arithmetic, operator.gt)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)
    __truediv__, __rtruediv__ = _both_ways(_pinning, operator.truediv)
    __pow__, __rpow__ = _both_ways(_pinning, operator.pow)
    __lshift__, __rlshift__ = _both_ways(_pinning, operator.lshift)
    __rshift__, __rrshift__ = _both_ways(_pinning, operator.rshift)
    __and__, __rand__ = _both_ways(_pinning, operator.and_)
    __or__, __ror__ = _both_ways(_pinning, operator.or_)
    __xor__, __rxor__ = _both_ways(_pinning, operator.xor)
    __hash__ = object.__hash__

    def __neg__(self) -> int:
        return self * -1  # type: ignore[no-any-return]

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self.low > 0 or self != 0

    def __index__(self) -> int:
        return self.symbols.pin(self)

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def bit_length(self) -> int:
        """Guards only that the size stays within the same power of two."""
        bits = self.example.bit_length()
        return bits if 1 << bits >> 1 <= abs(self) < 1 << bits else int(self).bit_length()


def cached_while_planning(function: F) -> F:
    """An lru_cache for a function of shapes. `forget_open_sizes` empties it."""
    _CACHES.append(cached := lru_cache(maxsize=4096)(function))
    return cast(F, cached)


def forget_open_sizes() -> None:
    """Empties the caches after planning with open sizes, so that none keeps their symbols alive."""
    for cached in _CACHES:
        cached.cache_clear()


def example(size: int) -> int:
    """The size's value in the call that is being planned.

    It records no guard, so it may decide how fast a plan is, but not what the plan computes.
    """
    return size.example if type(size) is Size else size


def text_of(size: Any) -> Any:
    """An open size's expression. Anything else stays as it is."""
    return size.symbols.text(size) if type(size) is Size else size


def lowest(size: int) -> int:
    """A number that the size is never below."""
    return size.low if type(size) is Size else size


def highest(size: int) -> int:
    """A number that the size is never above."""
    return size.high if type(size) is Size else size


def is_surely(a: int, b: int) -> bool:
    """Whether they are equal in every call. It records no guard."""
    return a is b or (type(a) is not Size and type(b) is not Size and a == b)


def is_plainly(a: int, b: int) -> bool:
    """Whether the sizes are equal, for a choice in which "no" is always safe and only slower.

    Where equality depends on rounding, it answers no and records no guard. For example,
    2 * (n // 2) equals n only for even n.
    """
    if type(difference := a - b) is not Size:
        return difference == 0
    return not (difference.example or difference.symbols.rounds(difference)) and difference == 0


def any_open(sizes: Iterable[object]) -> bool:
    return Size in map(type, sizes)


def _extreme(function: Callable[..., int]) -> Callable[[int, int], int]:
    of_size = _arithmetic(function)

    def extreme(a: int, b: int) -> int:
        if type(a) is Size:
            return of_size(a, b)  # type: ignore[no-any-return]
        return of_size(b, a) if type(b) is Size else function(a, b)

    return extreme


# As min and max of two, but the choice is left for each call, where those would guard it.
least, greatest = _extreme(min), _extreme(max)


def total(sizes: Sequence[int]) -> int:
    """As `sum`, and quicker for many open sizes."""
    first = next((size for size in sizes if type(size) is Size), None)
    return sum(sizes) if first is None else first.symbols.total(sizes)


def between(size: int, low: int, high: int) -> int:
    """The same size, marked as lying in this range, so that comparing it needs fewer guards."""
    return size.symbols.between(size, low, high) if type(size) is Size else size


def all_at_most(limit: int, sizes: Sequence[int]) -> bool:
    """Whether no size is above the limit. It records no guard if a fixed size settles the answer,
    and at most one if the answer is no."""
    if any(type(size) is not Size and size > limit for size in sizes):
        return False
    return all(size <= limit for size in sorted(sizes, key=example, reverse=True))


def is_above(size: int, limit: int, slack: int) -> bool:
    """Whether the example is above the limit, for a choice that changes only the speed. If it
    isn't, the plan still serves sizes of up to `slack` times the limit."""
    return example(size) > limit or not size <= slack * limit


def have_one_shape(first: Sequence[object] | None, second: Sequence[object] | None) -> bool:
    """Whether the shapes are equal. It compares ranks first, since == on tuples would record guards
    between unrelated axes."""
    return first is second or (len(first or ()) == len(second or ()) and first == second)


def key_of(value: Any) -> Any:
    """Stands for an attribute in a dict's key, and pins no size that it holds."""
    if type(value) is Size:
        return value
    if isinstance(value, tuple | list):
        return (*map(key_of, value),)
    if type(value) is slice:
        return slice, *map(key_of, (value.start, value.stop, value.step))
    # repr tells 0.0 from -0.0, which == doesn't. It abridges arrays, so those go by id.
    return id(value) if type(value) is np.ndarray else repr(value)


def holds_open_size(value: Any) -> bool:
    """Whether an attribute holds an open size, at any depth."""
    if type(value) is slice:
        value = value.start, value.stop, value.step
    return type(value) is Size or (
        isinstance(value, tuple | list) and any(map(holds_open_size, value))
    )
