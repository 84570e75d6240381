"""The NumPy functions that a Value understands, in terms of the graph's operators."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.ir import OBJECT_ADVICE
from ge_core.graph.types import FLOAT64, INT64, OBJECT, TOKEN, DType, tensor_dtype
from ge_core.ops.elementwise import CAST, loop_dtypes, ufunc_operator
from ge_core.ops.indexing import INDEX
from ge_core.ops.layout import CONCAT, RESHAPE, TRANSPOSE
from ge_core.ops.product import MATMUL
from ge_core.ops.reduce import numpy_reduction
from ge_core.ops.registry import find_operator

if TYPE_CHECKING:
    from ge_core.graph.operator import Operator
    from ge_core.tracing.graph import Graph

_WEAK_TYPES = (int, float, complex)
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def _apply(graph: Graph, op: Operator, inputs: Sequence[Any], **attrs: Any) -> Any:
    outputs = graph._add(op, inputs, attrs).outputs
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _integers(graph: Graph, values: Any) -> Any:
    items = values if np.iterable(values) else [values]
    try:
        return graph._lift([operator.index(item) for item in items], INT64)
    except TypeError:
        raise GraphError(f"expected integers, got {values!r}") from None


def astype(graph: Graph, x: Any, dtype: Any) -> Any:
    x, dtype = graph._lift(x), tensor_dtype(dtype)
    return x if x.dtype == dtype else _apply(graph, CAST, [x], to=dtype)


def _foregone(graph: Graph, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """A comparison with a Python int that the other side's dtype can't hold, or None."""
    for number, other in (operands, operands[::-1]):
        if type(number) is int and type(other) not in _WEAK_TYPES and other.dtype.kind in "iu":
            limits = np.iinfo(other.dtype)
            if not limits.min <= number <= limits.max:
                holds = ufunc(*(x if x is number else other.dtype.type(0) for x in operands))
                return call_ufunc(graph, np.equal if holds else np.not_equal, [other, other])
    return None


def call_ufunc(graph: Graph, ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    if ufunc.signature is not None and ufunc is not np.matmul:
        raise GraphError(f"{ufunc.__name__} isn't supported on a Value")
    operands: list[Any] = [x if type(x) in _WEAK_TYPES else graph._lift(x) for x in inputs]
    given = tuple(type(x) if type(x) in _WEAK_TYPES else x.dtype for x in operands)
    if any(kind is OBJECT or kind is TOKEN for kind in given):
        raise GraphError(f"{ufunc.__name__}: {OBJECT_ADVICE}")
    if ufunc in _COMPARISONS and (verdict := _foregone(graph, ufunc, operands)) is not None:
        return verdict
    typed = [
        graph._lift(x, dtype) if type(x) in _WEAK_TYPES else astype(graph, x, dtype)
        for x, dtype in zip(operands, loop_dtypes(ufunc, given), strict=False)
    ]
    return _apply(graph, MATMUL if ufunc is np.matmul else ufunc_operator(ufunc), typed)


def power(graph: Graph, base: Any, exponent: Any) -> Any:
    """An array's ** takes these short cuts, which can differ from np.power in the last bit."""
    if type(exponent) is int and exponent == 2:
        return call_ufunc(graph, np.square, [base])
    if base.dtype.kind in "fc" and (type(exponent), exponent) in ((int, -1), (float, 0.5)):
        return call_ufunc(graph, np.reciprocal if exponent == -1 else np.sqrt, [base])
    return call_ufunc(graph, np.power, [base, exponent])


def _index_item(item: Any) -> Any:
    if item is None or item is ...:
        return item
    try:
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            item = slice(*(None if n is None else operator.index(n) for n in bounds))
            item.indices(0)  # refuses a step of 0
            return item
        if not isinstance(item, bool):
            return operator.index(item)
    except (TypeError, ValueError):
        pass
    raise GraphError(f"a Value is indexed by integers, slices, None and ..., not by {item!r}")


def index(graph: Graph, x: Any, key: Any) -> Any:
    items = tuple(map(_index_item, key if isinstance(key, tuple) else (key,)))
    if items.count(...) > 1:
        raise GraphError("an index can have only one ...")
    return _apply(graph, INDEX, [x], key=items)


def _reshape(graph: Graph, a: Any, shape: Any) -> Any:
    return _apply(graph, RESHAPE, [graph._lift(a), _integers(graph, shape)], allowzero=True)


def _ravel(graph: Graph, a: Any) -> Any:
    return _reshape(graph, a, -1)


def _transpose(graph: Graph, a: Any, axes: Any = None) -> Any:
    return _apply(graph, TRANSPOSE, [a], **({} if axes is None else {"perm": axes}))


def _concatenate(graph: Graph, arrays: Any, axis: int = 0) -> Any:
    parts = [graph._lift(part) for part in arrays]
    dtype = np.result_type(*(part.dtype for part in parts))
    return _apply(graph, CONCAT, [astype(graph, part, dtype) for part in parts], axis=axis)


def _reduce(op: Operator, graph: Graph, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = None if axis is None else _integers(graph, axis)
    attrs = {"keepdims": keepdims, "noop_with_empty_axes": axis is not None}
    return _apply(graph, op, [a, axes], **attrs)


def _accumulator(op: Operator, dtype: DType) -> DType:
    if dtype.kind in "fc":
        return dtype
    if op.family == "mean":
        return FLOAT64
    return np.dtype(np.uint64) if dtype.kind == "u" else INT64


def _total(op: Operator, graph: Graph, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    widened = astype(graph, a, _accumulator(op, a.dtype))
    return _reduce(op, graph, widened, axis, keepdims=keepdims)


def _position(name: str, graph: Graph, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if axis is not None:
        return _apply(graph, find_operator(name), [a], axis=axis, keepdims=keepdims)
    flat = _position(name, graph, _ravel(graph, a), 0)
    return _reshape(graph, flat, [1] * a.ndim) if keepdims else flat


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.astype: astype,
    np.reshape: _reshape,
    np.ravel: _ravel,
    np.transpose: _transpose,
    np.concatenate: _concatenate,
    np.sum: partial(_total, numpy_reduction(np.add)),
    np.prod: partial(_total, numpy_reduction(np.multiply)),
    np.mean: partial(_total, numpy_reduction(np.add, mean=True)),
    np.max: partial(_reduce, numpy_reduction(np.maximum)),
    np.min: partial(_reduce, numpy_reduction(np.minimum)),
    np.argmax: partial(_position, "ArgMax"),
    np.argmin: partial(_position, "ArgMin"),
}


def call(graph: Graph, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    traced = _FUNCTIONS.get(function)
    if traced is None:
        raise GraphError(f"np.{function.__name__} isn't supported on a Value")
    try:
        inspect.signature(traced).bind(graph, *args, **kwargs)
    except TypeError as error:
        raise GraphError(f"np.{function.__name__} on a Value: {error}") from None
    return traced(graph, *args, **kwargs)
