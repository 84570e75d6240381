"""ge.cond, ge.switch, ge.while_loop and ge.scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from ge_core.errors import (
    ForeignValueError,
    GraphError,
    GraphIndexError,
    GraphValueError,
    without_frames,
)
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.types import BOOL, INT64
from ge_core.ops.control import NO_LIMIT, loop_node, switch_node
from ge_core.ops.rules import may_be_single
from ge_core.tracing import writing_bodies
from ge_core.tracing.bodies import close
from ge_core.tracing.carried import Type, aligned, joined, leaves_of, rebuilt
from ge_core.tracing.decorators import jit
from ge_core.tracing.functions.operands import cast, lift, tensor
from ge_core.tracing.graph import Graph
from ge_core.tracing.nesting import is_traced, static
from ge_core.tracing.python.slots import filler
from ge_core.tracing.python.state import Dead
from ge_core.tracing.trace import graph_for, run_traced
from ge_core.tracing.value import ArrayValue, ScalarValue, array_of

Function = Callable[..., Any]
_OPERAND = "an operand of a branch or loop"


def _dispatch(trace: Function, functions: Sequence[Function], *operands: Any) -> Any:
    """Adds to the graph in use or, if there is none, compiles and runs at once."""
    for function in functions:
        if not callable(function):
            raise TypeError(f"expected a function, got {function!r}")
    graph = graph_for(operands)
    if graph is None:
        try:
            return jit(partial(_dispatch, trace, tuple(functions)))(*operands)
        except ForeignValueError as error:
            # The functions close over the Values of a Graph, so that is where this belongs.
            graph = next((other for other in error.graphs if not other._is_finished), None)
            if graph is None:
                raise
    try:
        return trace(graph, functions, *operands)
    except GraphError as error:
        raise graph._refusal(error) from error.__cause__


def _single(item: Any, what: str, kinds: str = "biufc") -> Any:
    """The item as a tensor, which must have one element of one of these dtype kinds."""
    value = tensor(item)
    if value.dtype.kind not in kinds or not may_be_single(value.shape):
        kind = "number" if "f" in kinds else "integer"
        raise GraphError(f"{what} must be exactly one {kind}, not {value!r}")
    return value


def _flag(item: Any) -> Any:
    return cast(_single(item, "a condition"), BOOL)


def _branch(graph: Graph, functions: Sequence[Function], selector: Any, operands: Any) -> Any:
    """Adds a switch node with a body for each function. A known selector traces only its choice."""
    if not is_traced(selector):
        index = static(selector).item()
        index = int(not index) if selector.dtype == BOOL else index
        return run_traced(
            graph, functions[index if 0 <= index < len(functions) else -1], operands, {}
        )
    edge = lift(graph, selector)
    bodies, results = [Dag() for _ in functions], {}
    for body, function in zip(bodies, functions, strict=True):
        with graph._scope(body):
            try:
                results[body] = run_traced(graph, function, operands, {})
            except (GraphValueError, GraphIndexError) as error:
                # A branch that rejects these shapes is an error only if it is chosen at run time.
                body.failure, graph._first_refusal = without_frames(error), None
            except Dead:
                pass  # it ends in a node that raises
    if all(body.failure for body in bodies):
        raise bodies[0].failure or GraphError("no branch can run")
    model = next(iter(results.values()), None)
    leaves = {
        body: aligned(model, result, "the branches' results") for body, result in results.items()
    }
    types = [*map(Type.of, leaves_of(model))]
    for others in leaves.values():
        types = joined(types, others, "a branch's result")
    branches = []
    for body in bodies:
        with graph._scope(body):
            outputs = [*map(Type.edge_of, types, repeat(graph), leaves.get(body, ()))]
            if body not in leaves and body.failure is None:
                outputs = [filler(graph, Edge(kind.dtype, kind.shape)) for kind in types]
        if body.failure is not None:
            body.nodes.clear()
        branches.append((body, close(graph, body, outputs)))
    outputs = [*graph._add(switch_node(edge, branches, f"switch#{len(graph._dag.nodes)}"))]
    if not results:
        raise Dead
    return rebuilt(model, map(Type.value_of, types, repeat(graph), outputs))


def _cond(graph: Graph, functions: Sequence[Function], pred: Any, operands: Any) -> Any:
    return _branch(graph, functions, _flag(pred), operands)


def _switch(graph: Graph, functions: Sequence[Function], index: Any, operands: Any) -> Any:
    return _branch(graph, functions, cast(_single(index, "an index", "biu"), INT64), operands)


def _loop(
    graph: Graph,
    trip: Callable[[Any, Any], tuple[Any, Any, Any]],
    limit: Any,
    condition: Any,
    init: Any,
    xs: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Adds a loop. `trip(state, x) -> (condition, state, y)` is traced until the types settle."""
    first, sequences = leaves_of(init), [lift(graph, leaf) for leaf in leaves_of(xs)]
    if any(edge.shape == () for edge in sequences):
        raise GraphError(
            "xs are arrays with time as their first axis; make a list one with np.asarray"
        )
    rows = [
        Type(
            ScalarValue if e.shape and len(e.shape) == 1 else ArrayValue,
            e.dtype,
            e.shape and e.shape[1:],
        )
        for e in sequences
    ]
    types, earlier = [*map(Type.of, first)], None
    while types != earlier:
        body, is_again, earlier = Dag(), earlier is not None, types
        edges = [Edge(INT64, ()), *(Edge(kind.dtype, kind.shape) for kind in types + rows)]
        body.inputs = {str(position): edge for position, edge in enumerate(edges)}
        with graph._scope(body), graph._repasses.during(is_again):
            given = map(Type.value_of, types + rows, repeat(graph), edges[1:], repeat(_OPERAND))
            state, x, is_dead = rebuilt(init, given), rebuilt(xs, given), False
            try:
                keeps_going, state, y = trip(state, x)
            except Dead:  # it ends in a node that raises
                keeps_going, y, is_dead = True, None, True
            carried = aligned(init, state, "the state before and after a step")
            types = joined(types, carried, "a loop's state")
            if any(Type.of(leaf).dtype.hasobject for leaf in leaves_of(y)):
                raise GraphError(
                    "a scan stacks tensors, not Python objects; give like= to the call"
                )
            outputs = [lift(graph, keeps_going), *map(Type.edge_of, types, repeat(graph), carried)]
            outputs += map(lift, repeat(graph), leaves_of(y))
        captures = close(graph, body, outputs)
    starts = [*map(Type.edge_of, types, repeat(graph), first)]
    name, bounds = f"loop#{len(graph._dag.nodes)}", (lift(graph, limit), lift(graph, condition))
    results = graph._add(loop_node(*bounds, starts, sequences, body, captures, name, reverse))
    if is_dead:
        raise Dead
    final = rebuilt(init, map(Type.value_of, types, repeat(graph), results))
    return final, rebuilt(y, map(array_of, repeat(graph), results[len(types) :]))


