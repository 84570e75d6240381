"""Calls of functions whose code isn't traced: NumPy's, and whatever else is written in C.

Such a call becomes nodes if it has a rule. It runs while tracing if that gives what every call
would get. Otherwise it runs as a Python kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ge_core import tuning
from ge_core.errors import (
    ForeignValueError,
    GraphError,
    GraphIndexError,
    GraphValueError,
    NeedsData,
    NestingError,
    Refusal,
)
from ge_core.graph.edge import Edge
from ge_core.graph.types import describe
from ge_core.tracing.dispatch import name_of
from ge_core.tracing.functions.joining import INDEX_TRICKS
from ge_core.tracing.nesting import is_traced, leaves, mapped
from ge_core.tracing.python import checks, kernels, kinds, shadows, stops, writes
from ge_core.tracing.python.exposure import Exposure, received
from ge_core.tracing.python.inputs import Input
from ge_core.tracing.python.lessons import Restart
from ge_core.tracing.python.state import LAZY, NO_KEYWORDS, Tracer
from ge_core.tracing.python.templates import realised
from ge_core.tracing.value import NumberValue, ScalarValue, Value

Arguments = Sequence[Any]
Keywords = Mapping[str, Any]
_RANDOM_ADVICE = (
    "random numbers drawn while tracing would be the same at every call; use ge.compile, or "
    "draw them outside and pass them in, or draw them with ge.call"
)


def _sources(t: Tracer, values: Iterable[Value]) -> list[Input] | None:
    """The inputs that these are made from, or None if they also depend on a kernel or a loop."""
    makers = {edge: node for dag in t.graph._scopes for node in dag.nodes for edge in node.outputs}
    pending, found = [value._edge_in(t.graph) for value in values], list[Input]()
    seen = set[Edge]()
    for edge in pending:
        if edge.is_constant or edge in seen:
            continue
        seen.add(edge)
        if (entry := t.outside.inputs.by_edge.get(edge)) is not None:
            found.append(entry)
        elif edge not in makers or makers[edge].op.has_effects:
            return None
        else:
            pending += makers[edge].operands
    return found


def _keep_sources_fixed(t: Tracer, given: Sequence[Any]) -> None:
    """Restarts the trace if guards on state that seldom changes would do in place of a kernel."""
    sources = _sources(t, [x for x in given if isinstance(x, Value) and x._data() is None])
    families, lessons = {x.route.family for x in sources or ()}, t.lessons
    are_state = sources and not any(x.is_argument or x.edge.dtype.hasobject for x in sources)  # type: ignore[union-attr]
    if are_state and families.isdisjoint(lessons.written) and not families <= lessons.kept_fixed:
        most = max(lessons.changes[family] for family in families)
        if most <= tuning.MOST_FIXED_CHANGES or not t.allows_fallback:
            lessons.kept_fixed |= families
            raise Restart


def fall_back(
    t: Tracer, function: Any, args: Arguments, kwargs: Keywords, error: GraphError | None = None
) -> Any:
    """Runs the call as a Python kernel. `error` says why it has no native form. Python's own
    functions get no warning."""
    t.give_up_library_call()
    name, given = name_of(function), leaves(args, dict(kwargs))
    if Value in map(type, given) or not t.can_retrace:
        raise error or GraphError(f"{name} can't be given this Value; run it with ge.call")
    _keep_sources_fixed(t, given)
    complaint = error or GraphError(f"{name} has no native form here; run it with ge.call")
    is_pythons = kinds.home_of(function) in ("builtins", "_operator") and not error
    return kernels.run_as_kernel(
        t, function, args, kwargs, name, complaint=None if is_pythons else complaint
    )


def _attempted(t: Tracer, run: Callable[[], Any]) -> Any:
    """Calls `run`, and raises the first refusal that it met. NumPy swallows some refusals, and
    turns others into errors of its own."""
    graph = t.graph
    graph._first_refusal = None
    try:
        result = run()
    except Exception as error:
        if graph._first_refusal is None or isinstance(error, GraphError):
            raise
        raise graph._first_refusal from None
    if graph._first_refusal is not None:
        raise graph._first_refusal
    return result


def _is_integer(value: Any) -> bool:
    return type(value) in (NumberValue, ScalarValue) and value._edge.dtype.kind in "biu"


def on_values(
    t: Tracer,
    function: Any,
    args: Arguments,
    kwargs: Keywords = NO_KEYWORDS,
    is_numeric: bool = True,
) -> Any:
    """Traces a call on exposed arguments, some of which depend on an input. Falls back if it
    can't."""
    graph = t.graph

    def work() -> Any:
        return graph._apply(function, args, kwargs) if is_numeric else function(*args, **kwargs)

    def run() -> Any:
        if t.ambient["errstate"] is None or not is_numeric:
            return _attempted(t, work)
        return checks.with_float_checks(t, function, args, kwargs, lambda: _attempted(t, work))

    try:
        if t.lessons.failures and t.site in t.lessons.failures:
            checks.raise_if_it_would(t, function, args, kwargs, run)
        if (result := run()) is not NotImplemented:
            return received(t, result)
        reason: GraphError | None = None
    except (Refusal, ForeignValueError, NestingError):
        raise
    except GraphError as error:
        given = leaves(args, dict(kwargs))
        needed = error.value if type(error) is NeedsData else None
        place = next((i for i, x in enumerate(given) if x is needed), None)
        if _is_integer(needed) and place is not None:
            real = stops.pinned(t, needed, place)
            args, kwargs = mapped(lambda x: real if x is needed else x, (tuple(args), {**kwargs}))
            return (numeric if is_numeric else _other)(t, function, args, kwargs)
        is_numpys = isinstance(error, GraphValueError | GraphIndexError) and not t.is_in_try()
        # With plain ints for sizes there may be no need.
        is_for_sizes = graph._open_sizes is not None and not kernels.has_run(t, args, kwargs)
        if is_numpys or is_for_sizes:
            raise
        reason = error
    except (TypeError, AttributeError):
        reason = None  # it may be the Value that it can't take; real data will tell
    return fall_back(t, function, args, kwargs, reason if is_numeric else None)


