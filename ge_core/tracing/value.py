"""A Value: an edge of a graph that speaks NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.ir import Edge
from ge_core.graph.types import Array, DType, Shape, describe, known_size
from ge_core.tracing import functions

if TYPE_CHECKING:
    from ge_core.tracing.graph import Graph


def _forward(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: functions.call_ufunc(operands[0].graph, ufunc, operands)


def _both_ways(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def reflected(self: Value, other: Any) -> Any:
        return functions.call_ufunc(self.graph, ufunc, (other, self))

    return _forward(ufunc), reflected


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: functions.call(self.graph, function, (self, *args), kwargs)


class Value(Edge):
    """A tensor that a graph will compute. Operators and NumPy functions on it add nodes."""

    __slots__ = ("graph",)

    def __init__(
        self, graph: Graph, dtype: DType, shape: Shape | None, data: Array | None = None
    ) -> None:
        self.graph = graph
        self.dtype = dtype
        self.shape = shape
        self.data = data

    def __repr__(self) -> str:
        return f"<Value {describe(self.dtype, self.shape)}>"

    @property
    def ndim(self) -> int:
        if self.shape is None:
            raise GraphError(f"the rank of {self!r} isn't known until the graph is called")
        return len(self.shape)

    @property
    def size(self) -> int | None:
        return None if self.shape is None else known_size(self.shape)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of a 0-d Value")
        length = self.dims[0]
        if not isinstance(length, int):
            raise GraphError(f"the length of {self!r} isn't known until the graph is called")
        return length

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return functions.index(self.graph, self, key)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            raise GraphError(f"{ufunc.__name__}.{method} isn't supported on a Value")
        if kwargs:
            raise GraphError(f"{ufunc.__name__} on a Value takes no {next(iter(kwargs))}=")
        return functions.call_ufunc(self.graph, ufunc, inputs)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return functions.call(self.graph, function, args, kwargs)

    def _has_no_data(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise GraphError(f"{self!r} has no data until the graph is called")

    __array__ = __bool__ = __float__ = __int__ = __complex__ = _has_no_data

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __divmod__, __rdivmod__ = _both_ways(np.divmod)
    __lshift__, __rlshift__ = _both_ways(np.left_shift)
    __rshift__, __rrshift__ = _both_ways(np.right_shift)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __rpow__ = _both_ways(np.power)[1]
    __neg__, __pos__ = _forward(np.negative), _forward(np.positive)
    __abs__, __invert__ = _forward(np.absolute), _forward(np.invert)
    __lt__, __le__ = _forward(np.less), _forward(np.less_equal)
    __gt__, __ge__ = _forward(np.greater), _forward(np.greater_equal)
    __eq__, __ne__ = _forward(np.equal), _forward(np.not_equal)
    __hash__ = Edge.__hash__

    def __pow__(self, exponent: Any) -> Any:
        return functions.power(self.graph, self, exponent)

    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min = _method(np.max), _method(np.min)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    astype, ravel = _method(np.astype), _method(np.ravel)
    T = property(_method(np.transpose))

    def reshape(self, *shape: Any) -> Any:
        return functions.call(self.graph, np.reshape, (self, _one_argument(shape)), {})

    def transpose(self, *axes: Any) -> Any:
        order = _one_argument(axes) if axes else None
        return functions.call(self.graph, np.transpose, (self, order), {})


def _one_argument(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments
