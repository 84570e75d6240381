"""Runs a function on Values, for code that adds to a graph which is already being built."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ge_core import forks, tuning
from ge_core.core._parts import Part, part_of
from ge_core.errors import GraphError, Refusal, WritesInBody
from ge_core.graph.source import Source, current_source, located
from ge_core.tracing.carried import Type, aligned, rebuilt
from ge_core.tracing.graph import Graph
from ge_core.tracing.nesting import leaves, sequence_like
from ge_core.tracing.python import heap, shadows, writes
from ge_core.tracing.python.lessons import Lessons
from ge_core.tracing.python.machine import Machine
from ge_core.tracing.python.outside import Unread
from ge_core.tracing.python.slots import select
from ge_core.tracing.python.state import Choice, Tracer
from ge_core.tracing.recorder import CURRENT
from ge_core.tracing.value import Value, array_of


def graph_for(operands: Any) -> Graph | None:
    """The graph of the traced Values among the operands, or else the graph being traced."""
    traced = (x.graph for x in leaves(operands) if isinstance(x, Value) and x._data() is None)
    return next(traced, None) or CURRENT.get()  # type: ignore[no-any-return]


def definition_of(function: Any) -> Source | None:
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    return None if code is None else Source(code.co_filename, code.co_firstlineno)


@contextmanager
def tracing(graph: Graph, tracer: Tracer) -> Iterator[None]:
    graph._tracer, graph._is_tracing, token = tracer, True, CURRENT.set(graph)
    try:
        yield
    finally:
        CURRENT.reset(token)
        graph._tracer = graph._first_refusal = None
        graph._is_tracing = False
        graph._windows.clear()
        tracer.forget()


def _given(t: Tracer, item: Any) -> Any:
    """An operand from code that isn't traced."""
    part = part_of(item)
    if t.heap.birth(item) or id(item) in t.outside.shadows:
        return item
    if part == Part.MAPPING:
        return t.heap.made({key: _given(t, x) for key, x in item.items()})
    if part == Part.SEQUENCE:
        items = sequence_like(item, [_given(t, x) for x in item])
        return t.heap.made(items) if type(items) is list else items
    return t.outside.adopt_constant(item, False) if part == Part.ARRAY else item


def _selected(t: Tracer, selector: Any, *options: Any) -> Any:
    kind = functools.reduce(lambda a, b: a.joined(b, "a result"), map(Type.of, options))
    if kind.dtype.hasobject or any(Type.of(option).shape != kind.shape for option in options):
        raise Refusal("a result of a branch, a loop body or a row must have one shape on all paths")
    arrays = [array_of(t.graph, kind.edge_of(t.graph, option)) for option in options]
    return kind.value_of(t.graph, select(selector, arrays)._edge_in(t.graph))


def _plain(t: Tracer, item: Any) -> Any:
    """A result for code that isn't traced. Types that differ by path are joined, as in ge.cond."""
    if type(item) is Unread:
        return _plain(t, item.read())
    if type(item) is Choice:
        model, *_ = options = [_plain(t, option) for option in item.options]
        rows = [aligned(model, option, "the results on all paths") for option in options]
        return rebuilt(model, (_selected(t, item.selector, *x) for x in zip(*rows, strict=True)))
    if type(item) in (list, dict):
        item = heap.contents(shadows.opened(t, item))
    if part_of(item) == Part.MAPPING:
        return {key: _plain(t, x) for key, x in item.items()}
    return (
        sequence_like(item, [_plain(t, x) for x in item])
        if part_of(item) == Part.SEQUENCE
        else item
    )


def _run(t: Tracer, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    graph, writes_before = t.graph, t.outside.write_counts[True]
    result = _plain(t, t.run(function, _given(t, tuple(args)), _given(t, dict(kwargs))))
    is_in_body = graph._dag is not graph._scopes[0] and graph._dag not in graph._loans
    if is_in_body and t.outside.write_counts[True] != writes_before:
        raise WritesInBody("the body of ge.cond or ge.scan can't write here; use `if` or `for`")
    return result


_changing_limit = forks.new_lock()


def _raise_recursion_limit(frames: int) -> None:
    with _changing_limit:  # the limit is the process's, and other threads may be tracing
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)


@contextmanager
def _room_on_stack(graph: Graph) -> Iterator[None]:
    """Bodies may nest deeper than Python's usual limit has room for, with the tracer's frames."""
    more = tuning.FRAMES_PER_BODY * (len(graph._scopes) > tuning.NESTED_BRANCHES)
    if more:
        _raise_recursion_limit(more)
    try:
        yield
    finally:
        if more:
            _raise_recursion_limit(-more)


def run_traced(
    graph: Graph, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        if graph._tracer is not None:
            with _room_on_stack(graph):
                return _run(graph._tracer, function, args, kwargs)
        t = Machine(graph, Lessons(), can_retrace=False, fallback=False)
        t.outer_source = current_source()
        with tracing(graph, t):
            result = _run(t, t.outside.adopt_constant(function, False), args, kwargs)
            writes.apply_side_effects(t)
            return result
    except GraphError as error:
        raise located(error, definition_of(function)) from error.__cause__
