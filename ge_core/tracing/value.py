"""Values: what a graph will compute. They hand every NumPy operation to their graph.

A tensor's Value poses as the ndarray, NumPy scalar or Python number that it stands for, so that
`isinstance` answers as it would on real data. To tell Values apart, this package uses `type()`.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from ge_core.errors import ForeignValueError, GraphError, NeedsData, Refusal, WritesInBody
from ge_core.graph.edge import Edge
from ge_core.graph.ir import OBJECT_ADVICE, Traced
from ge_core.graph.memory import UNBOUND, Binding, BufAttr, MemAttr, OptAttr, QueAttr
from ge_core.graph.sizes import Size
from ge_core.graph.source import RUNNING, is_library
from ge_core.graph.types import Array, DType, describe, is_static, known_size, read_only
from ge_core.graph.view import View
from ge_core.tracing.buffer import CLOSED_OVER, Buffer
from ge_core.tracing.recorder import CURRENT, EXPIRED, Recorder

STATIC_ADVICE = (
    "a run-time value can't be an axis, a size, a range or an index into a list; "
    "under ge.jit, name its argument in static_argnames"
)
_NUMBER_ADVICE = (
    "has no data until the graph is called, so it can't become a Python number; keep it as it is, "
    "or use .item() or .astype(). To fill an array, make that with like=, or use np.stack"
)
_ADVICE: dict[Any, str] = {
    bool: "has no data until the graph is called, so `if`, `while`, `and`, `or`, min() and max() "
    "can't test it; use np.where, &, |, np.minimum or np.maximum, ge.cond or ge.while_loop, "
    "or static_argnames",
    operator.index: f"has no data until the graph is called: {STATIC_ADVICE}. "
    "To index an array that tracing didn't reach, use np.take",
    format: "has no data until the graph is called; return it, and format the result",
    hash: "has no data until the graph is called, so it can't be a key; see static_argnames",
    np.asarray: "has no data until the graph is called, and this code needs a real array; make "
    "arrays with like= or np.stack, or run the code at each call with ge.call",
}
PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


@cache
def method(name: str) -> Callable[..., Any]:
    """A function that calls the method, or reads the attribute, of this name. It keys the rule."""

    def function(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(self, name)
        return found(*args, **kwargs) if callable(found) else found

    function.__name__, function.__module__ = f".{name}", "numpy.ndarray"
    return function


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: operands[0]._graph._apply(function, operands, {})


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(function), lambda self, other: self._graph._apply(function, (other, self), {})


def _needs_data(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(self: Value) -> Any:
        data = self._data()
        return self._refuse(function) if data is None else function(data)

    return convert


class Value(Traced):
    """A tensor or object that a graph will compute. Operators and NumPy functions add nodes."""

    __slots__ = ("__weakref__", "_edge", "_graph")

    def __init__(self, graph: Recorder, edge: Edge) -> None:
        self._graph = graph
        self._edge = edge

    @property
    def graph(self) -> Any:
        """The Graph that this Value belongs to."""
        return self._graph

    def _current(self) -> Edge:
        """The edge of the present contents. A write to an array gives it another edge."""
        return self._edge

    def _edge_in(self, graph: Recorder, reader: str | None = None) -> Edge:
        """The edge by which a new node of `graph` reads this Value. `reader` names that node."""
        if self._graph is graph:
            if (edge := self._current()) in graph._expired:
                raise Refusal(EXPIRED)
            return edge
        if (data := self._data()) is not None:
            return graph._constant(data)
        user = "" if reader is None else f"{reader!r} can't use it: "
        error = ForeignValueError(f"{user}{self._provenance()} belongs to another graph")
        error.graphs = graph, self._graph
        raise error

    def _provenance(self) -> str:
        dag = self._graph._dag
        edge = self._edge if self._graph._is_finished else self._current()
        inputs = (f"input {name!r}" for name, other in dag.inputs.items() if other is edge)
        nodes = (f"the result of {node}" for node in dag.nodes if edge in node.outputs)
        return next(inputs, None) or next(nodes, repr(self))

    def _data(self) -> Array | None:
        """The real array, or None if the contents depend on an input."""
        return None

    @property
    def _binding(self) -> Binding:
        return self._graph._dag.bound.get(self._edge_in(self._graph), UNBOUND)

    @_binding.setter
    def _binding(self, binding: Binding) -> None:
        self._graph._dag.bound[self._edge_in(self._graph)] = binding

    @property
    def mem(self) -> MemAttr:
        return self._binding.mem

    @property
    def que(self) -> QueAttr:
        return self._binding.que

    @property
    def buf(self) -> BufAttr:
        return self._binding.buf

    @property
    def opt(self) -> OptAttr:
        return self._binding.opt

    def _refuse(self, use: object) -> NoReturn:
        advice = _ADVICE.get(use, _NUMBER_ADVICE)
        raise self._graph._refusal(NeedsData(f"{self._text()} {advice}", self))

    def _text(self) -> str:
        return f"<Value {describe(self._edge.dtype, self._edge.shape)}>"

    def __repr__(self) -> str:
        if (data := self._data()) is not None:
            return repr(data)
        if self._graph._open_sizes is not None and self._graph._is_tracing:
            # With plain ints for sizes it may have data, and then another text.
            raise self._graph._refusal(GraphError("a Value has no text while sizes are open"))
        return self._text()

    def __getattr__(self, name: str) -> Any:
        if type(self) is Value and not name.startswith("_") and hasattr(np.ndarray, name):
            raise GraphError(f".{name}: {OBJECT_ADVICE}")
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if callable(getattr(self.__class__, name)):
            return partial(self._call_method, name)
        return self._call_method(name)

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._graph._apply(method(name), (self, *args), kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if how == "__call__" else getattr(ufunc, how)
        return self._graph._apply(function, inputs, kwargs)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return self._graph._apply(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._refuse(np.asarray)

    def __format__(self, spec: str) -> str:
        data = self._data()
        if data is None and (spec or self._graph._is_tracing):
            self._refuse(format)
        return repr(self) if data is None else format(data, spec)

    def __str__(self) -> str:
        return format(self)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    __bool__, __index__ = _needs_data(bool), _needs_data(operator.index)
    __float__, __int__, __complex__ = _needs_data(float), _needs_data(int), _needs_data(complex)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __neg__, __pos__ = _forward(operator.neg), _forward(operator.pos)
    __abs__, __invert__ = _forward(operator.abs), _forward(operator.invert)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __round__, __trunc__ = _forward(round), _forward(math.trunc)
    __floor__, __ceil__ = _forward(math.floor), _forward(math.ceil)
    __hash__ = object.__hash__


class ObjectValue(Value):
    """An object of a known class that a Python kernel makes, such as a traced number's text."""

    __slots__ = ("_kind",)

    def __init__(self, graph: Recorder, edge: Edge, kind: type) -> None:
        super().__init__(graph, edge)
        self._kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind


