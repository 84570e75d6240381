"""Nodes that end a path: by raising, or by showing that the function needs another trace."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from ge_core.core._parts import Result
from ge_core.core._reads import Check, are_alike
from ge_core.errors import GraphError, Refusal
from ge_core.graph.edge import Edge
from ge_core.graph.types import INT64
from ge_core.ops.custom import PYTHON_CALL, PythonCall, TensorCall, python_tensor_call
from ge_core.tracing.functions.numbers import as_number
from ge_core.tracing.functions.operands import tensor
from ge_core.tracing.open_sizes import SizeValue
from ge_core.tracing.python import kinds
from ge_core.tracing.python.lessons import Surprise
from ge_core.tracing.python.state import Dead, Tracer
from ge_core.tracing.python.templates import Templates, Use, realised
from ge_core.tracing.value import ArrayValue, NumberValue, ObjectValue, ScalarValue, Value

# A call that is dropped if nothing reads its result, such as one that formats text for a `print`.
_PURE_CALL = replace(PYTHON_CALL, name="object", has_effects=False)
_STOP = replace(PYTHON_CALL, name="raise", never_returns=True)
_INDEX_CALL = replace(python_tensor_call([(INT64, ())]), has_effects=False, made_by=None)


def _call_with(function: Callable[..., Any], arguments: Result, *inputs: Any) -> Any:
    return function(*arguments.build(inputs))


def kernel_of(t: Tracer, function: Callable[..., Any], items: Any) -> tuple[Any, list[Edge]]:
    templates = Templates(t, Use.KERNEL)
    arguments = Result(*templates.of(tuple(items)))
    return functools.partial(_call_with, function, arguments), templates.edges


def computed_object(t: Tracer, kind: type, function: Callable[..., Any], *items: Any) -> Value:
    """A Value for `function(*items)`, which runs in each call and has no effects."""
    node = PythonCall(*kernel_of(t, function, items), t.graph._dag.name_for(_PURE_CALL), _PURE_CALL)
    return ObjectValue(t.graph, t.graph._add(node)[0], kind)


def add_stop(t: Tracer, function: Callable[..., Any], *items: Any) -> None:
    """Adds a node for `function(*items)`, which raises."""
    t.graph._add(PythonCall(*kernel_of(t, function, items), t.graph._dag.name_for(_STOP), _STOP))
    t.has_stops = True


def stop(t: Tracer, function: Callable[..., Any], *items: Any) -> NoReturn:
    add_stop(t, function, *items)
    raise Dead


def _raise(exception: BaseException) -> NoReturn:
    raise exception


def stop_by_raising(t: Tracer, exception: Any) -> NoReturn:
    stop(t, _raise, exception)


def realised_exception(t: Tracer, exception: BaseException) -> BaseException:
    """The exception with real data in it, to raise while tracing. It is a Refusal if the exception
    holds run-time values."""
    parts = exception.args, tuple(vars(exception).values())
    is_plain = kinds.is_atom(parts) or exception.__traceback__ is not None
    return exception if is_plain else realised(t, exception, Refusal)


def stop_by_refusing(t: Tracer, error: GraphError) -> NoReturn:
    if learn := t.outside.way_round(error):
        _stop_to_learn(t, learn)
    stop(t, lambda: _raise(copy.copy(error)))


def _surprise(learn: Callable[..., object], *values: Any) -> NoReturn:
    raise Surprise(functools.partial(learn, *values))


def _stop_to_learn(t: Tracer, learn: Callable[..., object], *items: Any) -> NoReturn:
    t.has_surprises = True
    stop(t, functools.partial(_surprise, learn), *items)


def only_if_reached(t: Tracer, key: Hashable) -> None:
    """Ends the path unless some call has taken it, since it might lead to endlessly many more."""
    if key not in t.lessons.reached:
        t.check_can_retrace("the number of paths here depends on data")
        _stop_to_learn(t, functools.partial(t.lessons.reached.add, key))


def _position_among(cases: Sequence[Any], value: Any) -> int:
    return next((i for i, case in enumerate(cases) if are_alike(case, value)), len(cases))


def _selector(t: Tracer, value: Any, cases: Sequence[Any]) -> Any:
    if type(value) in (NumberValue, ScalarValue) and value._edge.dtype.kind in "biu":
        if len(cases) == 1:
            return as_number(tensor(value) == cases[0])
        index: Any = np.int64(len(cases))
        for position, case in enumerate(cases):
            index = np.where(tensor(value) == case, position, index)
        return as_number(index[()])
    kernel, edges = kernel_of(t, functools.partial(_position_among, cases), [value])
    node = TensorCall(kernel, edges, t.graph._dag.name_for(_INDEX_CALL), _INDEX_CALL, False)
    return NumberValue(t.graph, t.graph._add(node)[0])


def check_not_of_sizes(t: Tracer, value: Any) -> None:
    """Refuses a number that is made of open sizes, so that the function is traced again with fixed
    ones."""
    if t.graph._open_sizes is not None and t.graph._open_sizes.is_of_sizes(value):
        raise Refusal("this needs the value of a number that is made of open sizes")


def pinned(t: Tracer, value: Any, place: Hashable = None) -> Any:
    """The real value, for code that must have it. `place` tells an instruction's operands apart.

    An input is guarded. For anything else there is a path for each value that calls have had.
    """
    if type(value) is SizeValue:
        return int(value)
    if not isinstance(value, Value) or value._data() is not None:
        return value
    kind: Any = value.__class__
    edge = value._edge_in(t.graph)
    entry = t.outside.inputs.by_edge.get(edge)
    if entry is not None and type(value) in (NumberValue, ScalarValue):
        t.outside.guards[True].require(entry.route, Check.EQUAL, entry.real)
        return kind(entry.real)
    check_not_of_sizes(t, value)
    site = t.site, place, kind
    tried = t.memo.setdefault((pinned, edge, kind), {})
    cases = next((cases for cases in tried.values() if (edge, id(cases)) in t.facts), None)
    if cases is None:
        t.needs_unrolling()
        t.check_can_retrace(f"this needs the data of {value._text()}")
        cases = tried.setdefault(site, t.lessons.cases[site])
    count = len(cases)
    index = count and t.decide((edge, id(cases)), lambda: _selector(t, value, cases), count + 1)
    if index == count:
        _stop_to_learn(t, functools.partial(t.lessons.add_case, site), value)
    return cases[index].copy() if type(value) is ArrayValue else cases[index]
