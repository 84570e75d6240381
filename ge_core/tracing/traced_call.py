"""Traces one whole call: from its arguments to a graph, its guards, its results and its writes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge_core import tuning
from ge_core.compiler.opening import CallSizes
from ge_core.core._jit import is_left_to_guards
from ge_core.core._parts import Part, Result, part_of
from ge_core.core._reads import ROOT_COUNT, Fetch, Reads
from ge_core.core._trace import Trace
from ge_core.errors import GraphError, Refusal
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.source import TriedSource, current_source, located
from ge_core.graph.symbols import Symbols
from ge_core.graph.types import Array, Sizes, TensorInfo, tensor_dtype
from ge_core.ops.control import must_run
from ge_core.tracing.graph import Graph
from ge_core.tracing.nesting import sequence_like, static
from ge_core.tracing.open_sizes import OpenSizes, plain_size
from ge_core.tracing.python import heap, kinds, reach, restless, stops, writes
from ge_core.tracing.python._journal import journalled
from ge_core.tracing.python.inputs import Overlapping
from ge_core.tracing.python.lessons import Lessons, NeverRan, Restart
from ge_core.tracing.python.machine import Machine
from ge_core.tracing.python.routes import ARGS, KWARGS, Guards, Route
from ge_core.tracing.python.state import Dead, Tracer
from ge_core.tracing.python.templates import Templates, Use
from ge_core.tracing.trace import definition_of, tracing
from ge_core.tracing.value import NumberValue, ScalarValue, array_of

HIDDEN = "state"  # the name of each output that `outputs` and out= leave out
Groups = list[list[tuple[Route, Array]]]  # of arrays that share memory


class Signature(NamedTuple):
    """How a function takes its arguments. A key is a position or a keyword."""

    function: Callable[..., Any]
    is_live: bool
    fallback: bool
    name_of: Callable[[int | str], str]
    is_static: Callable[[int | str], bool]
    as_array: Callable[[int | str, Any], Array]


class OpenCall:
    """The sizes of a call that is being traced. Those that have been seen to change are open.

    `inputs` and `strides` are those of the arguments, and then of what `reads` collects.
    """

    def __init__(
        self,
        reads: Reads | None,
        inputs: Sequence[Any],
        strides: Sequence[Sizes | None],
        sizes: Sequence[int],
        leaders: Sequence[int | None],
    ) -> None:
        self._reads, self._sizes, self._leaders = reads, sizes, leaders
        self._given = [*zip(inputs, strides, strict=True)]
        self.begin()

    def begin(self) -> None:
        """Again, with symbols that have no guards yet."""
        self._open, self._next = CallSizes(self._sizes, self._leaders), iter(self._given)
        self.symbols = self._open.symbols
        self.strides: list[Sizes | None] = []  # of the inputs so far

    def next_shape(self, name: str) -> Sizes:
        item, strides = next(self._next)
        shape = self._open.shape(name, item.ndim if type(item) is np.ndarray else 0)
        self.strides.append(
            self._open.strides(name, strides, getattr(item, "itemsize", 0) if strides else 0)
        )
        return shape

    def shapes_of_state(self) -> dict[Route, Sizes]:
        """After those of the arguments."""
        if self._reads is None:
            return {}
        guards = self._reads.guards
        routes = [guards.routes[slot - ROOT_COUNT] for slot in self._reads.inputs]
        return {route: self.next_shape(guards.name_of(route)) for route in routes}

    def pinned(self, reader: object) -> Symbols:
        """New symbols, all pinned. `explain` names the reader as the cause."""
        symbols = Symbols(self._sizes, self._leaders)
        symbols.reader, symbols.names = reader, self.symbols.names if self.symbols else {}
        static(symbols.sizes)
        symbols.reader = None
        return symbols


class TracedCall(NamedTuple):
    dag: Dag
    make_trace: Callable[[Symbols | None], Trace]
    guards: Guards | None  # None if its arguments alone decide what a call does
    keeps_order: bool  # whether its nodes must run one by one, since any may stop the rest
    fallbacks: list[str]
    large_writes: dict[int, int]  # as Writes.large_arrays, with the inputs' positions


class _Arguments:
    def __init__(
        self, t: Tracer, signature: Signature, call: OpenCall | None, groups: Groups
    ) -> None:
        self._t, self._signature, self._call = t, signature, call
        self._joined = {route for group in groups for route, _ in group}
        self.containers: list[tuple[Any, Any]] = []  # ge.jit's, each with its first contents

    def declare(self, key: int | str, item: Any) -> Any:
        """Adds an input for each array and number, in the order that core/_jit.pyx reads them."""
        route = ARGS.to(Fetch.ITEM, key) if type(key) is int else KWARGS.to(Fetch.ENTRY, key)
        name = self._t.outside.guards[True].names[route] = self._signature.name_of(key)
        if self._signature.is_static(key):
            return functools.partial(self._adopt, plain_size(item), route)
        return self._part(key, name, item, route)

    def _adopt(self, item: Any, route: Route) -> Any:
        is_live = self._signature.is_live
        return item if kinds.is_atom(item) else self._t.outside.adopt(item, route, is_live)

    def _part(self, key: int | str, name: str, item: Any, route: Route) -> Callable[[], Any]:
        part, t = part_of(item := plain_size(item)), self._t
        if part == Part.STATIC or (self._signature.is_live and is_left_to_guards(item, part)):
            return functools.partial(self._adopt, item, route)
        if part in (Part.MAPPING, Part.SEQUENCE):
            fetch, entries = (
                (Fetch.ENTRY, item.items())
                if part == Part.MAPPING
                else (Fetch.ITEM, enumerate(item))
            )
            parts = {
                k: self._part(key, f"{name}[{k!r}]", x, route.to(fetch, k)) for k, x in entries
            }
            return functools.partial(self._container, item, parts)
        array = self._signature.as_array(key, item) if part == Part.UNUSUAL else np.asarray(item)
        shape = self._call.next_shape(name) if self._call else array.shape
        t.graph._dag.inputs[name] = edge = Edge(tensor_dtype(array.dtype), shape)
        if route in self._joined:
            return lambda: t.outside.inputs.by_route[route].value
        if part in (Part.SCALAR, Part.NUMBER):
            value: Any = (ScalarValue if part == Part.SCALAR else NumberValue)(t.graph, edge)
        else:
            owner = "" if array.flags.writeable else "a read-only array"
            owner = owner if self._signature.is_live else f"its argument {name}"
            value = array_of(t.graph, edge, array.flags.c_contiguous, owner)
        t.outside.inputs.register(value, array if part == Part.UNUSUAL else item, route, edge, True)
        if self._signature.is_live and part == Part.ARRAY:
            t.outside.inputs.allow_span(route)
        return lambda: value

    def _container(self, model: Any, parts: dict[Any, Callable[[], Any]]) -> Any:
        items = {key: take() for key, take in parts.items()}
        container = items if type(model) is dict else sequence_like(model, items.values())
        if type(model) in (list, dict):
            self.containers.append((self._t.heap.made(container), heap.contents(container)))
        return container

    def check_unchanged(self) -> None:
        for container, before in self.containers:
            after = heap.contents(container)
            rows = [[*x, *x.values()] if type(x) is dict else x for x in (before, after)]
            if len(before) != len(after) or any(a is not b for a, b in zip(*rows, strict=True)):
                raise Refusal(
                    "ge.jit can't change a list or dict that it was given; "
                    "copy it, or use ge.compile"
                )


def _all_nodes(dag: Dag) -> Iterator[Node]:
    for node in dag.nodes:
        yield node
        for body in node.bodies:
            yield from _all_nodes(body)


def _never_ran() -> None:
    raise NeverRan(
        "what this loop or batch gives can't be known until it has run; give it a trip or a row"
    )


def _finished(t: Tracer, signature: Signature, result: Any, argument_count: int) -> TracedCall:
    """`result` is Dead if every run ends by raising."""
    dag, templates, is_unfinished = t.graph._dag, Templates(t, Use.RESULT), result is Dead
    template = templates.of(None if is_unfinished else result)
    has_slots = templates.has_slots
    steps, writes_arguments, large = (
        writes.Writes() if is_unfinished else writes.live_writes(t, templates)
    )
    if not is_unfinished:
        writes.apply_side_effects(t)
    names = (f"output{i}" for i in range(len(templates.edges)))
    dag.outputs = [
        (next(names) if shows else HIDDEN, e)
        for shows, e in zip(templates.is_visible, templates.edges, strict=True)
    ]
    tried = (type(node.source) is TriedSource and must_run(node) for node in _all_nodes(dag))
    may_retry = t.has_surprises or (t.has_tries and any(tried))
    restless.note_forms(t)
    restless.keep_apart(t)
    watched = reach.watched(t)
    for node in t.user_calls if may_retry or watched else ():
        node.function = functools.partial(journalled, None, node.function)
    live, captured = t.outside.guards[True], t.outside.guards[False]
    has_guards = bool(signature.is_live or live.steps or may_retry)
    has_effects, has_kept = t.has_effects or bool(t.user_calls), templates.has_kept
    flat = [Part.SEQUENCE, (tuple, None, [[Part.ARRAY, i] for i in range(len(dag.outputs))])]
    results = None if template == flat and not steps else Result(*template)
    edges = [*dag.inputs.items()][:argument_count], dag.outputs

    def make_trace(symbols: Symbols | None) -> Trace:
        inputs, outputs = (
            tuple(TensorInfo(n, e.dtype, e.shape) for n, e in side) for side in edges
        )
        trace = Trace(results, inputs, outputs, symbols)
        trace.writes, trace.writes_arguments = tuple(Result(*x) for x in steps), writes_arguments
        trace.watched = watched
        trace.captured = captured.compiled() if captured.steps else None
        trace.has_hidden = any(info.name == HIDDEN for info in outputs)
        trace.has_kept, trace.has_slots, trace.has_guards = has_kept, has_slots, has_guards
        trace.has_effects, trace.may_retry, trace.is_unfinished = (
            has_effects,
            may_retry,
            is_unfinished,
        )
        return trace

    # A user's kernel may look at an array, and must not see a write that comes after it.
    keeps_order = may_retry or t.has_stops or t.has_effects or bool(large and t.user_calls)
    positions = {output: [*dag.inputs.values()].index(edge) for output, edge in large.items()}
    guards = live if has_guards else None
    return TracedCall(dag, make_trace, guards, keeps_order, t.fallbacks, positions)


def _trace_once(
    signature: Signature,
    lessons: Lessons,
    args: Any,
    kwargs: Any,
    call: OpenCall | None,
    groups: Groups,
) -> TracedCall:
    graph = Graph()
    graph._is_jit = True
    if call is not None and call.symbols is not None:
        graph._open_sizes = OpenSizes(graph, call.symbols)
    t = Machine(graph, lessons, can_retrace=True, fallback=signature.fallback)
    t.outer_source = definition_of(signature.function) or current_source()
    try:
        with tracing(graph, t):
            arguments = _Arguments(t, signature, call, groups)
            given = {
                key: arguments.declare(key, x) for key, x in (*enumerate(args), *kwargs.items())
            }
            count, t.outside.inputs.shapes = (
                len(graph._dag.inputs),
                call.shapes_of_state() if call else {},
            )
            for group in groups:
                t.outside.inputs.join(group)
            taken: dict[Any, Any] = {key: take() for key, take in given.items()}
            function = t.outside.adopt_constant(signature.function, signature.is_live)
            positional = [taken.pop(i) for i in range(len(args))]
            try:
                result = t.run(function, positional, taken, signature.is_live)
                arguments.check_unchanged()
            except Dead:
                stops.add_stop(t, _never_ran)
                result = Dead
            return _finished(t, signature, result, count)
    except GraphError as error:
        raise located(error, t.outer_source) from error.__cause__
    finally:
        graph._is_finished = True


def trace_call(
    signature: Signature, lessons: Lessons, args: Any, kwargs: Any, call: OpenCall | None = None
) -> TracedCall:
    """With no `call`, every size is fixed."""
    groups: Groups = []
    for _ in range(tuning.MOST_RETRIES):
        try:
            return _trace_once(signature, lessons, args, kwargs, call, groups)
        except Overlapping as overlapping:
            groups = overlapping.merged_with(groups)
        except Restart:
            pass
        if call is not None:
            call.begin()
    raise GraphError("this function does something else each time that it is traced")