def _hash_unless_traced(self: Value) -> int:
    # In traced code, a dict lookup by this Value would silently miss the number's entry.
    return self._refuse(hash) if self._graph._is_tracing else object.__hash__(self)


class NumberValue(Value):
    """A Python bool, int, float or complex, which NumPy's promotion treats as weak."""

    __slots__ = ()
    __hash__ = _hash_unless_traced

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return PYTHON_TYPES[self._edge.dtype.kind]


def _plain(size: Any) -> Any:
    """An open size as an int. While its trace lasts, that pins it."""
    if type(size) is not Size:
        return size
    return int(size) if CURRENT.get() is not None else size.example


class TensorValue(Value):
    __slots__ = ()

    @property
    def dtype(self) -> DType:
        return self._edge.dtype

    @property
    def shape(self) -> Any:
        """Under ge.jit, a size that depends on data is a run-time number. Otherwise it is None."""
        shape = self._edge.shape
        if not self._graph._is_jit or (is_static(shape) and self._graph._open_sizes is None):
            return shape
        return self._for_reader(shape, is_static(shape), np.shape)

    def _for_reader(self, sizes: Any, is_known: bool, measure: Callable[..., Any]) -> Any:
        """This package's rules get Sizes, and None for a size that depends on data. Users get
        SizeValues and run-time numbers. Other libraries get ints and None."""
        module = sys._getframe(2).f_globals.get("__name__", "")
        if not is_library(module):
            return self._graph._shown(sizes) if is_known else _forward(measure)(self)
        if module.startswith("ge_core.") or sizes is None:
            return sizes
        return tuple(map(_plain, sizes)) if type(sizes) is tuple else _plain(sizes)

    @property
    def ndim(self) -> int:
        if (shape := self._edge.shape) is None:
            reason = f"the rank of {self!r} isn't known until the call"
            raise self._graph._refusal(GraphError(reason))
        return len(shape)

    @property
    def size(self) -> Any:
        size = None if self._edge.shape is None else known_size(self._edge.shape)
        return self._for_reader(size, size is not None, np.size) if self._graph._is_jit else size

    __getitem__ = _forward(operator.getitem)


class ScalarValue(TensorValue):
    """A NumPy scalar."""

    __slots__ = ()
    __hash__ = _hash_unless_traced
    __iter__ = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type


