"""Traces a function for one row, as a loop over the batch. compiler/batching.py does the rest."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ge_core.core._parts import Part, part_of
from ge_core.errors import BatchError, Refusal, WritesInBody
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.types import INT64, describe
from ge_core.ops.control import NO_LIMIT, loop_node
from ge_core.ops.layout import MOVE_AXIS
from ge_core.tracing import windows
from ge_core.tracing.bodies import close
from ge_core.tracing.carried import Type, leaves_of, rebuilt
from ge_core.tracing.functions.operands import assign, lift
from ge_core.tracing.graph import Graph
from ge_core.tracing.nesting import sequence_like
from ge_core.tracing.python.reach import check_sees_no_write
from ge_core.tracing.python.state import Dead
from ge_core.tracing.recorder import CURRENT
from ge_core.tracing.trace import run_traced
from ge_core.tracing.value import ArrayValue, ScalarValue, TensorValue, Value, array_of

Function = Callable[..., Any]
_SHARED_WRITE = (
    "all the rows of a batch share what this writes to; pass each row its own as a mapped array, "
    "or return the new value"
)


class Axes(NamedTuple):
    """ge.vmap's in_axes and out_axes."""

    of_arguments: Any
    of_result: Any


def checked_axes(axes: Any, what: str) -> Any:
    if isinstance(axes, tuple | list):
        return tuple(checked_axes(axis, what) for axis in axes)
    if isinstance(axes, dict):
        return {key: checked_axes(axis, what) for key, axis in axes.items()}
    if not (axes is None or isinstance(axes, int | np.integer)) or isinstance(axes, bool):
        raise TypeError(f"{what} holds integers and None, not {axes!r}")
    return None if axes is None else operator.index(axes)


def _each_leaf(visit: Callable[[Any, Any, str], Any], item: Any, axes: Any, name: str) -> Any:
    """A copy of the nesting, with `visit(leaf, axis, name)` for each leaf that has an axis."""
    part, is_nested = part_of(item), isinstance(axes, tuple | dict)
    if part == Part.MAPPING and (not is_nested or (type(axes) is dict and {*axes} == {*item})):
        return {
            key: _each_leaf(visit, x, axes[key] if is_nested else axes, f"{name}[{key!r}]")
            for key, x in item.items()
        }
    if part == Part.SEQUENCE and (
        not is_nested or (type(axes) is tuple and len(axes) == len(item))
    ):
        parts = (
            _each_leaf(visit, x, axes[i] if is_nested else axes, f"{name}[{i}]")
            for i, x in enumerate(item)
        )
        return sequence_like(item, parts)
    if is_nested:
        raise BatchError(f"the axes {axes} aren't nested as {name} is")
    return visit(item, axes, name) if leaves_of(item) else item


def _check_axis(axis: int, edge: Edge, name: str, more: int = 0) -> None:
    if edge.shape is not None and not -len(edge.shape) - more <= axis < len(edge.shape) + more:
        found = describe(edge.dtype, edge.shape)
        raise BatchError(f"{name} has no axis {axis} for the batch: it is {found}")


class _Mapped(NamedTuple):
    """An array that is cut into rows."""

    name: str
    array: Any
    axis: int
    stack: Edge  # with that axis first
    row: Edge
    value: Any  # of the row


