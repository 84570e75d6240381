"""What traced code gets for a size that the trace leaves open.

Rules work on the graph's own Sizes. Users get a SizeValue, which has every answer that the plain
int has. It stays open in arithmetic, in comparisons (which record guards), and in the library
functions whose rules take it. Any other use pins it.

What is computed from it, such as `1 / n` or `np.zeros(n)`, is an ordinary traced Value. That can
do less than the real number or array could, so ge.jit then traces again with plain ints.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import Size, holds_open_size
from ge_core.graph.source import RUNNING, current_source
from ge_core.graph.symbols import Symbols
from ge_core.tracing.nesting import Disguise, leaves, mapped, undisguised
from ge_core.tracing.recorder import CURRENT, Recorder
from ge_core.tracing.value import NumberValue, ScalarValue, Value

_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_OF_SIZES = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, divmod)
_HIGHEST_OPEN_POWER = 4
_POWERS = (operator.pow, operator.ipow)


class _UsersLine:
    """Reads as the line that is running when a guard is recorded."""

    def __str__(self) -> str:
        return str(current_source() or "")


class OpenSizes:
    """Those of one trace, and what the traced code has been given that depends on them."""

    def __init__(self, graph: Recorder, symbols: Symbols) -> None:
        self._graph, self.symbols = weakref.ref(graph), symbols
        # The results of nodes that read no input, each with whether it varies with the sizes.
        self._steady: dict[Edge, bool] = {}
        self._looked_at = Counter[Dag]()  # how many nodes of each
        symbols.reader = _UsersLine()

    def shown(self, item: Any) -> Any:
        """The item as traced code gets it, with a SizeValue for each Size."""

        return mapped(lambda x: SizeValue(self._graph(), x) if type(x) is Size else x, item)

    def is_of_sizes(self, item: Any) -> bool:
        """Whether it is a number that varies with open sizes and nothing else. With plain ints for
        those, it would be a real number."""
        if type(item) not in (NumberValue, ScalarValue):
            return False
        steady = self._steady
        for dag in item._graph._scopes:
            for node in dag.nodes[self._looked_at[dag] :]:
                operands = node.operands
                if node.op.kind not in (Kind.CALL, Kind.CONTROL) and all(
                    edge.is_constant or edge in steady for edge in operands
                ):
                    varies = holds_open_size([*node.attrs.values()]) or any(
                        steady.get(edge) or edge.items is not None for edge in operands
                    )
                    steady.update(dict.fromkeys(node.outputs, varies))
            self._looked_at[dag] = len(dag.nodes)
        return item._edge.items is not None or steady.get(item._edge, False)

    def check_numbers(self, function: Any, given: list[Any], result: Any) -> None:
        """Refuses work on numbers made of sizes, if real ones might behave otherwise: a real error
        can be caught, a power may change its type, and a real bool can be tested with `is`."""
        values = [item for item in given if isinstance(item, Value) and item._data() is None]
        is_bool = type(result) is NumberValue and result.__class__ is bool
        if all(map(self.is_of_sizes, values)) and (
            is_bool or (values and (function in _POWERS or is_in_try()))
        ):
            raise GraphError("this needs the value of a number that is made of open sizes")


def is_in_try() -> bool:
    """Whether the traced code might catch what the present operation raises."""
    tracer = RUNNING.get()
    return tracer is not None and tracer.is_in_try()


def opened(graph: Recorder, item: Any) -> Any:
    """The Size of a SizeValue of this graph. Another's is pinned, and anything else stays."""
    if type(item) is not SizeValue:
        return item
    return item._size if item._graph is graph and item._is_open else item._real


def plain_size(item: Any) -> Any:
    return item._real if type(item) is SizeValue else item


def _pinned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(undisguised, operands))


def _calculate(graph: Recorder, function: Callable[..., Any], a: Any, b: Any) -> Any:
    """Applies an operator, where one operand at least is a Size."""
    other = b if type(a) is Size else a
    kind = type(other)
    if function in _COMPARISONS and kind is float and math.isfinite(other):
        # Doubled, a fraction compares with every size as the odd number beside it does.
        doubled = math.floor(other) + math.ceil(other)
        return function(*(doubled if x is other else 2 * x for x in (a, b)))
    if function in (operator.lshift, operator.rshift) and type(b) is int and 0 <= b < 32:
        return graph._shown(a * 2**b if function is operator.lshift else a // 2**b)
    if kind in (int, bool, Size) and (function in _OF_SIZES or function in _COMPARISONS):
        return graph._shown(function(a, b))
    if function is pow and type(b) is int and 0 <= b <= _HIGHEST_OPEN_POWER:
        return graph._shown(math.prod([a] * b))
    if function in (operator.eq, operator.ne) and (other is None or kind is str):
        return NotImplemented
    is_numpys = isinstance(other, Value | np.number)
    is_real = kind is float or (kind in (int, Size) and function is operator.truediv)
    if function is pow and is_real and a < 0:  # which gives a complex number
        is_real = False
    if is_numpys or (is_real and function not in _COMPARISONS):
        return graph._apply(operator.pow if function is pow else function, (a, b), {})
    return function(*(int(x) if type(x) is Size else x for x in (a, b)))


def _binary(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: SizeValue, other: Any, *modulus: Any) -> Any:
        graph, operands = self._graph, (other, self) if is_reflected else (self, other)
        if not self._is_open or modulus:
            return _pinned(function)(*operands, *modulus)
        return _calculate(graph, function, *(opened(graph, x) for x in operands))

    return method


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _binary(function), _binary(function, True)


class SizeValue(Disguise):
    """Poses as an int. It isn't a subclass of int, whose value C code would read with no guard."""

    __slots__ = ("__weakref__", "_graph", "_size")

    def __init__(self, graph: Any, size: Size) -> None:
        self._graph: Recorder = graph
        self._size = size

    @property
    def _is_open(self) -> bool:
        """It isn't after its trace, or inside another."""
        return CURRENT.get() is self._graph

    @property
    def _real(self) -> int:
        return self._size.example if self._graph._is_finished else int(self._size)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __getattr__(self, name: str) -> Any:
        getattr(0, name)  # raises before it pins
        return getattr(self._real, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._real, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if how == "__call__" else getattr(ufunc, how)
        # A real array means that untraced code is running, which needs real results.
        if not self._is_open or np.ndarray in map(type, leaves(inputs, kwargs)):
            return function(*mapped(undisguised, inputs), **mapped(undisguised, kwargs))
        return self._graph._apply(function, inputs, kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return int, (self._real,)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __invert__(self) -> Any:
        return -1 - self

    def __pos__(self) -> Any:
        return self

    def __round__(self, ndigits: Any = None) -> Any:
        return self if ndigits is None else round(self._real, ndigits)

    __floor__ = __ceil__ = __trunc__ = __copy__ = __pos__
    __index__ = __int__ = _pinned(int)
    __float__, __hash__ = _pinned(float), _pinned(hash)
    __repr__, __format__ = _pinned(repr), _pinned(format)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_binary, _COMPARISONS)
