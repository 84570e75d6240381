"""What every rule needs: operands as tensors of a dtype, and a way to add a node."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge, constant_of_sizes
from ge_core.graph.ir import OBJECT_ADVICE
from ge_core.graph.operator import Operator
from ge_core.graph.sizes import Size, any_open
from ge_core.graph.types import (
    FLOAT64,
    INT64,
    Array,
    DType,
    Sizes,
    fixed_sizes,
    has_own_arithmetic,
    is_static,
    tensor_dtype,
)
from ge_core.kernels.ufuncs import _numbers, _ufuncs
from ge_core.ops import rules
from ge_core.ops.elementwise import CAST, ufunc_operator
from ge_core.ops.layout import EXPAND, SHAPE, SIZE
from ge_core.tracing.dispatch import check_target, known
from ge_core.tracing.nesting import is_traced, leaves, mapped, static
from ge_core.tracing.open_sizes import SizeValue, opened
from ge_core.tracing.recorder import CURRENT, Recorder
from ge_core.tracing.value import NumberValue, ScalarValue, TensorValue, Value, array_of

_WEAK_TYPES = frozenset({int, float, complex})
_POSING_NUMBERS = frozenset({NumberValue, Size, SizeValue})
_FLOAT16_MAX = 65504
_EXACT_IN_FLOAT = 2**53


def graph_of(*items: Any) -> Recorder:
    """The graph of the first Value in the items, which may be nested, or else of their sizes."""
    if isinstance(items[0], Value):
        return items[0]._graph
    graphs = (leaf._graph for leaf in leaves(*items) if isinstance(leaf, Value))
    return next(graphs, None) or CURRENT.get()


def _tracing_with(sizes: Sequence[int]) -> Recorder:
    """The graph that is being traced, which must be the one that these sizes belong to."""
    graph: Recorder = CURRENT.get()
    own = graph and graph._open_sizes and graph._open_sizes.symbols
    if any(size.symbols is not own for size in sizes if type(size) is Size):
        raise GraphError("an open size can't be used outside its own trace")
    return graph


def run_time(item: Any) -> Any:
    """An open size as a run-time Python int. Anything else stays as it is."""
    if type(item) is SizeValue:
        item = opened(CURRENT.get(), item)
    if type(item) is not Size:
        return item
    graph = _tracing_with([item])
    if not -_EXACT_IN_FLOAT <= item <= _EXACT_IN_FLOAT:
        raise graph._refusal(GraphError("a number that is made of open sizes is too large"))
    return NumberValue(graph, constant_of_sizes([item], ()))


def size_tensor(sizes: Sequence[int]) -> Any:
    """A vector of sizes, for an operator's input."""
    if not any_open(sizes):
        return np.array(sizes, INT64)
    return array_of(_tracing_with(sizes), constant_of_sizes(sizes, (len(sizes),)))


def lift(graph: Recorder, item: Any, reader: str | None = None) -> Edge:
    """The edge of a Value, a list with Values in it, or a constant. Errors name `reader`."""
    if isinstance(item, Value):
        return item._edge_in(graph, reader)
    if type(item) is np.ndarray:
        return graph._constant(item)
    item = mapped(run_time, item)
    return lift(graph, tensor(item), reader) if is_traced(item) else graph._constant(static(item))


def emit(op: Operator, inputs: Sequence[Any], **attrs: Any) -> Any:
    """Adds a node, and returns its Values. One input at least is a Value; None is an absent one."""
    graph = graph_of(*inputs)
    edges = graph._emit(op, [None if x is None else lift(graph, x) for x in inputs], attrs)
    arrays = [array_of(graph, edge) for edge in edges]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def run_loop(ufunc: np.ufunc, *inputs: Any) -> Any:
    """Adds a ufunc's node, on inputs that have exactly the dtypes of one of its loops."""
    return emit(ufunc_operator(ufunc), inputs)


def weak_type(item: Any) -> type | None:
    """int, float or complex if NumPy promotes the item as a Python number, and else None."""
    kind = item.__class__ if type(item) in _POSING_NUMBERS else type(item)
    return kind if kind in _WEAK_TYPES else None


def tensor(item: Any) -> Any:
    """As np.asarray: a TensorValue, or a real array."""
    if isinstance(item, TensorValue):
        return item
    if type(item) is np.ndarray:
        dtype = tensor_dtype(item.dtype)
        return item if dtype is item.dtype else item.astype(dtype, copy=False)
    item = mapped(run_time, item)
    if type(item) is NumberValue:
        return ScalarValue(item._graph, item._edge)
    if type(item) is Value:
        raise GraphError(OBJECT_ADVICE)
    if is_traced(item):
        return _from_nested(item, None)
    if has_own_arithmetic(item):
        raise GraphError(f"a {type(item).__name__} has its own arithmetic; pass a plain array")
    array = np.asarray(static(item))
    if array.dtype.hasobject and type(item) is int:
        raise GraphError(f"the Python int {item} doesn't fit int64; make it a float")
    return tensor(array)


def with_rank(item: Any, rank: int) -> Any:
    """The item as a tensor, with leading axes of size 1 added to reach this rank."""
    item = tensor(item)
    return item[(None,) * (rank - item.ndim)] if rank > item.ndim else item


def promotable(item: Any) -> Any:
    """As `tensor`, but a Python number stays one, since NumPy promotes it differently."""
    return item if weak_type(item) else tensor(item)


