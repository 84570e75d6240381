"""Calls of a function of ge.compile inside a Graph, whose runs check no guards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core.core._reads import Check
from ge_core.errors import GraphError
from ge_core.graph.types import widest
from ge_core.tracing.carried import Type, leaves_of, rebuilt
from ge_core.tracing.nesting import is_traced, leaves, mapped, static
from ge_core.tracing.trace import run_traced
from ge_core.tracing.value import ArrayValue, NumberValue

_TRIAL_SIZES = (2, 3)  # in place of open ones, to see which sizes of the results follow them


def _as_given(kind: type, array: Any) -> Any:
    return array if kind is ArrayValue else array.item() if kind is NumberValue else array[()]


def _example(value: Any, size: int) -> Any:
    shape = [n if type(n) is int else size for n in value._edge.dims]
    return _as_given(type(value), np.ones(shape, value._edge.dtype))


def _with(arguments: Any, values: Sequence[Any]) -> Any:
    """The arguments, with these in place of the Values that depend on an input."""
    rest = iter(values)
    return mapped(lambda leaf: next(rest) if is_traced(leaf) else static(leaf), arguments)


def add_to_graph(graph: Any, executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Inlines it if it reads no data from outside. Otherwise a Python kernel calls it."""
    values = [leaf for leaf in leaves(args, kwargs) if is_traced(leaf)]
    if any(value._edge.shape is None or value._edge.dtype.hasobject for value in values):
        raise GraphError("in a Graph, a function of ge.compile takes tensors of known rank")
    examples = [_with((args, kwargs), [_example(x, size) for x in values]) for size in _TRIAL_SIZES]
    traced = executor._traced(*examples[0])
    if (trace := traced.make_trace(None)).writes:
        raise GraphError("a Graph can't hold a function that writes; call it plainly")
    reads_data = any(
        step[3] in (Check.EQUAL, Check.FROZEN, Check.INPUT) for step in traced.guards.steps
    )
    if not (reads_data or trace.may_retry):
        return run_traced(graph, executor._function, args, kwargs)
    results = [executor(*given, **named) for given, named in examples]
    pairs = [[*map(Type.of, pair)] for pair in zip(*map(leaves_of, results), strict=True)]
    types = [a._replace(shape=widest(a.shape, b.shape)) for a, b in pairs]
    kinds, model = (
        [*map(type, values)],
        mapped(lambda x: ... if is_traced(x) else static(x), (args, kwargs)),
    )

    def kernel(*arrays: Any) -> list[Any]:
        rest = map(_as_given, kinds, arrays)
        given, named = mapped(lambda x: next(rest) if x is ... else x, model)
        return leaves_of(executor(*given, **named))

    outputs = graph.call(kernel, *values, like=[(x.dtype, x.shape) for x in types])
    return rebuilt(
        results[0], (x.value_of(graph, y._current()) for x, y in zip(types, outputs, strict=True))
    )
