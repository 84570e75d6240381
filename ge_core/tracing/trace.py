"""Runs a function on Values, and turns its arguments and results into inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge_core.core._jit import Part, part_of
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.source import Source, located
from ge_core.graph.types import Array, Sizes, tensor_dtype
from ge_core.tracing.functions.operands import run_time
from ge_core.tracing.graph import Graph
from ge_core.tracing.nesting import leaves, mapped, sequence_like, undisguised
from ge_core.tracing.open_sizes import plain_size
from ge_core.tracing.recorder import CURRENT
from ge_core.tracing.stand_ins import StandIns
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, Value

Result = tuple[Part, Any]  # as _jit.assemble takes it

HIDDEN = "size"  # the name of each output that `outputs` and out= leave out
_VALUE_PARTS = {
    ArrayValue: Part.ARRAY,
    ScalarValue: Part.SCALAR,
    NumberValue: Part.NUMBER,
    Value: Part.ARRAY,
}


def graph_for(operands: Any) -> Graph | None:
    """The graph of the traced Values among the operands, or else the graph being traced."""
    traced = (x.graph for x in leaves(operands) if isinstance(x, Value) and x._data() is None)
    return next(traced, None) or CURRENT.get()  # type: ignore[no-any-return]


def _definition_of(function: Any) -> Source | None:
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    return None if code is None else Source(code.co_filename, code.co_firstlineno)


@contextmanager
def _tracing(graph: Graph) -> Iterator[StandIns]:
    """Surrounds a call of traced code. Raises a refusal that the code swallowed or replaced."""
    is_outermost = graph._stand_ins is None
    stand_ins = graph._stand_ins = graph._stand_ins or StandIns(graph)
    graph._is_tracing = True
    token = CURRENT.set(graph)
    try:
        yield stand_ins
        if is_outermost:
            stand_ins.write_back()
        if graph._first_refusal is not None:
            graph._first_refusal.add_note("the traced code caught this, which would hide it")
            raise graph._first_refusal
    except Exception as error:
        # NumPy turns some refusals into errors of its own.
        if graph._first_refusal is not None and not isinstance(error, GraphError):
            raise graph._first_refusal from None
        if isinstance(error, TypeError | AttributeError) and _mentions_a_value(error):
            advice = "make arrays with like= or np.stack, or run this code with ge.call"
            refusal = GraphError(f"a Value can't be used here ({error}); {advice}")
            raise located(refusal, Source.of_exception(error)) from error
        raise
    finally:
        CURRENT.reset(token)
        if is_outermost:
            stand_ins.forget()
            graph._stand_ins = graph._first_refusal = None
            graph._is_tracing = False


def _mentions_a_value(error: Exception) -> bool:
    return any(kind.__name__ in str(error) for kind in (ArrayValue, ScalarValue, NumberValue))


def _layout(item: Any) -> Any:
    """The containers' keys and their leaves' ids, to compare before and after a call."""
    if part_of(item) == Part.MAPPING:
        return [(key, _layout(part)) for key, part in item.items()]
    return [*map(_layout, item)] if part_of(item) == Part.SEQUENCE else id(item)


def run_traced(
    graph: Graph,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    is_call: bool = False,
) -> Any:
    """Calls the function's copy. `is_call` says that the arguments come from outside the graph."""

    def given(item: Any) -> Any:
        if part_of(item) == Part.MAPPING:
            return {key: given(part) for key, part in item.items()}
        if part_of(item) == Part.SEQUENCE:
            return sequence_like(item, map(given, item))
        return stand_ins.of(item)

    try:
        with _tracing(graph) as stand_ins:
            if not is_call:
                return stand_ins.of(function)(*args, **kwargs)
            arguments = given((tuple(args), dict(kwargs)))
            before, kept = _layout(arguments), [*leaves(arguments)]
            result = stand_ins.of(function)(*arguments[0], **arguments[1])
            if _layout(arguments) != before:
                raise GraphError(
                    "traced code can't change a list or dict that it was given; copy it"
                )
            del kept  # kept alive until now, so that no new object could reuse an id
            return _outputs(graph, stand_ins, result)
    except GraphError as error:
        raise located(error, _definition_of(function)) from error.__cause__


def traced_argument(
    graph: Graph,
    name: str,
    item: Any,
    as_array: Callable[[Any], Any],
    shape_of: Callable[[str, Array], Sizes],
) -> Any:
    """The argument with an input for each array and number, in the order that _jit reads them."""
    part = part_of(item := plain_size(item))
    if part == Part.MAPPING:
        return {
            k: traced_argument(graph, f"{name}[{k!r}]", x, as_array, shape_of)
            for k, x in item.items()
        }
    if part == Part.SEQUENCE:
        parts = [
            traced_argument(graph, f"{name}[{i}]", x, as_array, shape_of)
            for i, x in enumerate(item)
        ]
        return sequence_like(item, parts)
    if part == Part.STATIC:
        return item
    array = as_array(item) if part == Part.UNUSUAL else np.asarray(item)
    value = graph._add_input(name, Edge(tensor_dtype(array.dtype), shape_of(name, array)))
    if part in (Part.SCALAR, Part.NUMBER):
        return (ScalarValue if part == Part.SCALAR else NumberValue)(graph, value._current())
    value._buffer.in_c_order = array.ndim <= 1 or array.flags.c_contiguous
    return value


def _outputs(graph: Graph, stand_ins: StandIns, item: Any) -> Result:
    item = run_time(item)
    part = _VALUE_PARTS.get(type(item)) if isinstance(item, Value) else part_of(item)
    if part in (Part.SEQUENCE, Part.MAPPING):
        keys = mapped(plain_size, tuple(item)) if part == Part.MAPPING else None
        items = item.values() if keys else item
        parts = tuple(_outputs(graph, stand_ins, x) for x in items)
        return part, (type(item), keys, parts)
    if isinstance(item, Value) or part == Part.ARRAY:
        position = len(graph._dag.outputs)
        if graph._open_sizes and graph._open_sizes.is_of_sizes(item):
            # With fixed sizes this is a constant, and no output. So it must not show as one now.
            graph._dag.outputs.append((HIDDEN, item._edge_in(graph)))
            return Part.HIDDEN, (part, position)
        graph.output(item, f"output{len(graph._output_names)}")
        return Part(part or 0), position
    if type(item) is str and "<Value " in item:
        raise GraphError("a Value has no data while tracing; return it, and format the result")
    real = stand_ins.real(undisguised(item))
    if part_of(real) == Part.UNUSUAL or (
        real is item and callable(item) and "<locals>" in getattr(item, "__qualname__", "")
    ):
        raise GraphError(
            f"traced code can't return a {type(real).__name__}; "
            "return arrays and numbers, in tuples, lists and dicts"
        )
    return Part.STATIC, real