def as_code_runs_it(t: Tracer, run: Callable[[], Any]) -> Any:
    if t.ambient["errstate"] is None:
        return received(t, run())
    with np.errstate(**checks.settings(t)):
        return received(t, run())


def numeric(t: Tracer, function: Any, args: Arguments, kwargs: Keywords = NO_KEYWORDS) -> Any:
    """Calls a function of NumPy, SciPy or math, or an operator."""
    exposure = Exposure(t, copies=True)
    args, kwargs = [*map(exposure.of, args)], {k: exposure.of(x) for k, x in kwargs.items()}
    owner = kinds.owner_of(function)
    exposure.of(function if owner is None else owner)
    is_opaque = exposure.has_code or exposure.has_foreign
    if exposure.is_traced and not (is_opaque or exposure.has_objects or exposure.has_instances):
        return on_values(t, function, args, kwargs)
    if exposure.is_traced or (is_opaque and t.is_live):
        return fall_back(t, function, args, kwargs, _no_rule(function, exposure))
    if is_opaque or exposure.has_instances:
        function, args, kwargs = _real(t, (function, tuple(args), t.heap.made(kwargs)))
    return as_code_runs_it(t, lambda: t.graph._apply(function, args, kwargs))


def indexer(item: Any) -> Any:
    """The function by which NumPy's `np.r_` and its kin are indexed."""
    return INDEX_TRICKS.get(id(item)) or item.__getitem__


def _no_rule(function: Any, exposure: Exposure) -> GraphError | None:
    if not kinds.is_numeric(function) and not exposure.has_foreign:
        return None
    return GraphError(f"{name_of(function)} has no native form for these objects; use ge.call")


def _real(t: Tracer, item: Any) -> Any:
    """The item with real objects in it, for untraced code. Under ge.jit, it first applies the side
    effects so far, which that code must see."""
    if t.outside.write_counts[False] and not t.depth:
        writes.apply_side_effects(t)
    return realised(t, item, lambda: Refusal("this needs real data; run it with ge.call"))


