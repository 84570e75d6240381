"""Tables that follow from sizes, written once as NumPy code.

For fixed sizes the code runs on arrays, when planning. For open sizes it runs on stand-ins, which
add a node for each NumPy call, and so every call makes its own tables with the same bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ge_core.graph.edge import Edge
from ge_core.graph.sizes import Size
from ge_core.graph.types import FLOAT64, DType, Shape
from ge_core.ops.composite import Builder
from ge_core.ops.elementwise import ufunc_operator


class _StandIn(NDArrayOperatorsMixin):
    """Takes ufuncs, np.where and the few methods below. One of rank 0 stands for a Python float,
    and so takes the dtype of the table that it meets."""

    def __init__(self, builder: Builder, edge: Edge) -> None:
        self._builder, self.edge = builder, edge

    def _of(self, edge: Edge) -> _StandIn:
        return _StandIn(self._builder, edge)

    def _in_one_dtype(self, operands: Any) -> list[Edge]:
        b, edges = self._builder, [x.edge for x in operands if isinstance(x, _StandIn)]
        dtype = np.result_type(*[edge.dtype for edge in edges if edge.shape] or [FLOAT64])
        return [
            b.cast(x.edge, dtype) if isinstance(x, _StandIn) else b.constant(x, dtype)
            for x in operands
        ]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        assert method == "__call__" and not options
        return self._of(self._builder.emit(ufunc_operator(ufunc), *self._in_one_dtype(operands)))

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        assert function is np.where
        condition, *choices = operands
        return self._of(self._builder.Where(condition.edge, *self._in_one_dtype(choices)))

    @property
    def shape(self) -> Shape:
        return self.edge.dims

    @property
    def T(self) -> _StandIn:
        return self._of(self._builder.Transpose(self.edge))

    def astype(self, dtype: DType) -> _StandIn:
        return self._of(self._builder.cast(self.edge, dtype))

    def reshape(self, *shape: int) -> _StandIn:
        return self._of(self._builder.reshape(self.edge, *shape))

    def cumsum(self, axis: int) -> _StandIn:
        return self._of(self._builder.CumSum(self.edge, axis))

    def take(self, indices: list[int], axis: int) -> _StandIn:
        return self._of(self._builder.Gather(self.edge, indices, axis=axis))


class Tables:
    """Starts tables from sizes, and makes edges of the finished ones."""

    def __init__(self, builder: Builder, has_open_size: bool) -> None:
        self._builder, self._has_open_size = builder, has_open_size

    def arange(self, start: int, end: int, dtype: DType) -> Any:
        if not self._has_open_size:
            return np.arange(start, end, dtype=dtype)
        b = self._builder
        return _StandIn(b, b.cast(b.Add(b.count(end - start), start), dtype))

    def number(self, size: int) -> Any:
        """The size, as an operand. NumPy would pin an open one."""
        if type(size) is not Size:
            return size
        return _StandIn(self._builder, self._builder.constant(size, FLOAT64))

    def edge(self, table: Any) -> Edge:
        return table.edge if isinstance(table, _StandIn) else self._builder.constant(table)