class ArrayValue(TensorValue):
    """An ndarray: a window on a buffer, which writes and views share."""

    __slots__ = ("_buffer", "_is_locked", "_version", "_window")

    def __init__(
        self,
        buffer: Buffer,
        dtype: DType,
        window: Array | View | None = None,
        is_locked: bool = False,
    ) -> None:
        """`window` is None for all of the buffer. While that is known, it is a real view."""
        self._graph = buffer.graph
        self._edge = Edge(dtype, buffer.shape if window is None else window.shape)
        self._buffer = buffer
        self._window: Any = window
        self._is_locked = is_locked  # whether this view is read-only, whatever the buffer is
        self._version: int | None = None  # of the buffer, when _edge was read from it

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def _data(self) -> Array | None:
        if self._window is None or not (buffer := self._buffer).is_known:
            return None
        data: Array = self._window
        return data if buffer.owner or buffer.is_local() else read_only(data)

    def _traced_window(self) -> View:
        """The window of an array whose buffer isn't known, or is known no longer."""
        if type(self._window) is np.ndarray:
            self._window = self._buffer.window_of(self._window)
        return self._window or self._buffer.whole()

    def _through(self, window: View, is_locked: bool = False) -> ArrayValue:
        """Another view of the same buffer."""
        return ArrayValue(self._buffer, self.dtype, window, is_locked or self._is_locked)

    def _current(self) -> Edge:
        version = self._buffer.version()
        if version != self._version:
            if self._window is None:
                self._edge = self._buffer.read_all()
            elif (data := self._data()) is None:
                self._edge = self._buffer.read(self._traced_window())
            else:
                self._edge = self._buffer.constant_of(data)
            self._version = version
        return self._edge

    def _owner(self) -> str:
        """If the array can't be written: what it is, in words for the error. Otherwise empty."""
        if not self._buffer.owner and not self._buffer.can_be_written_here():
            return "an array from outside this branch or loop body"
        return self._buffer.owner or ("a read-only view" if self._is_locked else "")

    def _check_writable(self) -> None:
        if self._buffer.before_write is not None:
            self._buffer.before_write()
        if what := self._owner():
            tracer = RUNNING.get()
            is_live = tracer is not None and tracer.is_live
            is_outside = what == CLOSED_OVER or what.startswith("its argument")
            advice = "use ge.compile, or " if is_outside and not is_live else ""
            is_for_body = not (self._buffer.owner or self._is_locked)
            kind = WritesInBody if is_live and is_for_body else Refusal
            raise kind(
                f"traced code can't write to {what}; {advice}write to a .copy() and return it"
            )

    def _prepare_write(self) -> None:
        self._check_writable()
        self._buffer.borrow()

    def _write(self, value: Edge) -> None:
        self._prepare_write()
        self._buffer.write(None if self._window is None else self._traced_window(), value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        data = self._data()
        if data is None:
            self._refuse(np.asarray)
        return np.array(self._buffer.lend(data), dtype, copy=copy)

    def __copy__(self) -> Any:
        return np.copy(self)

    def __len__(self) -> int:
        return int(self._length())

    def _length(self) -> int:
        """As len(), which would pin an open size."""
        if self.ndim == 0:
            raise TypeError("len() of unsized object")
        if not is_static(self.shape[:1]):
            reason = f"the length of {self!r} isn't known until the call; use np.size(x, 0)"
            raise self._graph._refusal(GraphError(reason))
        return self.shape[0]  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    __setitem__ = _forward(operator.setitem)
    __iadd__, __isub__ = _forward(operator.iadd), _forward(operator.isub)
    __imul__, __imatmul__ = _forward(operator.imul), _forward(operator.imatmul)
    __itruediv__, __ifloordiv__ = _forward(operator.itruediv), _forward(operator.ifloordiv)
    __imod__, __ipow__ = _forward(operator.imod), _forward(operator.ipow)
    __ilshift__, __irshift__ = _forward(operator.ilshift), _forward(operator.irshift)
    __iand__, __ior__ = _forward(operator.iand), _forward(operator.ior)
    __ixor__ = _forward(operator.ixor)


def array_of(graph: Recorder, edge: Edge, in_c_order: bool = True, owner: str = "") -> ArrayValue:
    """A Value of the edge's tensor, with a new buffer. The options are the Buffer's."""
    in_c_order = in_c_order or (edge.shape is not None and len(edge.shape) <= 1)
    return ArrayValue(Buffer(graph, edge, in_c_order, owner), edge.dtype)


def value_of(graph: Recorder, edge: Edge, owner: str = "") -> Value:
    """A Value of the edge's Python object or tensor."""
    return Value(graph, edge) if edge.dtype.hasobject else array_of(graph, edge, True, owner)