def _draw(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Calls a random function. It runs while tracing if traced code has seeded its generator, since
    every call would get the same numbers, and else as a Python kernel."""
    exposure, owner = Exposure(t, copies=True), kinds.owner_of(function)
    args, kwargs = exposure.of((tuple(args), t.heap.made({**kwargs})))
    given = leaves(args, kwargs)
    sources = [x for x in (owner, *given) if kinds.is_random_source(x)]
    makes_generator = isinstance(function, type) or function.__name__ == "default_rng"
    is_seeded = bool(sources) or (makes_generator and bool(given) and given[0] is not None)
    if function.__name__ == "rvs" and not sources:
        is_seeded = kwargs.get("random_state") is not None
    if is_seeded and all(map(t.heap.birth, sources)) and not exposure.is_traced:
        if any(t.heap.birth(source) < t.heap.levels[-1].start for source in sources) and t.depth:
            t.needs_unrolling()
            raise Refusal(
                "a generator that traced code made can't be drawn from on only some paths"
            )
        return received(t, t.graph._apply(function, args, kwargs))
    if not t.is_live:
        raise Refusal(_RANDOM_ADVICE)
    if any(map(t.heap.birth, sources)):
        raise Refusal(
            "a generator that traced code made takes no run-time arguments; close over one"
        )
    return kernels.run_as_kernel(t, function, args, kwargs, name_of(function), has_effects=True)


def _shown(item: Any) -> Any:
    if isinstance(item, Value) and item._data() is None:
        return f"<Value {describe(item._edge.dtype, item._edge.shape)}>"
    return "<Value>" if type(item) in LAZY else item


def _report(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Prints, logs or warns while tracing, unless it is on a path that only some calls take."""
    t.needs_unrolling()
    name = getattr(function, "__name__", "")
    is_message = function is print or name.startswith(("warn", "write", "print", "log", "flush"))
    if t.depth and (is_message or name in ("debug", "info", "error", "critical", "exception")):
        return None
    exposure = Exposure(t, copies=True)
    args, kwargs = [x if type(x) in LAZY else exposure.of(x) for x in args], {**kwargs}
    return received(t, function(*mapped(_shown, args), **mapped(_shown, kwargs)))


def _other(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Calls any other untraced function: while tracing where that is safe, and else as a kernel."""
    exposure, owner = Exposure(t, copies=False), kinds.owner_of(function)
    exposure.of(function if owner is None else owner)
    is_stateful = exposure.has_foreign or not kinds.is_pure(function)
    # A Stream that ran while tracing, to show the type of its result, would take a step too many.
    steps_a_stream = kinds.is_stream(function) and t.can_retrace and is_traced((args, kwargs))
    if (is_stateful and t.is_live) or steps_a_stream:
        name = name_of(function)
        complaint = GraphError(f"{name} can't be traced; run it with ge.call")
        return kernels.run_as_kernel(
            t, function, args, kwargs, name, has_effects=True, complaint=complaint
        )
    is_foreign_method = exposure.has_foreign
    args, kwargs = [*map(exposure.of, args)], {k: exposure.of(x) for k, x in kwargs.items()}
    is_opaque = exposure.has_code or exposure.has_foreign
    if (
        exposure.has_objects
        or (is_opaque and t.is_live)
        or (exposure.is_traced and (is_opaque or is_foreign_method))
    ):
        return fall_back(t, function, args, kwargs)
    if is_stateful:
        t.needs_unrolling()
    for container in exposure.containers if kinds.may_change_arguments(function) else ():
        shadows.changing(t, container)
    if exposure.is_traced:
        return on_values(t, function, args, kwargs, is_numeric=False)
    if is_stateful:
        function, args, kwargs = _real(t, (function, tuple(args), t.heap.made(kwargs)))
    return as_code_runs_it(t, functools.partial(function, *args, **kwargs))


def call_native(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    if kinds.is_random(function):
        return _draw(t, function, args, kwargs)
    if kinds.is_numeric(function) and kinds.is_pure(function):
        return numeric(t, function, args, kwargs)
    if kinds.is_report(function):
        return _report(t, function, args, kwargs)
    if kinds.is_own(function):
        exposure = Exposure(t, copies=False)
        args, kwargs = [*map(exposure.of, args)], {k: exposure.of(x) for k, x in kwargs.items()}
        return received(t, function(*args, **kwargs))
    return _other(t, function, args, kwargs)


def text(t: Tracer, function: Any, args: Arguments, kwargs: Keywords = NO_KEYWORDS) -> Any:
    """Calls a function that gives a str. If that depends on an input, it is made only where
    needed."""
    exposure = Exposure(t, copies=False)
    if not any(type(x) in LAZY for x in args):
        args, kwargs = [*map(exposure.of, args)], {k: exposure.of(x) for k, x in kwargs.items()}
        if not (exposure.is_traced or (t.is_live and (exposure.has_code or exposure.has_foreign))):
            return function(*args, **kwargs)
    if is_traced(args) and Value in map(type, leaves(args)):
        return function(*mapped(_shown, args), **kwargs)
    return stops.computed_object(t, str, functools.partial(function, **kwargs), *args)
