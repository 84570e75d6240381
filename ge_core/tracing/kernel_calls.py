"""ge.call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ge_core.errors import GraphError, Refusal
from ge_core.ops.custom import PythonCall
from ge_core.tracing.graph import Graph
from ge_core.tracing.nesting import leaves, undisguised
from ge_core.tracing.python import kernels
from ge_core.tracing.python._journal import journalled
from ge_core.tracing.python.exposure import Exposure, received
from ge_core.tracing.python.reach import check_sees_no_write
from ge_core.tracing.python.state import Call, Tracer, interpreted, models, primitive
from ge_core.tracing.python.templates import realised
from ge_core.tracing.trace import graph_for
from ge_core.tracing.value import Value


def call(kernel: Any, /, *args: Any, **options: Any) -> Any:
    """`Graph.call`, in traced code. Outside it, the kernel runs at once."""
    graph = graph_for((args, options))
    if graph is not None:
        return graph.call(kernel, *map(undisguised, args), **options)
    graph = Graph()
    results = graph.call(kernel, *args, **{**options, "after": ()})
    for result in results if type(results) is tuple else [results]:
        graph.output(result)
    outputs = graph.compile()()
    return (outputs,) if type(results) is tuple and len(results) == 1 else outputs


def _closure_refusal() -> Refusal:
    return Refusal("the kernel closes over a Value; pass it as an argument")


def _nesting_refusal() -> Refusal:
    return Refusal("a kernel got a Value inside a container; pass each as an argument of its own")


@primitive
def _add_call(t: Tracer, kernel: Any, /, *args: Any, **options: Any) -> Any:
    graph: Any = t.graph
    if graph._open_sizes and any(map(graph._open_sizes.is_of_sizes, leaves(args))):
        raise GraphError("a kernel must get the real number that is made of open sizes")
    given = [x if isinstance(x, Value) else realised(t, x, _nesting_refusal) for x in args]
    options = {name: Exposure(t, copies=True).of(x) for name, x in options.items()}
    result = graph.call(realised(t, kernel, _closure_refusal), *given, **options)
    if isinstance(node := graph._dag.nodes[-1], PythonCall) and kernel is not _value_of:
        t.user_calls.append(node)
        passed = [node.function, *(x for x in given if not isinstance(x, Value))]
        check_sees_no_write(t, passed, "the function of this ge.call")
        t.given_to_kernels += passed
        node.source = t.source() if t.is_in_try() else None
    return received(t, result)


class _Returned:
    def __init__(self, value: Any) -> None:
        self.value = value


def _returned(kernel: Callable[..., Any], *args: Any) -> _Returned:
    return _Returned(kernel(*args))


def _value_of(returned: _Returned) -> Any:
    return returned.value


@primitive
def _outcome(t: Tracer, kernel: Any, *args: Any) -> Call:
    """The journal gets the same entry as from a plain node, which the last trace may have had."""
    noted = functools.partial(journalled, None, realised(t, kernel, _closure_refusal))
    function = functools.partial(_returned, noted)
    return kernels.run_as_kernel(
        t, function, args, {}, "call", has_effects=True, is_journalled=True
    )


@interpreted
def _call_in_try(kernel: Any, args: Any, options: Any) -> Any:
    return _add_call(_value_of, _outcome(kernel, *args), **options)


@models(call)
def _traced_call(t: Tracer, kernel: Any, /, *args: Any, **options: Any) -> Call:
    """If it has once raised inside a `try`, each of its outcomes gets a path."""
    if t.site in t.lessons.failures and callable(kernel):
        return Call(_call_in_try, (kernel, args, t.heap.made(options)))
    return Call(_add_call, (kernel, *args), options)