def example(item: Any) -> Any:
    """A real one-element array or number of the item's dtype and rank, to try NumPy on."""
    if kind := weak_type(item):
        return kind(1)
    item = tensor(item)
    return np.array(1, item.dtype, ndmin=1 if (shape := item.shape) is None else len(shape))


def sizes(item: Any) -> Sizes:
    return fixed_sizes(item.shape)


def size_of(a: Any, axis: Any = None) -> Any:
    """As np.size: an int, a Size, or a run-time number if it depends on data."""
    a = tensor(a)
    size = a.size if axis is None else a.shape[axis]
    if type(size) in (int, Size):
        return size
    return (emit(SIZE, [a]) if axis is None else emit(SHAPE, [a], start=0, end=None)[axis]).item()


def integers(values: Any) -> Array:
    values = static(values)
    return np.array([*map(operator.index, values if np.iterable(values) else [values])], INT64)


def as_size(item: Any) -> int:
    """As operator.index, but an open size stays open."""
    return item if type(item) is int or type(item) is Size else operator.index(static(item))


def as_sizes(shape: Any) -> Sizes:
    """A shape that was given as one integer or as several."""
    if type(shape) not in (tuple, list):
        shape = [shape] if type(shape) is Size else static(shape)
    return tuple(map(as_size, shape if np.iterable(shape) else [shape]))


def cast(item: Any, dtype: Any) -> Any:
    """As astype. It may return `item` itself."""
    item, dtype = tensor(item), tensor_dtype(dtype)
    if item.dtype == dtype:
        return item
    return emit(CAST, [item], to=dtype) if is_traced(item) else item.astype(dtype)


def packed(item: Any, dtype: DType) -> Any:
    """Converts as `array[...] = item` does: a number too large for an integer dtype raises."""
    if type(item) in _WEAK_TYPES and -_FLOAT16_MAX <= item.real <= _FLOAT16_MAX and not item.imag:
        return np.array(item, dtype)  # it overflows no float, so there is no warning to silence
    if not is_traced(item := mapped(run_time, item)):
        with np.errstate(over="ignore"):
            return np.array(static(item), dtype)
    if type(item) in (list, tuple):
        return _from_nested(item, dtype)
    is_number, value = type(item) is NumberValue, tensor(item)
    kind = value.dtype.kind
    if is_number and kind == "c" and dtype.kind not in "bc":
        raise GraphError(f"a Python complex can't become {dtype}; take its .real")
    # NumPy checks its own scalars only on their way into a signed integer.
    if dtype.kind in ("iu" if is_number else "i" * (type(item) is ScalarValue)) and kind in "iuf":
        if kind == "f":
            value = run_loop(_numbers.to_int, cast(value, FLOAT64))
        if not np.can_cast(value.dtype, dtype):
            limits = np.iinfo(dtype)
            lowest = 0 if kind == "u" else limits.min
            bounds = np.int64(lowest), np.int64(min(limits.max, np.iinfo(INT64).max))
            value = run_loop(_numbers.in_range, cast(value, INT64), *bounds)
    elif is_number and kind == "i" and dtype.kind in "fc":
        value = cast(value, FLOAT64)
    return cast(value, dtype)


def converted(item: Any, dtype: DType) -> Any:
    """An operand in the dtype that promotion chose."""
    return packed(item, dtype) if weak_type(item) else cast(item, dtype)


def _nested_shape(item: Any) -> Sizes:
    if type(item) not in (list, tuple):
        return sizes(tensor(item))
    shapes = [*map(_nested_shape, item)]
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"the items have an inhomogeneous shape: {sorted({*shapes})}")
    return (len(item), *(shapes[0] if shapes else ()))


def zeros(graph: Recorder, shape: Sequence[int], dtype: DType) -> Any:
    """A new array of zeros. Its data is known, unless a size is open."""
    if not any_open(shape):
        return known(graph, np.zeros(shape, dtype))
    return emit(EXPAND, [np.zeros((), dtype), size_tensor(shape)])


def _from_nested(items: Any, dtype: DType | None) -> Any:
    """As np.array, for lists and tuples with Values in them."""
    if not isinstance(items, list | tuple):
        raise GraphError(f"a {type(items).__name__} of Values can't become an array")
    if dtype is None:
        dtype = np.result_type(*{tensor(leaf).dtype for leaf in leaves(items)})
    items = list(items)
    array = zeros(graph_of(items), _nested_shape(items), tensor_dtype(dtype))
    # Known items go first, while NumPy itself can still write them.
    for position, item in sorted(enumerate(items), key=lambda pair: is_traced(pair[1])):
        array[position, ...] = item
    return array


def check_broadcast(value: Any, shape: Any) -> Any:
    """The value of an assignment, without the leading axes that NumPy drops from it."""
    if value.shape is None or shape is None:
        return value
    spare = value.ndim - len(shape)
    if spare > 0 and value.shape[:spare] == (1,) * spare:
        value = value.reshape(value.shape[spare:])
    if not rules.broadcasts_into(value.shape, shape):
        raise ValueError(f"could not broadcast shape {value.shape} into shape {shape}")
    return value


def assign(target: Any, value: Any) -> None:
    """target[...] = value."""
    check_target(target)
    value = check_broadcast(packed(value, target.dtype), target.shape)
    if not (is_static(target.shape) and is_static(value.shape)):
        value = run_loop(_ufuncs.where, np.True_, value, target)  # stretches it at run time
        run_loop(_ufuncs.written_size, emit(SIZE, [value]), emit(SIZE, [target]))
    target._write(lift(target._graph, value))