def _while_loop(graph: Graph, functions: Sequence[Function], init: Any) -> Any:
    keep_going, body = functions

    def test(state: Any) -> Any:
        return _flag(run_traced(graph, keep_going, [state], {}))

    def trip(state: Any, x: None) -> tuple[Any, Any, None]:
        state = run_traced(graph, body, [state], {})
        return test(state), state, None

    return _loop(graph, trip, np.int64(NO_LIMIT), test(init), init)[0]


def checked_step(step: Function, state: Any, x: Any) -> Any:
    result = step(state, x)
    if type(result) not in (tuple, list) or len(result) != 2:
        raise GraphError(f"a step returns (state, y), not {result!r}; y may be None")
    return tuple(result)


def _scan(
    graph: Graph, functions: Sequence[Function], init: Any, xs: Any, length: Any, reverse: bool
) -> Any:
    def trip(state: Any, x: Any) -> tuple[Any, Any, Any]:
        state, y = checked_step(lambda *args: run_traced(graph, functions[0], args, {}), state, x)
        return True, state, y

    if length is None and not leaves_of(xs):
        raise GraphError("a scan needs xs or a length")
    limit = cast(_single(NO_LIMIT if length is None else length, "a length", "iu"), INT64)
    return _loop(graph, trip, limit, True, init, xs, reverse)


def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands)` if the one element of `pred` isn't zero, and else `if_false`'s."""
    return _dispatch(_cond, (if_true, if_false), pred, operands)


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """`branches[index](*operands)`. Any index out of range takes the last branch."""
    functions = tuple(branches)
    if not functions:
        raise GraphError("a switch needs a branch")
    return _dispatch(_switch, functions, index, operands)


def while_loop(keep_going: Function, body: Function, init: Any) -> Any:
    """Replaces the state by `body(state)` while `keep_going(state)`, and returns the last."""
    return _dispatch(_while_loop, (keep_going, body), init)


def scan(
    step: Function, init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> Any:
    """Applies `step(state, x) -> (state, y)` along the first axis of `xs`.

    Returns the last state and the ys, stacked in the order of `xs`. `xs` and `y` may be None.
    """
    return _dispatch(_scan, (step,), init, xs, length, bool(reverse))


for _function in cond, switch, while_loop, scan:
    writing_bodies.unless_it_writes(_function, getattr(writing_bodies, _function.__name__))