class _Rows:
    """The loop that is being traced."""

    def __init__(self, graph: Graph, advice: str) -> None:
        """`advice` ends the error for an argument that isn't an array."""
        self._graph, self._body, self._advice = graph, Dag(), advice
        self._mapped: list[_Mapped] = []
        self._results: list[tuple[Type, Edge, int | None, str]] = []  # with axes and names

    def _moved(self, edge: Edge, axis: int, back: bool) -> Edge:
        attrs = {"axis": axis, "back": back}
        return self._graph._emit(MOVE_AXIS, [edge], attrs)[0] if axis else edge

    def cut(self, item: Any, axes: Any, name: str) -> Any:
        """An argument as one row gets it."""
        return item if axes is None else _each_leaf(self._row_of, item, axes, name)

    def _row_of(self, array: Any, axis: int | None, name: str) -> Any:
        if axis is None:
            return array
        if not (isinstance(array, TensorValue) or type(array) is np.ndarray):
            what = "a Python object" if type(array) is Value else f"a {array.__class__.__name__}"
            raise BatchError(f"{name} is {what}, which has no rows{self._advice}")
        _check_axis(axis, edge := lift(self._graph, array), name)
        stack = self._moved(edge, axis, back=False)
        for other in self._mapped[:1]:
            sizes = [x.shape and x.shape[0] for x in (stack, other.stack)]
            if all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]:
                raise BatchError(f"{name} has {sizes[0]} rows, but {other.name} has {sizes[1]}")
        row = Edge(stack.dtype, stack.shape and stack.shape[1:])
        owner = array._owner() if type(array) is ArrayValue else "a read-only array"
        with self._graph._scope(self._body):
            kind = ScalarValue if row.shape == () else ArrayValue
            value = Type(kind, row.dtype, row.shape).value_of(self._graph, row, owner)
        self._mapped.append(_Mapped(name, array, axis, stack, row, value))
        return value

    def _check_apart(self, written: Sequence[_Mapped]) -> None:
        """Under ge.compile a row may write to its own arguments, if no other row would see that."""
        arrays = [x for x in self._mapped if type(x.array) is ArrayValue]
        for x in written:
            buffer = x.array._buffer
            is_mapped_twice = any(y is not x and y.array._buffer.may_alias(buffer) for y in arrays)
            repeats = x.array._window is not None and windows.may_repeat(x.array._traced_window())
            if is_mapped_twice or repeats or self._reads_view_of(buffer.read_all()):
                raise Refusal(
                    f"{x.name} is written, and may share memory with what other rows read"
                )

    def _reads_view_of(self, whole: Edge) -> bool:
        views = {whole}
        for node in (node for dag in self._graph._scopes for node in dag.nodes):
            if node.op.views is not None and node.inputs[0] in views:
                views.update(node.outputs)
        used = (edge for node in self._body.nodes for edge in node.operands)
        return not views.isdisjoint([*used, *(edge for _, edge, _, _ in self._results)])

    def _hoist(self, edge: Edge, name: str) -> None:
        """Moves the nodes that make a value out of the loop, if it is the same for all rows."""
        needed, nodes = {edge}, []
        for node in reversed(self._body.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.operands, node.after)
                nodes.append(node)
        if any(x.row in needed for x in self._mapped) or any(x.op.has_effects for x in nodes):
            raise BatchError(f"{name} differs by row, so its axis can't be None")
        self._body.nodes = [node for node in self._body.nodes if node not in nodes]
        self._graph._dag.nodes += reversed(nodes)

    def _add_loop(self, outputs: Sequence[Edge]) -> Sequence[Edge]:
        """Ends the body with these results, and gives their stacks."""
        graph, body, always = self._graph, self._body, lift(self._graph, True)
        rows = [Edge(INT64, ()), *(x.row for x in self._mapped)]
        body.inputs = {str(position): edge for position, edge in enumerate(rows)}
        captures = close(graph, body, [always, *outputs])
        limit, stacks = lift(graph, np.int64(NO_LIMIT)), [x.stack for x in self._mapped]
        loop = loop_node(limit, always, [], stacks, body, captures, f"vmap#{len(graph._dag.nodes)}")
        loop.is_over_rows = loop.wants_batching = True
        return graph._add(loop)

    def run(self, function: Function, args: Any, kwargs: Any, out_axes: Any) -> Any:
        """Traces the function on arguments that have been cut, and stacks its results."""
        graph = self._graph
        if not self._mapped:
            raise BatchError("a batch needs at least one array with an axis to map")
        found, tracer = self._results, graph._tracer
        first_given = len(tracer.given_to_kernels) if tracer else 0

        def note(leaf: Any, axis: int | None, name: str) -> Any:
            if (kind := Type.of(leaf)).dtype.hasobject:
                raise Refusal(
                    f"{name} is a Python object, which can't be stacked; only tensors can"
                )
            found.append((kind, lift(graph, leaf), axis, name))
            _check_axis(axis or 0, found[-1][1], name, more=1)
            return leaf

        try:
            with graph._scope(self._body):
                model = run_traced(graph, function, args, kwargs)
                _each_leaf(note, model, out_axes, "the result")
                arrays = (x for x in self._mapped if type(x.value) is ArrayValue)
                written = [x for x in arrays if x.value._buffer.is_written]
                new_rows = [lift(graph, x.value) for x in written]
        except WritesInBody:
            raise Refusal(_SHARED_WRITE) from None
        except Dead:  # it ends in a node that raises
            self._add_loop([])
            raise
        self._check_apart(written)
        for _, edge, axis, name in found:
            if axis is None:
                self._hoist(edge, name)
        mapped = [edge for _, edge, axis, _ in found if axis is not None]
        stacks = iter(self._add_loop([*new_rows, *mapped]))
        for x in written:
            assign(x.array, self._unstacked(stacks, x.axis))
        if written and tracer:  # in a plain loop, each row's kernels would see the rows before
            check_sees_no_write(tracer, tracer.given_to_kernels[first_given:], "a call in this row")
        leaves = (
            kind.value_of(graph, edge) if axis is None else self._unstacked(stacks, axis)
            for kind, edge, axis, _ in found
        )
        return rebuilt(model, leaves)

    def _unstacked(self, stacks: Iterator[Edge], axis: int) -> Any:
        return array_of(self._graph, self._moved(next(stacks), axis, back=True))


def map_rows(function: Function, arguments: Mapping[str, Any]) -> Any:
    """Maps the first axis of all the arguments, which errors call by these names."""
    rows = _Rows(CURRENT.get(), "; stack the rows in one array")
    return rows.run(function, [rows.cut(x, 0, name) for name, x in arguments.items()], {}, 0)


def over_rows(function: Function, axes: Axes, names: Sequence[str], static: Set[str]) -> Function:
    """What ge.vmap traces. `names` are those of the function's first parameters."""
    in_axes, is_listed = axes.of_arguments, type(axes.of_arguments) is tuple

    def mapped(*args: Any, **kwargs: Any) -> Any:
        rows = _Rows(CURRENT.get(), "; stack the rows in one array, or give it the axis None")
        labels = [*names, *(f"args[{i}]" for i in range(len(names), len(args)))]
        given = in_axes if is_listed else [in_axes] * len(args)
        # As in JAX, a keyword argument has the axis 0. But here in_axes may reach it, too.
        by_name = dict(zip(names[len(args) :], given[len(args) :], strict=False))
        if len(given) != len(args) + len(by_name):
            raise BatchError(f"in_axes has {len(given)} entries, for {len(args)} arguments")

        def cut(item: Any, axis: Any, name: str) -> Any:
            return rows.cut(item, None if name in static else axis, name)

        row_args = [*map(cut, args, given, labels)]
        row_kwargs = {name: cut(x, by_name.get(name, 0), name) for name, x in kwargs.items()}
        return rows.run(function, row_args, row_kwargs, axes.of_result)

    return partial(mapped)  # which has no line of ours for an error to cite
