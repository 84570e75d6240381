"""Errors of NumPy's and Python's operations that traced code catches, or asks np.errstate for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ge_core.graph.ir import Dag
from ge_core.graph.types import INT64
from ge_core.ops.control import switch_node
from ge_core.ops.custom import PYTHON_CALL, PythonCall
from ge_core.tracing.bodies import close
from ge_core.tracing.nesting import leaves
from ge_core.tracing.python import stops
from ge_core.tracing.python.state import Thrown, Tracer, primitive
from ge_core.tracing.value import NumberValue, TensorValue

_CATEGORIES = ("divide", "over", "under", "invalid")
Settings = tuple[tuple[str, str], ...]


def settings(t: Tracer) -> dict[str, Any]:
    """What the np.errstate blocks around the present instruction have set."""
    state = t.force(t.ambient["errstate"])
    return {} if state is None else dict(state[1])


@primitive
def enter_errstate(t: Tracer, errstate: Any) -> None:
    given = {name: getattr(errstate, f"_{name}") or errstate._all for name in _CATEGORIES}
    now = settings(t) | {name: mode for name, mode in given.items() if mode}
    t.heap.touch(t.ambient)["errstate"] = t.ambient["errstate"], tuple(now.items())


@primitive
def exit_errstate(t: Tracer, *details: Any) -> None:
    t.heap.touch(t.ambient)["errstate"] = t.force(t.ambient["errstate"])[0]


def _call_under(state: Mapping[str, Any], function: Any, args: Any, kwargs: Any) -> Any:
    writable = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    with np.errstate(
        **{name: "raise" if state.get(name) == "raise" else "ignore" for name in _CATEGORIES}  # type: ignore[arg-type]
    ):
        return function(*writable, **kwargs)


def _error_of(*call: Any) -> Exception | None:
    try:
        _call_under(*call)
    except Exception as error:
        return error
    return None


def _is_suspect(result: Any, state: Mapping[str, Any]) -> Any:
    """Whether the operation may have raised a flag. Integers don't show it."""
    suspect: Any = np.False_
    for value in leaves(result):
        if isinstance(value, TensorValue) and value.dtype.kind in "iu":
            return np.True_
        if isinstance(value, TensorValue) and value.dtype.kind in "fc":
            is_odd = ~np.isfinite(value)
            if state.get("under") == "raise":
                is_odd = is_odd | (abs(value) < np.finfo(value.dtype).tiny)
            suspect = suspect | np.any(is_odd)
    return suspect


def with_float_checks(
    t: Tracer, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[], Any]
) -> Any:
    """Traces `run`, and adds a check for an np.errstate that says "raise".

    Kernels keep no floating-point flags. So if a result looks suspect, NumPy does the work again at
    run time, and may raise.
    """
    state, graph = settings(t), t.graph
    if "raise" not in state.values():
        return run()
    call = functools.partial(_call_under, state)
    kernel, inputs = stops.kernel_of(t, call, (function, tuple(args), t.heap.made({**kwargs})))
    result = run()
    if (suspect := _is_suspect(result, state)) is not np.False_:
        with graph._scope(body := Dag()):
            graph._add(PythonCall(kernel, inputs, f"errstate#{t.node_count}", PYTHON_CALL))
        selector = graph._constant(suspect) if suspect is np.True_ else suspect._edge_in(graph)
        branches = [(x, close(graph, x, [])) for x in (body, Dag())]
        graph._add(switch_node(selector, branches, f"errstate#{t.node_count}"))
    return result


def raise_if_it_would(
    t: Tracer, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[], Any]
) -> None:
    """Forks into a path for each exception that this operation has raised in earlier calls, inside
    a `try`, and one on which it succeeds."""
    kinds, graph = t.lessons.failures[t.site], t.graph

    def selector() -> Any:
        with t.side() as side:
            run()
        bodies = [side.dag, *(Dag() for _ in kinds)]
        answers = (graph._constant(np.array(i, INT64)) for i in range(len(bodies)))
        branches = [
            (x, close(graph, x, [answer])) for x, answer in zip(bodies, answers, strict=True)
        ]
        node = switch_node(graph._constant(np.True_), branches, f"try#{t.node_count}")
        node.attrs = {"catches": kinds}
        return NumberValue(graph, graph._add(node)[0])

    answer = t.decide(key := (raise_if_it_would, t.site), selector, len(kinds) + 1)
    t.facts = {other: x for other, x in t.facts.items() if other != key}  # a loop may come again
    if answer:
        call = function, tuple(args), t.heap.made({**kwargs})
        error_of = functools.partial(_error_of, settings(t))
        raise Thrown(stops.computed_object(t, kinds[answer - 1], error_of, *call))
